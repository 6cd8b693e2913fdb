//! Safe calls into `profiler.cpp`. Start and stop the profiler on the thread that trains.

use std::ffi::{CStr, c_char, c_void};

use anyhow::Result;

use super::shim::check;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(dead_code, reason = "the values are made in C++")]
pub enum Kind {
    Operator,
    /// Work on the GPU. Its `id` is that of the operator that launched it.
    Kernel,
    Allocation,
}

/// One event of a trace.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Span<Text = String> {
    pub kind: Kind,
    pub name: Text,
    pub shapes: Text,
    /// A frame on each line.
    pub stack: Text,
    pub thread: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub id: u64,
    /// Negative where memory was freed.
    pub bytes: i64,
}

type Take = unsafe extern "C" fn(*mut c_void, &Span<*const c_char>);

unsafe extern "C" {
    safe fn ow_profiler_start(
        cuda: bool,
        shapes: bool,
        memory: bool,
        stacks: bool,
    ) -> *const c_char;
    fn ow_profiler_stop(take: Take, spans: *mut c_void) -> *const c_char;
}

pub fn start(cuda: bool, shapes: bool, memory: bool, stacks: bool) -> Result<()> {
    check(ow_profiler_start(cuda, shapes, memory, stacks))
}

pub fn stop() -> Result<Vec<Span>> {
    unsafe extern "C" fn take(spans: *mut c_void, span: &Span<*const c_char>) {
        // SAFETY: the texts live until this call returns.
        let text = |text| {
            unsafe { CStr::from_ptr(text) }
                .to_string_lossy()
                .into_owned()
        };
        // SAFETY: this is the vector that `stop` lent, and nothing else uses it meanwhile.
        let spans = unsafe { &mut *spans.cast::<Vec<Span>>() };
        spans.push(Span {
            kind: span.kind,
            name: text(span.name),
            shapes: text(span.shapes),
            stack: text(span.stack),
            thread: span.thread,
            start_ns: span.start_ns,
            end_ns: span.end_ns,
            id: span.id,
            bytes: span.bytes,
        });
    }
    let mut spans: Vec<Span> = Vec::new();
    // SAFETY: the shim hands the pointer to `take`, and does not keep it.
    check(unsafe { ow_profiler_stop(take, (&raw mut spans).cast()) })?;
    Ok(spans)
}

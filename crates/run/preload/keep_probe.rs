//! A library that a trial's programs load through `LD_PRELOAD`. In a Python interpreter, it puts the probe's
//! folder back at the front of `PYTHONPATH`, whatever a wrapper has done to that. Elsewhere it does nothing.
//!
//! `build.rs` compiles it. It names no C library, and so loads into programs that use any.

#![no_std]

use core::ffi::{c_char, c_int};

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
    fn getenv(name: *const c_char) -> *const c_char;
    fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int;
    fn asprintf(text: *mut *mut c_char, format: *const c_char, ...) -> c_int;
    fn strlen(text: *const c_char) -> usize;
    fn strncmp(left: *const c_char, right: *const c_char, length: usize) -> c_int;
    fn abort() -> !;
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: unsafe extern "C" fn() = keep_probe;

unsafe extern "C" fn keep_probe() {
    // SAFETY: there is one thread yet, and each pointer is checked or the C library's own.
    unsafe {
        let starts_with = |text, start| strncmp(text, start, strlen(start)) == 0;
        if !starts_with(program_invocation_short_name, c"python".as_ptr()) {
            return;
        }
        let home = getenv(c"ORCHESTRATE_PROBE_HOME".as_ptr());
        let path = getenv(c"PYTHONPATH".as_ptr());
        if home.is_null() {
            return;
        }
        let mut joined = core::ptr::null_mut();
        if path.is_null() || *path == 0 {
            setenv(c"PYTHONPATH".as_ptr(), home, 1);
        } else if !starts_with(path, home)
            && asprintf(&mut joined, c"%s:%s".as_ptr(), home, path) > 0
        {
            setenv(c"PYTHONPATH".as_ptr(), joined, 1);
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it takes no arguments.
    unsafe { abort() }
}

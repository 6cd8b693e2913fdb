//! Safe calls into `shim.cpp`. An exception there is an error here.
//!
//! Every call passes pointers that are borrowed from live Rust values, and the shim keeps none of them.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use anyhow::{Result, anyhow};
use tch::Tensor;
use torch_sys::C_tensor;

type Thrown = *const c_char;
type In = *const C_tensor;
type InOut = *mut C_tensor;

unsafe extern "C" {
    safe fn ow_start_cuda() -> Thrown;
    safe fn ow_gpu_memory(
        allocated: &mut i64,
        peak_allocated: &mut i64,
        peak_reserved: &mut i64,
        retries: &mut i64,
    ) -> Thrown;
    safe fn ow_autocast(cuda: bool, bf16: bool, enabled: bool) -> Thrown;
    fn ow_make_channels_last(weight: In) -> Thrown;
    safe fn ow_pinned_bytes(count: i64, out: &mut InOut) -> Thrown;
    fn ow_pin(host: In, out: &mut InOut) -> Thrown;
    fn ow_upload(host: In, out: &mut InOut) -> Thrown;
    safe fn ow_event_record(out: &mut *mut c_void) -> Thrown;
    fn ow_event_reached(event: *const c_void, reached: &mut bool) -> Thrown;
    fn ow_event_millis(from: *const c_void, to: *const c_void, millis: &mut f64) -> Thrown;
    fn ow_event_free(event: *mut c_void);
    fn ow_adamw(
        params: *const In,
        means: *const In,
        squares: *const In,
        count: usize,
        step: In,
        lr: f64,
        weight_decay: f64,
        overflowed: In,
    ) -> Thrown;
    fn ow_sgd(
        params: *const In,
        velocities: *const In,
        count: usize,
        lr: f64,
        weight_decay: f64,
        overflowed: In,
    ) -> Thrown;
    fn ow_drop_gradients(params: *const In, count: usize) -> Thrown;
    fn ow_unscale(params: *const In, count: usize, scale: In, overflowed: InOut) -> Thrown;
    fn ow_update_scale(scale: InOut, good_steps: InOut, overflowed: In) -> Thrown;
}

pub(super) fn check(thrown: Thrown) -> Result<()> {
    if thrown.is_null() {
        return Ok(());
    }
    // SAFETY: the text stays valid until this thread's next call into the shim.
    let text = unsafe { CStr::from_ptr(thrown) }.to_string_lossy();
    Err(anyhow!(text.into_owned()))
}

fn new_tensor(call: impl FnOnce(&mut InOut) -> Thrown) -> Result<Tensor> {
    let mut out = ptr::null_mut();
    check(call(&mut out))?;
    // SAFETY: on success the shim has stored a tensor made with `new`, which tch frees with `delete`.
    Ok(unsafe { Tensor::from_ptr(out) })
}

/// Tensors in the form in which the shim takes a list.
pub struct TensorList {
    pointers: Vec<In>,
    tensors: Vec<Tensor>,
}

impl TensorList {
    pub fn new(tensors: Vec<Tensor>) -> Self {
        let pointers = tensors.iter().map(Tensor::as_ptr).collect();
        Self { pointers, tensors }
    }

    /// Zeros with the shapes and strides of this list.
    pub fn zeros_like(&self) -> Self {
        Self::new(self.tensors.iter().map(Tensor::zeros_like).collect())
    }

    fn len(&self) -> usize {
        self.tensors.len()
    }

    fn as_ptr(&self) -> *const In {
        self.pointers.as_ptr()
    }
}

/// Creates the CUDA context and proves that it can run a kernel.
pub fn start_cuda() -> Result<()> {
    check(ow_start_cuda())
}

/// The GPU allocator's counters; sizes are in bytes.
#[derive(Default)]
pub struct AllocatorStats {
    pub allocated: i64,
    pub peak_allocated: i64,
    pub peak_reserved: i64,
    pub retries: i64,
}

pub fn allocator_stats() -> Result<AllocatorStats> {
    let mut stats = AllocatorStats::default();
    check(ow_gpu_memory(
        &mut stats.allocated,
        &mut stats.peak_allocated,
        &mut stats.peak_reserved,
        &mut stats.retries,
    ))?;
    Ok(stats)
}

/// Turns autocast on or off for this thread, to bf16 or else to fp16.
pub fn set_autocast(cuda: bool, bf16: bool, enabled: bool) -> Result<()> {
    check(ow_autocast(cuda, bf16, enabled))
}

/// Changes a 4-D weight's layout in place, so that every handle to it sees the change.
pub fn make_channels_last(weight: &Tensor) -> Result<()> {
    check(unsafe { ow_make_channels_last(weight.as_ptr()) })
}

pub fn pinned_bytes(count: i64) -> Result<Tensor> {
    new_tensor(|out| ow_pinned_bytes(count, out))
}

/// The tensor itself if it is pinned, and otherwise a pinned copy.
pub fn pin(host: &Tensor) -> Result<Tensor> {
    new_tensor(|out| unsafe { ow_pin(host.as_ptr(), out) })
}

/// Starts a copy to the GPU. Work that is queued after this call sees the finished copy.
pub fn upload(host: &Tensor) -> Result<Tensor> {
    new_tensor(|out| unsafe { ow_upload(host.as_ptr(), out) })
}

/// A CUDA event on the compute stream.
pub struct Event(*mut c_void);

// SAFETY: an event is recorded once, when it is made. After that it is only read, which CUDA allows from any thread.
unsafe impl Send for Event {}
unsafe impl Sync for Event {}

impl Event {
    pub fn record() -> Result<Self> {
        let mut event = ptr::null_mut();
        check(ow_event_record(&mut event))?;
        Ok(Self(event))
    }

    pub fn reached(&self) -> Result<bool> {
        let mut reached = false;
        check(unsafe { ow_event_reached(self.0, &mut reached) })?;
        Ok(reached)
    }

    pub fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        let mut millis = 0.0;
        check(unsafe { ow_event_millis(earlier.0, self.0, &mut millis) })?;
        Ok(millis / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        unsafe { ow_event_free(self.0) }
    }
}

/// One fused AdamW update, which the device skips if `overflowed` holds 1.
pub fn adamw(
    params: &TensorList,
    [means, squares]: &[TensorList; 2],
    step: &Tensor,
    lr: f64,
    weight_decay: f64,
    overflowed: Option<&Tensor>,
) -> Result<()> {
    assert!(means.len() == params.len() && squares.len() == params.len());
    check(unsafe {
        ow_adamw(
            params.as_ptr(),
            means.as_ptr(),
            squares.as_ptr(),
            params.len(),
            step.as_ptr(),
            lr,
            weight_decay,
            overflowed.map_or(ptr::null(), Tensor::as_ptr),
        )
    })
}

/// One fused update by SGD with momentum, which the device skips if `overflowed` holds 1.
pub fn sgd(
    params: &TensorList,
    velocities: &TensorList,
    lr: f64,
    weight_decay: f64,
    overflowed: Option<&Tensor>,
) -> Result<()> {
    assert_eq!(velocities.len(), params.len());
    check(unsafe {
        ow_sgd(
            params.as_ptr(),
            velocities.as_ptr(),
            params.len(),
            lr,
            weight_decay,
            overflowed.map_or(ptr::null(), Tensor::as_ptr),
        )
    })
}

/// Frees the gradients, which saves both zeroing them and adding to the zeros.
pub fn drop_gradients(params: &TensorList) -> Result<()> {
    check(unsafe { ow_drop_gradients(params.as_ptr(), params.len()) })
}

/// Divides the gradients by `scale`, and sets `overflowed` to whether any is not finite.
pub fn unscale(params: &TensorList, scale: &Tensor, overflowed: &mut Tensor) -> Result<()> {
    let overflowed = overflowed.as_mut_ptr();
    check(unsafe { ow_unscale(params.as_ptr(), params.len(), scale.as_ptr(), overflowed) })
}

/// Halves `scale` after an overflow, and doubles it after 2,000 steps without one.
pub fn update_scale(
    scale: &mut Tensor,
    good_steps: &mut Tensor,
    overflowed: &Tensor,
) -> Result<()> {
    check(unsafe {
        ow_update_scale(
            scale.as_mut_ptr(),
            good_steps.as_mut_ptr(),
            overflowed.as_ptr(),
        )
    })
}

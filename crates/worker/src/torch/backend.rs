//! Chooses the device and the precision, and moves data there. A GPU that is visible but unusable is an
//! error, never a quiet run on the CPU.

use std::time::Instant;
use std::{env, thread};

use anyhow::Result;
use orchestrate_protocol::status::Cause;
use orchestrate_protocol::writer::GpuMemory;
use tch::{Device, Kind, Tensor};

use super::driver::{self, Gpu};
use super::libraries::Libtorch;
use super::{Mark, shim};
use crate::failure::Failure;
use crate::settings::{DeviceChoice, Precision, Settings};

const MIB: f64 = 1024.0 * 1024.0;

/// The device of this trial, ready for use.
#[derive(Clone, Copy)]
pub struct Backend {
    gpu: Option<Gpu>,
    pub precision: Precision,
}

impl Backend {
    /// Must be called before the process starts any thread, since it may set a variable for libtorch.
    pub fn open(settings: &Settings, libtorch: &Libtorch) -> Result<Self> {
        let gpu = match settings.device {
            DeviceChoice::Cpu => None,
            DeviceChoice::Auto | DeviceChoice::Cuda => driver::visible_gpu().map_err(unusable)?,
        };
        match gpu {
            Some(gpu) => start_cuda(gpu, settings, libtorch).map_err(unusable)?,
            None if settings.device == DeviceChoice::Cuda => Err(Failure::config(
                "device is cuda, but no NVIDIA GPU is visible",
                "check nvidia-smi and CUDA_VISIBLE_DEVICES, or set device=cpu",
            ))?,
            None => keep_freed_memory(),
        }
        let precision = match (settings.precision, gpu.map(|gpu| gpu.has_bf16)) {
            (Some(Precision::Bf16), Some(false)) => Err(Failure::config(
                "precision is bf16, which this GPU does not have",
                "set precision=fp16 or precision=fp32",
            ))?,
            (Some(asked), _) => asked,
            (None, Some(true)) => Precision::Bf16,
            (None, Some(false)) => Precision::Fp16,
            (None, None) => Precision::Fp32,
        };
        // libtorch's threads spin while they wait for each other, so leave the loader cores of its own.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = if gpu.is_some() { 1 } else { cores.div_ceil(2) };
        tch::set_num_threads(settings.threads.map_or(threads as i32, |n| n.get().into()));
        tch::Cuda::cudnn_set_benchmark(settings.cudnn_benchmark);
        Ok(Self { gpu, precision })
    }

    pub fn device(&self) -> Device {
        self.gpu.map_or(Device::Cpu, |_| Device::Cuda(0))
    }

    pub fn is_cuda(&self) -> bool {
        self.gpu.is_some()
    }

    /// None on the CPU, or when CUDA is too broken to answer.
    pub fn memory(&self) -> Option<GpuMemory> {
        let total = self.gpu?.total_bytes;
        let stats = shim::allocator_stats().ok()?;
        Some(GpuMemory {
            peak_vram_mb: stats.peak_reserved as f64 / MIB,
            peak_allocated_mb: stats.peak_allocated as f64 / MIB,
            total_vram_mb: (total as f64 / MIB).round(),
            alloc_retries: stats.retries,
        })
    }

    /// What tensors hold on the GPU now.
    pub fn allocated_mb(&self) -> Option<f64> {
        self.gpu?;
        Some(shim::allocator_stats().ok()?.allocated as f64 / MIB)
    }

    pub fn mark(&self) -> Result<Mark> {
        Ok(match self.gpu {
            Some(_) => Mark::Gpu(shim::Event::record()?),
            None => Mark::Cpu(Instant::now()),
        })
    }

    /// Runs a forward pass in the chosen precision.
    pub fn autocast<T>(&self, forward: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.precision == Precision::Fp32 {
            return forward();
        }
        let set = |on| shim::set_autocast(self.is_cuda(), self.precision == Precision::Bf16, on);
        set(true)?;
        let output = forward();
        set(false)?;
        output
    }

    /// Uninitialised host memory, of the kind that reaches the device fastest.
    pub fn host_bytes(&self, count: i64) -> Result<Tensor> {
        match self.gpu {
            Some(_) => shim::pinned_bytes(count).map_err(as_host_oom),
            None => Ok(Tensor::f_empty([count], (Kind::Uint8, Device::Cpu))?),
        }
    }

    /// Pins a host tensor, if there is a GPU to copy it to.
    pub fn pin(&self, tensor: Tensor) -> Result<Tensor> {
        if tensor.device() == self.device() {
            return Ok(tensor);
        }
        shim::pin(&tensor).map_err(as_host_oom)
    }

    /// Moves a tensor to the device without waiting for it.
    pub fn upload(&self, tensor: Tensor) -> Result<Tensor> {
        if tensor.device() == self.device() {
            return Ok(tensor);
        }
        shim::upload(&tensor)
    }

    /// Starts a copy to the host, which may be read once a later mark is reached.
    pub fn download(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.f_to_device_(Device::Cpu, tensor.kind(), true, false)?)
    }
}

fn start_cuda(gpu: Gpu, settings: &Settings, libtorch: &Libtorch) -> Result<()> {
    if let Some(limit) = settings.vram_limit_mb {
        limit_allocator((f64::from(limit.get()) * MIB / gpu.total_bytes as f64).min(1.0));
    }
    libtorch.load_cuda()?;
    shim::start_cuda()
}

/// Adds a cap to the user's own allocator options. libtorch reads them as its CUDA half loads.
fn limit_allocator(fraction: f64) {
    let names = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];
    let own = names
        .iter()
        .filter_map(|name| env::var(name).ok())
        .find(|own| !own.is_empty());
    let own = own.map(|own| own + ",").unwrap_or_default();
    // SAFETY: the worker has started no thread yet, and the driver's are idle once it has initialised.
    unsafe {
        env::set_var(
            names[0],
            format!("{own}per_process_memory_fraction:{fraction:.8}"),
        )
    };
}

/// On the CPU every activation comes from malloc, which would hand each large one back to the kernel and
/// fault it in again on the next step.
fn keep_freed_memory() {
    // SAFETY: these only change thresholds in glibc's allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
    }
}

fn unusable(error: anyhow::Error) -> Failure {
    let failure = Failure::from(error);
    if failure.cause == Cause::GpuOom {
        return failure;
    }
    Failure::config(
        format!("an NVIDIA driver is installed, but libtorch cannot use the GPU: {failure}"),
        "check nvidia-smi, and install a CUDA build of torch that this driver supports; or set device=cpu",
    )
}

/// CUDA words a failure to pin host memory as if the GPU were full.
fn as_host_oom(error: anyhow::Error) -> anyhow::Error {
    let failure = Failure::from(error);
    match failure.cause {
        Cause::GpuOom => Failure::host_oom("cannot allocate pinned host memory for a batch").into(),
        _ => failure.into(),
    }
}

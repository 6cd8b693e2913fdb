//! The GPUs that a trial can see, through NVML.

mod cuda;
mod reading;
mod visible;
mod watch;

use std::ffi::c_ulong;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use nvml_wrapper::{Device, Nvml};
use orchestrate_core::hardware::Gpu;

use crate::MIB;

pub use reading::{Process, Reading};
pub use watch::Watch;

#[derive(Default)]
pub struct Gpus {
    nvml: Option<Arc<Nvml>>,
    /// The UUID of each GPU that NVML counts, in its order.
    on_bus: Vec<String>,
    visible: Vec<Gpu>,
    /// Why there is none.
    why_none: Option<String>,
    has_throttled: AtomicBool,
}

fn describe(device: &Device) -> Option<Gpu> {
    let memory = device.memory_info().ok().filter(|memory| memory.total > 0);
    let mb = |bytes: u64| (bytes as f64 / MIB).round();
    Some(Gpu {
        uuid: device.uuid().ok()?,
        name: device.name().unwrap_or_else(|_| "an NVIDIA GPU".into()),
        compute_capability: device
            .cuda_compute_capability()
            .ok()
            .map(|cc| format!("{}.{}", cc.major, cc.minor)),
        total_mb: memory.as_ref().map(|memory| mb(memory.total)),
        used_mb: memory.as_ref().map(|memory| mb(memory.used)),
        free_mb: memory.as_ref().map(|memory| mb(memory.free)),
    })
}

impl Gpus {
    /// Honours `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`.
    pub fn open() -> Self {
        let nvml = match Nvml::init() {
            Ok(nvml) => nvml,
            Err(error) => {
                let missing = matches!(error, nvml_wrapper::error::NvmlError::LibloadingError(_));
                let why = if missing {
                    "no NVIDIA driver".into()
                } else {
                    format!("NVML: {error}")
                };
                return Self {
                    why_none: Some(why),
                    ..Self::default()
                };
            }
        };
        let all: Vec<Gpu> = (0..nvml.device_count().unwrap_or(0))
            .filter_map(|index| describe(&nvml.device_by_index(index).ok()?))
            .collect();
        let list = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let by_bus = std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
        let why_none = if all.is_empty() {
            "the driver sees none"
        } else {
            "CUDA_VISIBLE_DEVICES hides them all"
        };
        let on_bus = all.iter().map(|gpu| gpu.uuid.clone()).collect();
        let is_mixed = all.iter().any(|gpu| gpu.model() != all[0].model());
        let by_uuid = |uuid: &str| describe(&nvml.device_by_uuid(uuid).ok()?);
        let has_instances = list.as_ref().is_some_and(|list| list.contains("MIG-"));
        let by_cuda = (is_mixed && !by_bus && !has_instances)
            .then(|| {
                cuda::visible_uuids()?
                    .iter()
                    .map(|it| by_uuid(it))
                    .collect()
            })
            .flatten();
        let visible: Vec<Gpu> =
            by_cuda.unwrap_or_else(|| visible::select(all, list.as_deref(), by_bus, by_uuid));
        Self {
            why_none: visible.is_empty().then(|| why_none.into()),
            nvml: Some(Arc::new(nvml)),
            on_bus,
            visible,
            ..Self::default()
        }
    }

    /// What a process sees that is shown only these GPUs.
    pub fn only(&self, gpus: &[Gpu]) -> Self {
        Self {
            nvml: self.nvml.clone(),
            on_bus: self.on_bus.clone(),
            visible: gpus.to_vec(),
            ..Self::default()
        }
    }

    /// What CUDA calls the GPU under `CUDA_DEVICE_ORDER=PCI_BUS_ID`: a number, since DeepSpeed and many
    /// scripts take no UUID. A MIG instance has no number.
    pub fn name_by_bus(&self, gpu: &Gpu) -> String {
        let number = self.on_bus.iter().position(|uuid| *uuid == gpu.uuid);
        number.map_or(gpu.uuid.clone(), |number| number.to_string())
    }

    /// The cores that are closest to the GPU. Empty where the driver does not say.
    pub fn near_cores(&self, gpu: &Gpu) -> Vec<usize> {
        const BITS: usize = c_ulong::BITS as usize;
        let words = nix::sched::CpuSet::count() / BITS;
        let mask = self
            .device(gpu)
            .and_then(|device| device.cpu_affinity(words).ok())
            .unwrap_or_default();
        (0..mask.len() * BITS)
            .filter(|core| mask[core / BITS] >> (core % BITS) & 1 == 1)
            .collect()
    }

    /// In CUDA's order.
    pub fn visible(&self) -> &[Gpu] {
        &self.visible
    }

    /// Why no GPU is visible, if none is.
    pub fn why_none(&self) -> Option<&str> {
        self.why_none.as_deref()
    }

    /// The driver's version, and the newest CUDA that it supports.
    pub fn driver_versions(&self) -> (Option<String>, Option<String>) {
        let Some(nvml) = &self.nvml else {
            return (None, None);
        };
        let cuda = nvml.sys_cuda_driver_version().ok();
        let cuda = cuda.map(|v| format!("{}.{}", v / 1000, v % 1000 / 10));
        (nvml.sys_driver_version().ok(), cuda)
    }

    fn device(&self, gpu: &Gpu) -> Option<Device<'_>> {
        self.nvml.as_ref()?.device_by_uuid(gpu.uuid.as_str()).ok()
    }

    pub fn read(&self, gpu: &Gpu) -> Reading {
        self.device(gpu)
            .map_or_else(Reading::default, |device| Reading::of(&device))
    }

    /// Notes that a trial was throttled. True if an earlier one was too, so that it is no passing trouble.
    pub fn throttled_again(&self) -> bool {
        self.has_throttled.swap(true, Ordering::Relaxed)
    }

    /// The processes that have run kernels in the last second, where NVML can tell.
    pub fn busy_pids(&self, gpu: &Gpu) -> Vec<u32> {
        let since = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |now| now.as_micros() as u64 - 1_000_000);
        let samples = self
            .device(gpu)
            .and_then(|device| device.process_utilization_stats(since).ok())
            .unwrap_or_default();
        samples
            .into_iter()
            .filter(|sample| sample.sm_util >= 5)
            .map(|sample| sample.pid)
            .collect()
    }

    /// The whole GPU's energy counter. A call takes several milliseconds.
    pub fn joules(&self, gpu: &Gpu) -> Option<f64> {
        Some(self.device(gpu)?.total_energy_consumption().ok()? as f64 / 1000.0)
    }
}

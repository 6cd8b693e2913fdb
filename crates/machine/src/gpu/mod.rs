//! The GPUs that a trial can see, through NVML.

mod visible;
mod watch;

use std::ffi::c_ulong;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use orchestrate_core::hardware::Gpu;

use crate::MIB;

pub use watch::Watch;

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub mb: Option<f64>,
}

/// One GPU at one moment. All but `processes` is device-wide.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub used_mb: Option<f64>,
    pub utilization: Option<f64>,
    pub processes: Vec<Process>,
    /// Slowed by heat or the power supply. A power cap is how a busy GPU normally runs, and does not count.
    pub throttled: bool,
}

pub struct Gpus {
    nvml: Option<Arc<Nvml>>,
    visible: Vec<Gpu>,
    /// Why there is none.
    why_none: Option<String>,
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
                    nvml: None,
                    visible: Vec::new(),
                    why_none: Some(why),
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
        let visible = visible::select(all, list.as_deref(), by_bus, |uuid| {
            describe(&nvml.device_by_uuid(uuid).ok()?)
        });
        Self {
            why_none: visible.is_empty().then(|| why_none.into()),
            nvml: Some(Arc::new(nvml)),
            visible,
        }
    }

    /// What a process sees that is shown only these GPUs.
    pub fn only(&self, gpus: &[Gpu]) -> Self {
        Self {
            nvml: self.nvml.clone(),
            visible: gpus.to_vec(),
            why_none: None,
        }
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
        let Some(device) = self.device(gpu) else {
            return Reading::default();
        };
        let slowed = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
        let process = |info: ProcessInfo| Process {
            pid: info.pid,
            mb: match info.used_gpu_memory {
                UsedGpuMemory::Used(bytes) if bytes > 0 => Some(bytes as f64 / MIB),
                _ => None,
            },
        };
        let (memory, rates) = (device.memory_info(), device.utilization_rates());
        let processes = device.running_compute_processes().unwrap_or_default();
        Reading {
            used_mb: memory.ok().map(|memory| memory.used as f64 / MIB),
            utilization: rates.ok().map(|rates| f64::from(rates.gpu)),
            processes: processes.into_iter().map(process).collect(),
            throttled: device
                .current_throttle_reasons()
                .is_ok_and(|reasons| reasons.intersects(slowed)),
        }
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

impl Reading {
    /// Who holds or uses the GPU, for a reading taken while no trial runs.
    pub fn neighbours(&self, gpu: &Gpu) -> Option<String> {
        let describe = |process: &Process| {
            let name =
                crate::process::name(process.pid).map_or(String::new(), |name| format!("{name}, "));
            let holds = process.mb.map_or(String::new(), |mb| {
                format!(", {}", orchestrate_core::text::memory(mb))
            });
            format!("{name}pid {}{holds}", process.pid)
        };
        if !self.processes.is_empty() {
            return Some(
                self.processes
                    .iter()
                    .take(3)
                    .map(describe)
                    .collect::<Vec<_>>()
                    .join("; "),
            );
        }
        // A container may list no process at all. A desktop and the driver take less than this.
        let held = self
            .used_mb
            .filter(|&mb| mb > (0.03 * gpu.total_mb.unwrap_or(0.0)).max(1024.0))?;
        Some(format!(
            "{} in use by processes that are not visible from here",
            orchestrate_core::text::memory(held)
        ))
    }

    pub fn is_busy(&self) -> bool {
        self.utilization.is_some_and(|percent| percent >= 10.0)
    }
}

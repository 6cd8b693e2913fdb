//! One GPU at one moment, and who is on it.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use orchestrate_core::hardware::Gpu;
use orchestrate_core::text;

use crate::{MIB, ram};

/// What draws and takes more of the GPU than this is no desktop, but a game or a renderer.
const DESKTOP_SHARE: f64 = 1.0 / 3.0;
/// A driver that spills starts to before the last of the memory is gone.
const LAST_SHARE: f64 = 0.05;

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub mb: Option<f64>,
    /// Such as a browser, which computes a little as it draws.
    pub is_of_desktop: bool,
}

/// All but `processes` is device-wide.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub used_mb: Option<f64>,
    /// The part of that which a desktop holds. It will do so in the real run too, so it is no neighbour.
    pub desktop_mb: f64,
    pub utilization: Option<f64>,
    pub processes: Vec<Process>,
    /// Slowed by heat or the power supply. A power cap is how a busy GPU normally runs, and does not count.
    pub throttled: bool,
    /// A job that asks for too much gets slow, and no error: under WSL2, and where the GPU uses host memory.
    pub can_spill: bool,
    /// Whether the memory that the GPU uses is as good as gone.
    pub is_full: bool,
}

fn size_mb(process: &ProcessInfo) -> Option<f64> {
    match process.used_gpu_memory {
        UsedGpuMemory::Used(bytes) if bytes > 0 => Some(bytes as f64 / MIB),
        _ => None,
    }
}

/// `drawing` are the GPU's graphics processes. Windows shows none of its own, and gives no sizes.
fn desktop_mb(device: &Device, drawing: &[ProcessInfo], used_mb: f64) -> f64 {
    let listed = drawing.iter().filter_map(size_mb).reduce(|a, b| a + b);
    let has_display = || is_wsl() || device.is_display_active().unwrap_or(false);
    listed.unwrap_or_else(|| if has_display() { used_mb } else { 0.0 })
}

impl Reading {
    pub(super) fn of(device: &Device) -> Self {
        let slowed = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
        let memory = device.memory_info();
        let uses_host_memory = matches!(memory, Err(NvmlError::NotSupported));
        let [used_mb, free_mb, total_mb] = match memory {
            Ok(it) => [it.used, it.free, it.total].map(|bytes| Some(bytes as f64 / MIB)),
            Err(_) if uses_host_memory => [None, ram::free_ram_mb(), ram::total_ram_mb()],
            Err(_) => [None; 3],
        };
        let drawing = device.running_graphics_processes().unwrap_or_default();
        let desktop_mb = Some(desktop_mb(device, &drawing, used_mb.unwrap_or(0.0)))
            .filter(|&mb| mb <= DESKTOP_SHARE * total_mb.unwrap_or(0.0));
        let process = |info: ProcessInfo| Process {
            pid: info.pid,
            mb: size_mb(&info),
            is_of_desktop: desktop_mb.is_some() && drawing.iter().any(|it| it.pid == info.pid),
        };
        let processes = device.running_compute_processes().unwrap_or_default();
        let rates = device.utilization_rates();
        Self {
            used_mb,
            desktop_mb: desktop_mb.unwrap_or(0.0),
            utilization: rates.ok().map(|rates| f64::from(rates.gpu)),
            processes: processes.into_iter().map(process).collect(),
            throttled: device
                .current_throttle_reasons()
                .is_ok_and(|reasons| reasons.intersects(slowed)),
            can_spill: uses_host_memory || is_wsl(),
            is_full: (free_mb.zip(total_mb)).is_some_and(|(free, all)| free < LAST_SHARE * all),
        }
    }

    /// The processes that are no part of a desktop.
    pub fn jobs(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|it| !it.is_of_desktop)
    }

    /// The memory in use, less the desktop's.
    pub fn held_mb(&self) -> Option<f64> {
        Some(self.used_mb? - self.desktop_mb)
    }

    /// Who holds or uses the GPU, for a reading taken while no trial runs.
    pub fn neighbours(&self, gpu: &Gpu) -> Option<String> {
        let describe = |process: &Process| {
            let name =
                crate::process::name(process.pid).map_or(String::new(), |name| format!("{name}, "));
            let holds = process
                .mb
                .map_or(String::new(), |mb| format!(", {}", text::memory(mb)));
            format!("{name}pid {}{holds}", process.pid)
        };
        let listed: Vec<String> = self.jobs().take(3).map(describe).collect();
        if !listed.is_empty() {
            return Some(listed.join("; "));
        }
        // A container may list no process at all. The driver takes less than this.
        let held = self
            .held_mb()
            .filter(|&mb| mb > (0.03 * gpu.total_mb.unwrap_or(0.0)).max(1024.0))?;
        Some(format!(
            "{} in use by processes that are not visible from here",
            text::memory(held)
        ))
    }

    pub fn is_busy(&self) -> bool {
        self.utilization.is_some_and(|percent| percent >= 10.0)
    }
}

/// Whether this is Linux under Windows, whose driver then manages the GPU. A container there has only the device.
fn is_wsl() -> bool {
    std::env::var_os("WSL_DISTRO_NAME").is_some() || std::path::Path::new("/dev/dxg").exists()
}

//! The machine's cores, memory and limits, as this process may use them.

use std::collections::BTreeSet;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use nix::sys::utsname::uname;
use orchestrate_core::hardware::Hardware;

use crate::cgroup::Cgroup;
use crate::gpu::Gpus;
pub use crate::ram::{free_ram_mb, total_ram_mb};
use crate::{MIB, allocation, field, read};

/// A running count of the OOM killer's victims: in our cgroup, or else on the whole machine.
pub fn oom_kills() -> Option<f64> {
    Cgroup::own()
        .and_then(|cgroup| cgroup.oom_kills())
        .or_else(|| field(&read("/proc/vmstat")?, "oom_kill"))
}

/// What affinity, the cgroup's quota and a Slurm allocation leave.
pub fn usable_cores() -> u32 {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    allocation::cores().map_or(cores, |granted| granted.min(cores))
}

pub fn hardware(gpus: &Gpus) -> Hardware {
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let values = |key: &'static str| {
        cpuinfo
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))
            .map(str::trim)
    };
    let physical: BTreeSet<_> = values("physical id").zip(values("core id")).collect();
    let known = |count: usize| (count > 0).then_some(count as u32);
    let (driver, driver_cuda) = gpus.driver_versions();
    Hardware {
        gpus: gpus.visible().to_vec(),
        driver,
        driver_cuda,
        os: os(),
        cpu: values("model name").next().map(str::to_owned),
        physical_cores: known(physical.len()),
        logical_cores: known(values("processor").count()),
        usable_cores: usable_cores(),
        ram_mb: total_ram_mb().map(f64::round),
        shm_mb: statvfs("/dev/shm")
            .ok()
            .map(|fs| (fs.blocks() as f64 * fs.fragment_size() as f64 / MIB).round()),
        open_files: getrlimit(Resource::RLIMIT_NOFILE)
            .ok()
            .map(|(soft, _)| soft),
    }
}

fn os() -> Option<String> {
    let system = uname().ok()?;
    let (name, version) = (system.sysname(), system.release());
    let kernel = format!("{} {}", name.display(), version.display());
    let release = read("/etc/os-release").unwrap_or_default();
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    Some(name.map_or(kernel.clone(), |name| {
        format!("{}, {kernel}", name.trim_matches('"'))
    }))
}

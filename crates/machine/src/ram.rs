//! The host memory that this process may use.

use crate::cgroup::Cgroup;
use crate::{allocation, field, read};

/// The least of the machine's figure, the cgroup's and a Slurm allocation's.
fn ram_mb(meminfo_key: &str, of_cgroup: fn(&Cgroup) -> Option<f64>) -> Option<f64> {
    let machine_kb = field(&read("/proc/meminfo").unwrap_or_default(), meminfo_key);
    let cgroup = Cgroup::own().as_ref().and_then(of_cgroup);
    let figures = [
        machine_kb.map(|kb| kb / 1024.0),
        cgroup,
        allocation::ram_mb(),
    ];
    figures.into_iter().flatten().reduce(f64::min)
}

/// What can still be taken before the machine swaps or the cgroup's limit is met.
pub fn free_ram_mb() -> Option<f64> {
    ram_mb("MemAvailable", Cgroup::free_mb)
}

pub fn total_ram_mb() -> Option<f64> {
    ram_mb("MemTotal", Cgroup::limit_mb)
}

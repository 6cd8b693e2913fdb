//! The cores that this process may run on, and keeping a child to some of them.

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::read;

/// The threads of one physical core stand together, so that a run of the list keeps them together.
pub fn allowed() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(Pid::from_raw(0)) else {
        return Vec::new();
    };
    let first_sibling = |core: usize| {
        let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
        read(path)?.trim().split([',', '-']).next()?.parse().ok()
    };
    let mut cores: Vec<usize> = (0..CpuSet::count())
        .filter(|&core| set.is_set(core) == Ok(true))
        .collect();
    cores.sort_by_cached_key(|&core| first_sibling(core).unwrap_or(core));
    cores
}

/// A function that keeps its caller to these cores. It is safe to call between fork and exec.
pub fn pin_to(cores: &[usize]) -> impl FnMut() -> io::Result<()> + Send + Sync + use<> {
    let mut set = CpuSet::new();
    for &core in cores {
        let _ = set.set(core);
    }
    move || Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
}

//! What `orchestrate` reads from the machine. Nothing here changes a setting of it, and whatever
//! cannot be read is `None`.

pub mod allocation;
mod cgroup;
pub mod cores;
pub mod gpu;
pub mod host;
pub mod monitor;
pub mod process;
mod process_ram;
mod ram;

use std::path::Path;

const MIB: f64 = 1024.0 * 1024.0;

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

/// The number after `key` in the kernel's `key value` and `key: value kB` tables.
///
/// `procfs` refuses a whole table that lacks one usual line, as `meminfo`, `status` and `io` do under gVisor.
fn field(table: &str, key: &str) -> Option<f64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == key).then(|| words.next()?.parse().ok())?
    })
}

//! What `orchestrate` reads from the machine. Nothing here changes a setting of it, and whatever
//! cannot be read is `None`.

pub mod allocation;
mod cgroup;
pub mod cores;
pub mod gpu;
pub mod host;
pub mod monitor;
pub mod process;

use std::path::Path;

const MIB: f64 = 1024.0 * 1024.0;

fn read(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read(path)
        .ok()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The number after `key` in the kernel's `key value` and `key: value kB` tables.
fn field(table: &str, key: &str) -> Option<f64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == key).then(|| words.next()?.parse().ok())?
    })
}

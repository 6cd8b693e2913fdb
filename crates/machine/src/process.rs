//! The descendants of one process, and what they use together.

use std::collections::{HashMap, HashSet};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

use crate::process_ram::RamCounter;
use crate::{field, read};

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Its own, and that of the children that it has reaped.
fn cpu_seconds(stat: &Stat) -> f64 {
    let ticks = (stat.utime + stat.stime) as f64 + (stat.cutime + stat.cstime) as f64;
    ticks / procfs::ticks_per_second() as f64
}

/// The name of a process that is visible from here.
pub fn name(pid: u32) -> Option<String> {
    read(format!("/proc/{pid}/comm")).map(|name| orchestrate_core::text::plain(&name))
}

/// Totals over a tree. All but the memory only ever grow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub ram_mb: f64,
    /// Through `read` calls, whether the page cache had them or not.
    pub read_bytes: f64,
    pub storage_bytes: f64,
}

/// The root should be a subreaper, so that no descendant can leave the tree by being orphaned.
pub struct Tree {
    root: u32,
    /// With their start times, so that a reused pid is not taken for a member.
    members: HashMap<u32, u64>,
    exited: HashSet<u32>,
    /// Each is looked at only once, which keeps a refresh cheap on a busy machine.
    unrelated: HashSet<u32>,
    ram: RamCounter,
}

impl Tree {
    pub fn new(root: u32) -> Self {
        Self {
            root,
            members: HashMap::new(),
            exited: HashSet::new(),
            unrelated: HashSet::new(),
            ram: RamCounter::new(),
        }
    }

    pub fn refresh(&mut self) {
        let Ok(entries) = std::fs::read_dir("/proc") else {
            return;
        };
        let alive: HashSet<u32> = entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        self.unrelated.retain(|pid| alive.contains(pid));
        let gone = self.members.extract_if(|pid, _| !alive.contains(pid));
        self.exited.extend(gone.map(|(pid, _)| pid));
        let is_known = |pid: &u32| {
            *pid == self.root || self.unrelated.contains(pid) || self.members.contains_key(pid)
        };
        let mut new: HashMap<u32, Stat> = alive
            .into_iter()
            .filter(|pid| !is_known(pid))
            .filter_map(|pid| Some((pid, stat(pid)?)))
            .collect();
        while let Some((&pid, stat)) = new.iter().find(|(_, stat)| {
            // A parent of 0 lies outside our namespace, and with it every process would be a member.
            let parent = stat.ppid as u32;
            parent != 0 && (parent == self.root || self.members.contains_key(&parent))
        }) {
            self.members.insert(pid, stat.starttime);
            new.remove(&pid);
        }
        for (&pid, stat) in &new {
            // One whose parent has just gone is about to be adopted, so it gets a second look.
            let parent = stat.ppid as u32;
            if parent == 0 || new.contains_key(&parent) || self.unrelated.contains(&parent) {
                self.unrelated.insert(pid);
            }
        }
    }

    /// Each living descendant, with its parent.
    pub fn members(&self) -> impl Iterator<Item = (u32, u32)> {
        self.members
            .keys()
            .filter_map(|&pid| Some((pid, stat(pid)?.ppid as u32)))
    }

    /// Whether the process is or was a descendant.
    pub fn includes(&self, pid: u32) -> bool {
        self.members.contains_key(&pid) || self.exited.contains(&pid)
    }

    /// Memory above `ram_alarm_mb` is always counted exactly.
    pub fn usage(&mut self, ram_alarm_mb: f64) -> Usage {
        let mut usage = Usage::default();
        let mut living = Vec::new();
        for &pid in self.members.keys().chain([&self.root]) {
            let Some(stat) = stat(pid) else { continue };
            let io = read(format!("/proc/{pid}/io")).unwrap_or_default();
            usage.cpu_seconds += cpu_seconds(&stat);
            usage.read_bytes += field(&io, "rchar").unwrap_or(0.0);
            usage.storage_bytes += field(&io, "read_bytes").unwrap_or(0.0);
            if pid != self.root {
                living.push(pid);
            }
        }
        usage.ram_mb = self.ram.total_mb(&living, ram_alarm_mb);
        usage
    }

    /// Has the next [`usage`](Self::usage) count the loaders' queued batches, however lately it did.
    pub fn recount_queue(&mut self) {
        self.ram.recount_queue();
    }

    /// Freezes every descendant and then kills it, so that none can react to another's death.
    pub fn kill(&mut self) {
        self.unrelated.clear();
        self.refresh();
        self.members
            .retain(|&pid, &mut started| stat(pid).is_some_and(|stat| stat.starttime == started));
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            for &pid in self.members.keys() {
                // One that has gone by itself is just as good.
                let _ = kill(Pid::from_raw(pid as i32), signal);
            }
        }
    }
}

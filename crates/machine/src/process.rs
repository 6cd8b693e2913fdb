//! The descendants of one process, and what they use together.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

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

/// Without mapped files: the kernel can drop their pages at will, and a forked process starts without them.
fn resident_mb(pid: u32) -> Option<f64> {
    let text = read(format!("/proc/{pid}/status"))?;
    let all = field(&text, "VmRSS").filter(|&kb| kb > 0.0)?;
    Some((all - field(&text, "RssFile").unwrap_or(0.0)) / 1024.0)
}

/// A process's proportional part (PSS) of the pages that it holds, and those that it alone holds. Neither has mapped files.
fn proportional_and_private_mb(pid: u32) -> Option<(f64, f64)> {
    let text = read(format!("/proc/{pid}/smaps_rollup"))?;
    let mb = |key| field(&text, key).map(|kb| kb / 1024.0);
    let proportional = mb("Pss")? - mb("Pss_File").unwrap_or(0.0);
    Some((
        proportional,
        mb("Private_Dirty").unwrap_or(0.0).min(proportional),
    ))
}

/// The shared memory that these processes hold open and have not mapped. A batch in a loader's queue is
/// just that: a deleted file in `/dev/shm`, which counts as no process's memory.
fn queued_mb(pids: &[u32]) -> f64 {
    let (mut files, mut mapped_kb) = (HashMap::new(), 0.0);
    for pid in pids {
        let status = read(format!("/proc/{pid}/status")).unwrap_or_default();
        mapped_kb += field(&status, "RssShmem").unwrap_or(0.0);
        let open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter();
        for link in open.flatten().flatten().map(|entry| entry.path()) {
            let is_batch = |path: std::path::PathBuf| {
                path.starts_with("/dev/shm") && path.to_string_lossy().ends_with("(deleted)")
            };
            if std::fs::read_link(&link).is_ok_and(is_batch)
                && let Ok(file) = std::fs::metadata(&link)
            {
                files.insert(file.ino(), file.blocks() / 2);
            }
        }
    }
    (files.values().sum::<u64>() as f64 - mapped_kb).max(0.0) / 1024.0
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
    /// How much of the members' resident memory is left when shared pages count once.
    unshared: f64,
    recount_at: Instant,
    counted_members: usize,
    queued_mb: f64,
    requeue_at: Instant,
}

impl Tree {
    pub fn new(root: u32) -> Self {
        Self {
            root,
            members: HashMap::new(),
            exited: HashSet::new(),
            unrelated: HashSet::new(),
            unshared: 1.0,
            recount_at: Instant::now(),
            counted_members: 1,
            queued_mb: 0.0,
            requeue_at: Instant::now(),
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
            stat.ppid as u32 == self.root || self.members.contains_key(&(stat.ppid as u32))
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
        let mut resident = Vec::new();
        for &pid in self.members.keys().chain([&self.root]) {
            let Some(stat) = stat(pid) else { continue };
            let io = read(format!("/proc/{pid}/io")).unwrap_or_default();
            usage.cpu_seconds += cpu_seconds(&stat);
            usage.read_bytes += field(&io, "rchar").unwrap_or(0.0);
            usage.storage_bytes += field(&io, "read_bytes").unwrap_or(0.0);
            if pid != self.root {
                resident.extend(resident_mb(pid).map(|mb| (pid, mb)));
            }
        }
        let queued_mb = self.count_queued(&resident);
        usage.ram_mb =
            self.count_shared_pages_once(&resident, ram_alarm_mb - queued_mb) + queued_mb;
        usage
    }

    /// Looks at every open file, so it is done as often as fits in 0.5% of a core.
    fn count_queued(&mut self, resident: &[(u32, f64)]) -> f64 {
        let began = Instant::now();
        if resident.len() < 2 {
            self.queued_mb = 0.0;
        } else if began >= self.requeue_at {
            self.queued_mb = queued_mb(&Vec::from_iter(resident.iter().map(|&(pid, _)| pid)));
            self.requeue_at = began + (began.elapsed() * 200).min(Duration::from_secs(2));
        }
        self.queued_mb
    }

    /// Forked loader workers share most of their pages. Only `smaps_rollup` knows how many, and it
    /// is slow, so it is read as often as fits in 0.3% of a core.
    fn count_shared_pages_once(&mut self, resident: &[(u32, f64)], alarm_mb: f64) -> f64 {
        let sum: f64 = resident.iter().map(|(_, mb)| mb).sum();
        let largest = resident.iter().map(|(_, mb)| *mb).fold(0.0, f64::max);
        let estimate = |unshared: f64| largest + unshared * (sum - largest);
        // While the largest process may be all there is, its children's part is not yet known.
        let first_look = resident.len() > 1 && self.counted_members == 1;
        let began = Instant::now();
        if sum > largest
            && (first_look
                || began >= self.recount_at
                || sum > alarm_mb && estimate(self.unshared) > 0.8 * alarm_mb)
        {
            let (mut total, mut private_beside_largest) = (0.0, 0.0);
            let main = resident.iter().position(|(_, mb)| *mb == largest);
            for (index, &(pid, mb)) in resident.iter().enumerate() {
                let (proportional, private) = proportional_and_private_mb(pid).unwrap_or((mb, mb));
                total += proportional;
                private_beside_largest += if Some(index) == main { 0.0 } else { private };
            }
            // The parts fall short where a process outside the tree holds a page too, as the fork server does.
            let beside_largest = f64::max(total - largest, private_beside_largest);
            self.unshared = (beside_largest / (sum - largest)).clamp(0.0, 1.0);
            self.recount_at = began + (began.elapsed() * 300).min(Duration::from_secs(30));
            self.counted_members = resident.len();
        }
        estimate(self.unshared)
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

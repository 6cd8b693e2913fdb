//! The descendants of one process, and what they use together.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::{field, read};

struct Stat {
    parent: u32,
    /// Its own, and that of the children that it has reaped.
    cpu_ticks: f64,
    started: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    let text = read(format!("/proc/{pid}/stat"))?;
    // The name may hold spaces and brackets. The fields after it are numbered from 3 in proc(5).
    let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    Some(Stat {
        parent: number(4)? as u32,
        cpu_ticks: (14..=17).filter_map(number).sum::<u64>() as f64,
        started: number(22)?,
    })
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

/// A process's even share of the pages that it holds, and those that it alone holds. Neither has mapped files.
fn share_and_own_mb(pid: u32) -> Option<(f64, f64)> {
    let text = read(format!("/proc/{pid}/smaps_rollup"))?;
    let mb = |key| field(&text, key).map(|kb| kb / 1024.0);
    let share = mb("Pss")? - mb("Pss_File").unwrap_or(0.0);
    Some((share, mb("Private_Dirty").unwrap_or(0.0).min(share)))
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
    former: HashSet<u32>,
    /// Each is looked at only once, which keeps a refresh cheap on a busy machine.
    strangers: HashSet<u32>,
    /// How much of the members' resident memory is left when shared pages count once.
    unshared: f64,
    recount_at: Instant,
    counted_members: usize,
}

impl Tree {
    pub fn new(root: u32) -> Self {
        Self {
            root,
            members: HashMap::new(),
            former: HashSet::new(),
            strangers: HashSet::new(),
            unshared: 1.0,
            recount_at: Instant::now(),
            counted_members: 1,
        }
    }

    pub fn refresh(&mut self) {
        let Ok(entries) = std::fs::read_dir("/proc") else {
            return;
        };
        let alive: HashSet<u32> = entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        self.strangers.retain(|pid| alive.contains(pid));
        self.former.extend(
            self.members
                .extract_if(|pid, _| !alive.contains(pid))
                .map(|(pid, _)| pid),
        );
        let is_new = |pid: &u32| {
            *pid != self.root && !self.strangers.contains(pid) && !self.members.contains_key(pid)
        };
        let mut new: Vec<(u32, Stat)> = alive
            .iter()
            .copied()
            .filter(is_new)
            .filter_map(|pid| Some((pid, stat(pid)?)))
            .collect();
        while let Some(i) = new.iter().position(|(_, stat)| {
            stat.parent == self.root || self.members.contains_key(&stat.parent)
        }) {
            let (pid, stat) = new.swap_remove(i);
            self.members.insert(pid, stat.started);
        }
        // One whose parent has just gone is about to be adopted, so it gets a second look.
        let known: HashSet<u32> = new.iter().map(|(pid, _)| *pid).collect();
        let settled = |parent: u32| {
            parent == 0 || known.contains(&parent) || self.strangers.contains(&parent)
        };
        let strangers: Vec<u32> = new
            .iter()
            .filter(|(_, stat)| settled(stat.parent))
            .map(|(pid, _)| *pid)
            .collect();
        self.strangers.extend(strangers);
    }

    /// Each living descendant, with its parent.
    pub fn members(&self) -> impl Iterator<Item = (u32, u32)> {
        self.members
            .keys()
            .filter_map(|&pid| Some((pid, stat(pid)?.parent)))
    }

    /// Whether the process is or was a descendant.
    pub fn has_held(&self, pid: u32) -> bool {
        self.members.contains_key(&pid) || self.former.contains(&pid)
    }

    /// Memory above `ram_alarm_mb` is always counted exactly.
    pub fn usage(&mut self, ram_alarm_mb: f64) -> Usage {
        let hertz = sysconf(SysconfVar::CLK_TCK)
            .ok()
            .flatten()
            .map_or(100.0, |ticks| ticks as f64);
        let mut usage = Usage::default();
        let mut resident = Vec::new();
        for &pid in self.members.keys().chain([&self.root]) {
            let Some(stat) = stat(pid) else { continue };
            let io = read(format!("/proc/{pid}/io")).unwrap_or_default();
            usage.cpu_seconds += stat.cpu_ticks / hertz;
            usage.read_bytes += field(&io, "rchar").unwrap_or(0.0);
            usage.storage_bytes += field(&io, "read_bytes").unwrap_or(0.0);
            if pid != self.root {
                resident.extend(resident_mb(pid).map(|mb| (pid, mb)));
            }
        }
        usage.ram_mb = self.count_shared_pages_once(&resident, ram_alarm_mb);
        usage
    }

    /// Forked loader workers share most of their pages. Only `smaps_rollup` knows how many, and it
    /// is slow, so it is read as often as fits in 0.3% of a core.
    fn count_shared_pages_once(&mut self, resident: &[(u32, f64)], alarm_mb: f64) -> f64 {
        let sum: f64 = resident.iter().map(|(_, mb)| mb).sum();
        let largest = resident.iter().map(|(_, mb)| *mb).fold(0.0, f64::max);
        let estimate = |unshared: f64| largest + unshared * (sum - largest);
        // While the largest process may be all there is, its children's share is not yet known.
        let first_look = resident.len() > 1 && self.counted_members == 1;
        let began = Instant::now();
        if sum > largest
            && (first_look
                || began >= self.recount_at
                || sum > alarm_mb && estimate(self.unshared) > 0.8 * alarm_mb)
        {
            let (mut shares, mut own_beside_largest) = (0.0, 0.0);
            let main = resident.iter().position(|(_, mb)| *mb == largest);
            for (index, &(pid, mb)) in resident.iter().enumerate() {
                let (share, own) = share_and_own_mb(pid).unwrap_or((mb, mb));
                shares += share;
                own_beside_largest += if Some(index) == main { 0.0 } else { own };
            }
            // The shares fall short where a process outside the tree holds one too, as the fork server does.
            let beside_largest = f64::max(shares - largest, own_beside_largest);
            self.unshared = (beside_largest / (sum - largest)).clamp(0.0, 1.0);
            self.recount_at = began + (began.elapsed() * 300).min(Duration::from_secs(30));
            self.counted_members = resident.len();
        }
        estimate(self.unshared)
    }

    /// Freezes every descendant and then kills it, so that none can react to another's death.
    pub fn kill(&mut self) {
        self.strangers.clear();
        self.refresh();
        self.members
            .retain(|&pid, &mut started| stat(pid).is_some_and(|stat| stat.started == started));
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            for &pid in self.members.keys() {
                // One that has gone by itself is just as good.
                let _ = kill(Pid::from_raw(pid as i32), signal);
            }
        }
    }
}

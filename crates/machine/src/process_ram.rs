//! The host memory that some processes hold together, with each shared page counted once.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use crate::{field, read};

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

/// An exact count is slow, so it keeps the last one and estimates from that in between.
pub struct RamCounter {
    /// How much of the processes' resident memory is left when shared pages count once.
    unshared: f64,
    recount_at: Instant,
    counted_members: usize,
    queued_mb: f64,
    requeue_at: Instant,
}

impl RamCounter {
    pub fn new() -> Self {
        Self {
            unshared: 1.0,
            recount_at: Instant::now(),
            counted_members: 1,
            queued_mb: 0.0,
            requeue_at: Instant::now(),
        }
    }

    /// Memory above `alarm_mb` is always counted exactly.
    pub fn total_mb(&mut self, pids: &[u32], alarm_mb: f64) -> f64 {
        let resident: Vec<(u32, f64)> = pids
            .iter()
            .filter_map(|&pid| Some((pid, resident_mb(pid)?)))
            .collect();
        let queued_mb = self.count_queued(&resident);
        self.count_shared_pages_once(&resident, alarm_mb - queued_mb) + queued_mb
    }

    pub fn recount_queue(&mut self) {
        self.requeue_at = Instant::now();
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
}

//! This process's GPU memory, as NVML shows it. The peak is the highest of the readings.

use std::time::{Duration, Instant};

use orchestrate_core::stats::largest;
use orchestrate_machine::gpu::{Gpus, Watch};

/// A reading takes the loop's time.
const READ_EVERY: Duration = Duration::from_millis(500);

pub struct Memory {
    pub gpus: Gpus,
    watches: Vec<Watch>,
    last_read: Instant,
    pub now_mb: Option<f64>,
    pub peak_mb: Option<f64>,
}

impl Memory {
    pub fn open() -> Self {
        let gpus = Gpus::open();
        Self {
            watches: Watch::all(&gpus),
            gpus,
            last_read: Instant::now(),
            now_mb: None,
            peak_mb: None,
        }
    }

    /// Takes the GPU on which the process holds most.
    pub fn read(&mut self) {
        let see = |watch: &mut Watch| {
            let mb = watch.see(&self.gpus.read(&watch.gpu), &[], false, |pid| {
                pid == std::process::id()
            });
            (watch.holds_our_processes(), mb)
        };
        let seen: Vec<_> = self.watches.iter_mut().map(see).collect();
        // Where the process is listed, the growth of another GPU is somebody else's.
        let is_listed = seen.iter().any(|&(listed, _)| listed);
        self.now_mb = largest(
            seen.into_iter()
                .filter_map(|(listed, mb)| mb.filter(|_| listed == is_listed)),
        );
        self.peak_mb = largest(self.peak_mb.into_iter().chain(self.now_mb));
        self.last_read = Instant::now();
    }

    pub fn read_if_due(&mut self) {
        if self.last_read.elapsed() >= READ_EVERY {
            self.read();
        }
    }
}

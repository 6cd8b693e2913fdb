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
        let is_ours = |pid| pid == std::process::id();
        let (mut listed_mb, mut device_mb) = (Vec::new(), Vec::new());
        for watch in &mut self.watches {
            let mb = watch.record(&self.gpus.read(&watch.gpu), &[], false, is_ours);
            if watch.holds_our_processes() {
                listed_mb.push(mb);
            } else {
                device_mb.push(mb);
            }
        }
        // Where the process is listed, the growth of another GPU is somebody else's.
        let sizes = if listed_mb.is_empty() {
            device_mb
        } else {
            listed_mb
        };
        self.now_mb = largest(sizes.into_iter().flatten());
        self.peak_mb = largest(self.peak_mb.into_iter().chain(self.now_mb));
        self.last_read = Instant::now();
    }

    pub fn read_if_due(&mut self) {
        if self.last_read.elapsed() >= READ_EVERY {
            self.read();
        }
    }
}

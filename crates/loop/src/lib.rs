//! A benchmark inside your own training loop. Under `orchestrate`, the same calls report the steps.
//!
//! ```
//! let mut benchmark = orchestrate_loop::Benchmark::new("train");
//! benchmark.start_epoch()?;
//! benchmark.record_batch(32, None)?;
//! benchmark.end_epoch()?;
//! benchmark.print_summary();
//! # Ok::<(), orchestrate_loop::Misuse>(())
//! ```

mod memory;
mod steps;
mod summary;

use std::io;
use std::path::Path;
use std::time::Instant;

use memory::Memory;
use steps::Steps;

pub use orchestrate_core::hardware::{Gpu, Hardware};
pub use summary::{Epoch, Summary};

/// A call out of order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Misuse {
    #[strum(to_string = "an epoch is already under way: call end_epoch() before start_epoch()")]
    EpochUnderWay,
    #[strum(to_string = "no epoch is under way: call start_epoch() first")]
    NoEpoch,
}

impl std::error::Error for Misuse {}

/// Call [`start_epoch`](Self::start_epoch), then [`record_batch`](Self::record_batch) after each
/// batch, then [`end_epoch`](Self::end_epoch).
pub struct Benchmark {
    name: String,
    /// `None` while it is off.
    memory: Option<Memory>,
    synchronize: Box<dyn FnMut() + Send>,
    epochs: Vec<Epoch>,
    under_way: Option<(Instant, Epoch)>,
    steps: Option<Steps>,
}

impl Benchmark {
    /// Make it before the model: where NVML hides processes, memory is counted from this moment.
    pub fn new(name: impl Into<String>) -> Self {
        let switch = std::env::var("ORCHESTRATE_BENCHMARK")
            .unwrap_or_default()
            .to_lowercase();
        Self {
            name: name.into(),
            memory: (!matches!(switch.as_str(), "0" | "false" | "off")).then(Memory::open),
            synchronize: Box::new(|| ()),
            epochs: Vec::new(),
            under_way: None,
            steps: None,
        }
    }

    /// With `false`, or `ORCHESTRATE_BENCHMARK=0` in the environment, every call does nothing.
    pub fn enabled(mut self, enabled: bool) -> Self {
        if !enabled {
            self.memory = None;
        }
        self
    }

    /// How to wait for the GPU at the two ends of an epoch, such as `|| tch::Cuda::synchronize(0)`.
    pub fn synchronize(mut self, wait: impl FnMut() + Send + 'static) -> Self {
        self.synchronize = Box::new(wait);
        self
    }

    /// Starts the clock, once the GPU has finished what came before.
    pub fn start_epoch(&mut self) -> Result<(), Misuse> {
        let Some(memory) = &mut self.memory else {
            return Ok(());
        };
        if self.under_way.is_some() {
            return Err(Misuse::EpochUnderWay);
        }
        self.steps = Steps::claim(&self.name);
        (self.synchronize)();
        memory.read_if_due();
        if let Some(steps) = &self.steps {
            steps.start_epoch();
        }
        self.under_way = Some((Instant::now(), Epoch::default()));
        Ok(())
    }

    /// Counts a batch. By `loss`, `orchestrate` sees a run diverge.
    pub fn record_batch(&mut self, samples: usize, loss: Option<f64>) -> Result<(), Misuse> {
        let Some(memory) = &mut self.memory else {
            return Ok(());
        };
        let (_, epoch) = self.under_way.as_mut().ok_or(Misuse::NoEpoch)?;
        epoch.batches += 1;
        epoch.samples += samples as u64;
        if let Some(steps) = &self.steps {
            steps.record(samples, loss);
        }
        memory.read_if_due();
        Ok(())
    }

    /// Stops the clock, once the GPU has finished the epoch's work.
    pub fn end_epoch(&mut self) -> Result<(), Misuse> {
        let Some(memory) = &mut self.memory else {
            return Ok(());
        };
        let (began, mut epoch) = self.under_way.take().ok_or(Misuse::NoEpoch)?;
        (self.synchronize)();
        epoch.seconds = began.elapsed().as_secs_f64();
        self.epochs.push(epoch);
        if let Some(steps) = &self.steps {
            steps.end_epoch();
        }
        memory.read();
        Ok(())
    }

    /// The figures of the epochs that have ended, or `None` if the benchmark is off.
    pub fn summary(&mut self) -> Option<Summary> {
        let memory = self.memory.as_mut()?;
        memory.read();
        Some(Summary {
            vram_mb: memory.now_mb,
            peak_vram_mb: memory.peak_mb,
            hardware: orchestrate_machine::host::hardware(&memory.gpus),
            ..Summary::of(&self.name, &self.epochs)
        })
    }

    /// Prints the summary on stdout.
    pub fn print_summary(&mut self) {
        if let Some(summary) = self.summary() {
            println!("{summary}");
        }
    }

    /// Writes the summary to a file.
    pub fn save_json(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let (Some(summary), path) = (self.summary(), path.as_ref()) else {
            return Ok(());
        };
        std::fs::write(path, serde_json::to_string_pretty(&summary)? + "\n").map_err(|cause| {
            let message = format!("could not write {}: {cause}", path.display());
            io::Error::new(cause.kind(), message)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_epoch_lasts_until_the_gpu_has_finished() {
        let wait = Duration::from_millis(20);
        let mut benchmark = Benchmark::new("train").synchronize(move || std::thread::sleep(wait));
        benchmark.start_epoch().unwrap();
        benchmark.end_epoch().unwrap();
        assert!(benchmark.summary().unwrap().total_seconds >= wait.as_secs_f64());
    }

    #[test]
    fn calls_out_of_order_are_refused_unless_it_is_off() {
        let mut benchmark = Benchmark::new("train");
        assert_eq!(
            (benchmark.record_batch(1, None), benchmark.end_epoch()),
            (Err(Misuse::NoEpoch), Err(Misuse::NoEpoch))
        );
        assert_eq!(
            (benchmark.start_epoch(), benchmark.start_epoch()),
            (Ok(()), Err(Misuse::EpochUnderWay))
        );
        let mut off = Benchmark::new("train")
            .enabled(false)
            .synchronize(|| panic!("it waited"));
        assert_eq!(
            (off.end_epoch(), off.start_epoch(), off.summary()),
            (Ok(()), Ok(()), None)
        );
    }
}

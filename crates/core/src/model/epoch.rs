//! What the ends of epochs cost. A scout trains straight through them, and the real run does not.

use serde::{Deserialize, Serialize};

use super::loader::Pace;
use super::setting::Setting;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// On one rank.
    pub samples: u64,
    pub drop_last: bool,
    /// Seconds to start each worker again. Zero if they persist.
    pub restart_seconds: f64,
}

impl Epoch {
    /// The batches that make different jobs: those below the dataset's size, and the first to hold it all.
    pub fn useful_batches(&self, batches: &[u32]) -> Vec<u32> {
        let below = batches.partition_point(|&batch| u64::from(batch) < self.samples);
        let holds_all = batches
            .get(below)
            .is_some_and(|&batch| !self.drop_last || u64::from(batch) == self.samples);
        batches[..below + usize::from(holds_all)].to_vec()
    }

    /// The samples that a batch of this size really holds.
    pub fn filled(&self, batch: u32) -> u32 {
        u32::try_from(self.samples).map_or(batch, |samples| batch.min(samples.max(1)))
    }

    /// The rate over whole epochs, where `pace` is a whole batch's, and `seconds` gives a smaller one's time.
    pub fn rate(&self, setting: Setting, pace: Pace, seconds: impl Fn(u32) -> f64) -> f64 {
        let (step, load) = (pace.thread, pace.load);
        let batch = self.filled(setting.batch);
        let whole = (self.samples / u64::from(batch)).max(1) as f64;
        let mut samples = whole * f64::from(batch);
        let mut total = whole * pace.seconds;
        let rest = (self.samples % u64::from(batch)) as u32;
        if rest > 0 && !self.drop_last {
            samples += f64::from(rest);
            total += seconds(rest);
        }
        if setting.workers > 0 {
            // The steps wait for the first batch, or else the last batches wait for their steps.
            let workers = f64::from(setting.workers);
            total = (total + load.min(workers * step)).max(load + whole * step);
            total += workers * self.restart_seconds;
        }
        samples / total
    }
}

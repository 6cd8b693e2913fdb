//! The two values that the model is about, and the ones to choose from.

use serde::{Deserialize, Serialize};

/// Ordered by what a setting needs: fewer workers first, and then the smaller batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Setting {
    #[serde(rename = "num_workers")]
    pub workers: u32,
    #[serde(rename = "batch_size")]
    pub batch: u32,
}

impl Setting {
    pub fn new(batch: u32, workers: u32) -> Self {
        Self { workers, batch }
    }

    /// Whether it has at least the batch and the workers of `other`, and so would fail where that did.
    pub fn needs_as_much_as(self, other: Self) -> bool {
        self.batch >= other.batch && self.workers >= other.workers
    }
}

/// How many doublings lie between two values.
pub fn octaves(a: u32, b: u32) -> f64 {
    (f64::from(a) / f64::from(b)).log2().abs()
}

/// The value that is nearest to `target` by ratio.
pub fn nearest(values: impl IntoIterator<Item = u32>, target: u32) -> Option<u32> {
    values
        .into_iter()
        .min_by(|&a, &b| octaves(a, target).total_cmp(&octaves(b, target)))
}

/// Of settings and their rates, the one that needs least among those within `tolerance` of the fastest.
pub fn leanest_tie(rates: &[(Setting, f64)], tolerance: f64) -> Option<Setting> {
    let top = rates.iter().map(|&(_, rate)| rate).reduce(f64::max)?;
    rates
        .iter()
        .filter(|&&(_, rate)| rate >= top * (1.0 - tolerance))
        .map(|&(setting, _)| setting)
        .min()
}

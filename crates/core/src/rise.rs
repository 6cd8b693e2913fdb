//! Sees a trial's GPU memory jump at a late step.

use serde::{Deserialize, Serialize};

/// Memory settles in these steps, which every trial has.
const FIRST_STEPS: u64 = 8;
/// A smaller share is the allocator's rounding.
const LEAST_RISE: f64 = 0.02;

/// The largest jump of a trial's GPU memory from one step to the next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rise {
    pub step: u64,
    pub mb: f64,
}

#[derive(Debug, Default)]
pub struct RiseWatch {
    peak_mb: Option<f64>,
    pub largest: Option<Rise>,
}

impl RiseWatch {
    pub fn push(&mut self, step: u64, peak_mb: Option<f64>) {
        if let Some((before, now)) = self.peak_mb.zip(peak_mb)
            && step > FIRST_STEPS
            && now - before > self.largest.map_or(LEAST_RISE * before, |rise| rise.mb)
        {
            let mb = now - before;
            self.largest = Some(Rise { step, mb });
        }
        self.peak_mb = peak_mb;
    }
}

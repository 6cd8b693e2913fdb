//! One trial's checks: their time, their progress and their results. `checks` reads those of a whole run.

mod conclude;
mod progress;

pub use conclude::conclude;
pub use progress::Progress;

use orchestrate_protocol::checks::CheckOrder;

/// The checks take no longer than this, unless the job's steps are so slow that a few of them do.
const USUAL_SECONDS: f64 = 12.0;
const FEWEST_STEPS: f64 = 8.0;

/// How long a trial's checks may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Allowance {
    /// `--check-time`.
    pub seconds: Option<f64>,
}

impl Allowance {
    pub fn order(self, step_seconds: f64, batch: Option<u32>) -> CheckOrder {
        let usual = USUAL_SECONDS.max(FEWEST_STEPS * step_seconds);
        let seconds = self.seconds.unwrap_or(usual);
        CheckOrder {
            // A scout makes one check of several.
            seconds: seconds / if batch.is_some() { 3.0 } else { 1.0 },
            batch,
        }
    }
}

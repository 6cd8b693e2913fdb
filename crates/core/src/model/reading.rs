//! What a stretch of steps at one setting showed, be it a scout's turn or a whole trial.

use serde::{Deserialize, Serialize};

use super::setting::Setting;

/// Steps that wait for their workers for more than this share of the time keep every one of them busy.
pub const STARVED: f64 = 0.1;

/// Times are seconds for one batch on one rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    #[serde(flatten)]
    pub setting: Setting,
    /// Whether one batch was replayed, with no loader in the way.
    pub replay: bool,
    pub seconds: f64,
    /// The part of `seconds` that went on waiting for data.
    pub wait: f64,
    /// How long a worker took to load the batch, where that is known.
    pub load: Option<f64>,
    pub vram_mb: Option<f64>,
}

impl Reading {
    pub fn rate(&self) -> f64 {
        f64::from(self.setting.batch) / self.seconds
    }

    pub fn waiting_share(&self) -> f64 {
        self.wait / self.seconds
    }

    /// The part of `seconds` that went on training.
    pub fn step(&self) -> f64 {
        (self.seconds - self.wait).max(f64::EPSILON)
    }
}

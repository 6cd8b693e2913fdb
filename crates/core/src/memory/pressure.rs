//! How full a memory is, in the steps at which `estimate` and `monitor` warn.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pressure {
    #[default]
    Low,
    /// From 75%.
    High,
    /// From 90%.
    Critical,
}

impl Pressure {
    pub fn of(percent: f64) -> Self {
        match percent {
            90.0.. => Self::Critical,
            75.0.. => Self::High,
            _ => Self::Low,
        }
    }
}

//! What a trial is asked to profile, and what its `profile` event holds.

use serde::{Deserialize, Serialize};

/// As JSON, it is the value of `ORCHESTRATE_PROFILE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profiling {
    /// Steps before the profiler starts.
    pub skip: u64,
    pub steps: u64,
    /// How many operations to report.
    pub top: usize,
    pub shapes: bool,
    pub memory: bool,
    pub stacks: bool,
}

impl Default for Profiling {
    fn default() -> Self {
        Self {
            skip: 3,
            steps: 5,
            top: 5,
            shapes: false,
            memory: false,
            stacks: false,
        }
    }
}

/// Times are totals over the profiled steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub steps: u64,
    pub gpu_ms: Option<f64>,
    pub cpu_ms: Option<f64>,
    /// Costliest first: by GPU time, or by CPU time where there is none.
    pub operations: Vec<Operation>,
}

/// The figures are the operation's own, without those of the operations that it calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Operation {
    pub name: String,
    pub gpu_ms: Option<f64>,
    pub cpu_ms: Option<f64>,
    pub calls: u64,
    pub shapes: Option<String>,
    /// What it allocated, less what it freed.
    pub memory_mb: Option<f64>,
    /// Innermost frame first.
    pub stack: Vec<String>,
}

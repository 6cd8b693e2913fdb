//! The names of what a run folder holds.

pub const MANIFEST: &str = "run.json";
pub const LOCK: &str = "lock";
pub const PAGE: &str = "report.html";
pub const TRIALS: &str = "trials";
pub const SCRATCH: &str = "scratch";

//! The environment variables that a trial is given.

/// Every name below starts with this.
pub const PREFIX: &str = "ORCHESTRATE_";

pub const BATCH: &str = "ORCHESTRATE_BATCH";
pub const WORKERS: &str = "ORCHESTRATE_WORKERS";
pub const ACCUMULATE: &str = "ORCHESTRATE_ACCUMULATE";
pub const SEED: &str = "ORCHESTRATE_SEED";
/// The file to append events to.
pub const EVENTS: &str = "ORCHESTRATE_EVENTS";
/// A folder that is removed after the trial.
pub const SCRATCH: &str = "ORCHESTRATE_SCRATCH";
/// What to profile, as JSON.
pub const PROFILE: &str = "ORCHESTRATE_PROFILE";
/// The Python probe's settings, as JSON.
pub const PROBE: &str = "ORCHESTRATE_PROBE";
/// The probe's folder, for the library that keeps it on `PYTHONPATH`.
pub const PROBE_HOME: &str = "ORCHESTRATE_PROBE_HOME";
/// Tells the fork server what the Python guard is to do: `divert` files, leave them to the `kernel`, or be `off`.
pub const GUARD: &str = "ORCHESTRATE_GUARD";

/// The variable that holds the value of a further axis.
pub fn axis(name: &str) -> String {
    format!("{PREFIX}AXIS_{}", name.to_uppercase())
}

//! The options that say how and where trials run. Those that say what to measure are the `Plan`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use orchestrate_core::job::Job;
use serde::{Deserialize, Serialize};

use crate::cluster_options::ClusterOptions;

/// All that the command line says about a run, but for its plan, which depends on the hardware.
pub struct Setup {
    pub dir: PathBuf,
    pub job: Job,
    pub options: RunOptions,
    /// What `resume` needs to give the same command again.
    pub request: serde_json::Value,
    pub secrets: BTreeSet<String>,
}

/// A Slurm job reads these from its order, by the names that the command line gives them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    pub budget: Option<f64>,
    pub timeout: Option<f64>,
    pub stall_timeout: Option<f64>,
    pub no_fork: bool,
    pub keep_scratch: bool,
    pub retry_failed: bool,
    pub fresh: bool,
    pub accept_changes: bool,
    /// Whether the worker counts are the user's own choice.
    pub workers_given: bool,
    #[serde(flatten)]
    pub cluster: ClusterOptions,
}

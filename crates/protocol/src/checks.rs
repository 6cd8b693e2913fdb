//! The checks that bring a long run's bad moments forward. `docs/reference/checks.md` describes them.

use serde::{Deserialize, Serialize};

use crate::status::Cause;

/// What `orchestrate` writes for the job once it has measured enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckOrder {
    /// The job is ended after this long.
    pub seconds: f64,
    /// A scout's winner. The scout tries only its evaluation.
    pub batch: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    WorstBatch,
    LastBatch,
    Evaluation,
    NextEpoch,
    HostMemory,
    Soak,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Only while the job runs. If it dies now, this check is where.
    Trying,
    Passed,
    Failed,
    #[default]
    NotChecked,
    NotNeeded,
}

/// Why a check was not made, or was made in another way than usual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    SameSize,
    FullLastBatch,
    DropsLast,
    NoEvaluation,
    OneEpoch,
    Inference,
    /// The trial got there by itself.
    WholeEpoch,
    /// The trial lasted beyond the step at which another cell's memory rose.
    Outlasted,
    /// Its samples are all one size, and its batches are not.
    VariesAtRandom,
    UnknownLength,
    /// A new shape would be compiled or benchmarked first.
    CostlyShape,
    /// The data gave an error when it was read out of turn.
    Unreadable,
    NotReached,
    Unprotected,
    OutOfTime,
    ScriptEnded,
    /// Of something that the checks themselves may have caused.
    ScriptFailed,
    NoLoader,
    ReportsItself,
    SwitchedOff,
    NotAsked,
    #[serde(other)]
    NotRun,
}

/// A batch that came through. `vram_mb` is what it needed from an empty cache: its tensors, which are
/// `allocated_mb`, and the gaps between them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rung {
    pub samples: u32,
    pub vram_mb: Option<f64>,
    pub allocated_mb: Option<f64>,
}

/// The keys of a `check` event. Each replaces the last of its kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub check: Kind,
    pub result: Standing,
    pub why: Option<Why>,
    /// What the job died of in it.
    pub cause: Option<Cause>,
    /// The training batch that it is for.
    pub batch: Option<u32>,
    /// In the batch that it tries. Smaller ones go first, so that a failure shows how much would fit.
    pub samples: Option<u32>,
    pub rungs: Vec<Rung>,
    /// The rung under way. `None` while the data is being read.
    pub trying: Option<u32>,
    /// Whether no other batch size would fare better.
    pub is_beyond_batch: bool,
    /// The samples or batches that were looked at, and how many there are.
    pub seen: Option<u64>,
    pub of: Option<u64>,
    /// The worst batch's size over a usual one's, and how much it was enlarged for unseen data.
    pub times_usual: Option<f64>,
    pub margin: Option<f64>,
    /// The samples that `drop_last` leaves out of an epoch.
    pub dropped: Option<u64>,
    /// How long an epoch's first step waits for data.
    pub restart_seconds: Option<f64>,
    pub persistent_workers: bool,
    /// The dataset's attributes that each worker builds for itself.
    pub lost_state: Vec<String>,
    /// What the rest of an evaluation will add on the GPU, or the rest of an epoch on the host.
    pub growth_mb: Option<f64>,
    /// Host memory while it trained, and while another loader ran.
    pub ram_mb: Option<f64>,
    pub other_ram_mb: Option<f64>,
}

impl Check {
    pub fn new(check: Kind, result: Standing, why: Why) -> Self {
        Self {
            check,
            result,
            why: Some(why),
            ..Self::default()
        }
    }

    /// The most GPU memory that any rung took.
    pub fn vram_mb(&self) -> Option<f64> {
        let each = self.rungs.iter().filter_map(|rung| rung.vram_mb);
        each.reduce(f64::max)
    }
}

//! What a trial file holds. `docs/reference/json.md` explains each key.

use std::collections::BTreeSet;

use orchestrate_protocol::checks::Check;
use orchestrate_protocol::costs::Costs;
use orchestrate_protocol::facts::{Diversion, Facts};
use orchestrate_protocol::knobs::Knobs;
use orchestrate_protocol::profile::{Profile, Profiling};
use orchestrate_protocol::protection::Protection;
use orchestrate_protocol::scout::Obstacle;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::edit::Edit;
use crate::model::Motive;
use crate::outcome::Outcome;
use crate::rise::Rise;
use crate::scout::Log;
use crate::tryout;

/// The version of the run folder's format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// Why a trial ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    #[default]
    Search,
    /// An earlier trial of the cell was disturbed or set aside.
    Retry,
    /// Many settings inside one process. It counts for no cell.
    Scout,
    /// Many speed-ups inside one process. It counts for no cell either.
    Tryout,
    Confirmation,
    /// A plain start, to see whether forked trials told the truth, or to make the checks.
    Check,
    Soak,
    /// The user's present setting, measured to give the gain.
    Baseline,
    /// A few steps, to see how much memory a batch takes.
    Memory,
    /// Whole epochs.
    Epochs,
    /// A few steps under the profiler, whose rate means nothing.
    Profile,
}

/// What a trial is there to find out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    #[default]
    Rate,
    Memory,
    /// How this many whole epochs go, however soon the rate is known.
    Epochs(u32),
    Profile(Profiling),
}

/// All the training that a trial did, warm-up included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpochTotals {
    /// Whole epochs, if the job shows where one ends.
    pub epochs: Option<u64>,
    pub steps: u64,
    pub samples: f64,
    /// From the end of the first step to the end of the last, with the evaluations between them.
    pub seconds: f64,
}

/// MiB in use before a trial started, at most while it ran, and after it had gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Levels {
    pub before_mb: Option<f64>,
    pub peak_mb: Option<f64>,
    pub after_mb: Option<f64>,
}

/// The use of the whole GPU and the whole machine, whoever's it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    pub gpu: Levels,
    pub host: Levels,
}

/// One attempt at a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub format_version: u32,
    /// The file's name without its ending.
    pub id: String,
    /// The trial's place in the order of the run.
    pub sequence: u64,
    pub purpose: Purpose,
    /// Why `tune` picked this cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub motive: Option<Motive>,
    /// Whether the process was asked to scout, what it learnt if it did, and what kept it from that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asked_to_scout: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scout: Option<Box<Log>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_scouted: Option<Obstacle>,
    /// What a tryout learnt, or the speed-ups that the trial ran with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tryout: Option<Box<tryout::Log>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub speedups: Vec<String>,
    /// The knobs that it found, or the edit of them that it ran with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub knobs: Option<Box<Knobs>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<Box<Edit>>,
    /// It was not the job that the user would get at its cell, and so counts for none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub discarded: bool,
    /// Whether it was asked to make the checks, and how each went.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asked_to_check: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rise: Option<Rise>,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Whether it was forked from an interpreter that had already imported torch.
    pub forked: bool,
    pub started_at: String,
    pub wall_seconds: f64,
    /// Seconds until the first step was seen.
    pub startup_seconds: Option<f64>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub gpu_uuid: Option<String>,
    /// How many GPUs held its processes, if several did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_used: Option<u32>,
    /// These four say where it ran, with several GPUs or under Slurm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub side_by_side: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<String>,
    pub facts: Facts,
    /// `None` where nothing was promised, and in a trial from before it was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection: Option<Protection>,
    pub diverted: Vec<Diversion>,
    pub warnings: Vec<String>,
    /// Lines of its output that explain a low rate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slow_warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub costs: Option<Box<Costs>>,
    pub task: Task,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<SoakLength>,
    /// These three are of `validate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "course")]
    pub epoch_totals: Option<EpochTotals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

impl Trial {
    /// How many GPUs or ranks shared the work.
    pub fn devices(&self) -> u32 {
        self.gpus_used
            .unwrap_or(1)
            .max(self.facts.world_size.unwrap_or(1))
    }
}

/// How many workers a stream has data of their own for, if a trial has seen more than that.
pub fn useful_workers(facts: &Facts, costs: Option<&Costs>) -> Option<u32> {
    facts
        .workers_repeat
        .then_some(1)
        .or(costs.and_then(|it| it.shards))
}

/// A few of the trials' warnings, each once.
pub fn warnings_of<'a>(trials: impl Iterator<Item = &'a Trial>) -> impl Iterator<Item = String> {
    let distinct: BTreeSet<&String> = trials.flat_map(|trial| &trial.warnings).collect();
    distinct.into_iter().take(5).cloned()
}

/// A job that ends by itself this close to the end has had its soak.
pub(crate) const NEARLY_ALL: f64 = 0.95;

/// A soak's seconds from the first step to the last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SoakLength {
    pub asked: f64,
    pub seconds: f64,
}

impl SoakLength {
    pub fn ended_early(self) -> bool {
        self.seconds < NEARLY_ALL * self.asked
    }
}

//! The climb that `vram` and `validate` make: short trials at rising batches, until one does not fit.

use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::profile::Profiling;
use orchestrate_protocol::status::{Cause, Status};
use serde::Serialize;

use super::Figure;
use crate::cell::Cell;
use crate::failure::Failure;
use crate::measure::Effort;
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::results::Results;
use crate::search::{Assignment, View};
use crate::trial::{Purpose, Task, Trial, warnings_of};

#[derive(Clone, Debug, PartialEq)]
pub enum LadderFinding {
    /// The batch ran out of memory while the GPU was shared.
    Crowded {
        batch: u32,
        disturbed: String,
    },
    BatchChanged,
    FromTrial(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Fits,
    OutOfMemory,
    /// The dataset cannot fill the steps.
    TooLittleData,
    /// The job ran another batch than it was given.
    OtherBatch,
    Failed,
}

pub struct Rung<'a> {
    pub cell: Cell,
    /// The trial of a few steps.
    pub short: Option<&'a Trial>,
    pub full: Option<&'a Trial>,
    pub profiled: Option<&'a Trial>,
}

/// One batch of a report.
#[derive(Clone, Debug, Serialize)]
pub struct BatchRow {
    pub batch_size: u32,
    pub verdict: Verdict,
    /// Whether the figures are those of whole epochs.
    pub in_full: bool,
    pub status: Status,
    pub cause: Option<Cause>,
    #[serde(skip)]
    pub failure: Option<Failure>,
    #[serde(skip)]
    pub ran_batch: u32,
    #[serde(skip)]
    pub dataset_size: Option<u64>,
    /// For a trial that failed, these are the peaks before it did.
    pub peak_allocated_mb: Option<f64>,
    pub peak_reserved_mb: Option<f64>,
    pub peak_process_mb: Option<f64>,
    pub peak_ram_mb: Option<f64>,
    pub vram_pct: Option<f64>,
    pub trial_id: String,
}

pub struct Ladder<'a> {
    rungs: Vec<Rung<'a>>,
}

fn verdict(trial: &Trial) -> Verdict {
    let Trial { outcome, facts, .. } = trial;
    let asked = outcome.cell().batch_size;
    let per_rank = facts
        .dataset_size
        .map(|all| all.div_ceil(facts.data_ranks().into()));
    let ran_out = outcome.cause() == Some(Cause::BadConfig) && facts.epoch_batches == Some(1);

    match outcome.status() {
        Status::Oom => Verdict::OutOfMemory,
        _ if ran_out || per_rank.is_some_and(|samples| samples < asked.into()) => {
            Verdict::TooLittleData
        }
        _ if outcome.failure().is_some_and(Failure::is_lack_of_data) => Verdict::TooLittleData,
        Status::Success if outcome.batch_size != asked => Verdict::OtherBatch,
        Status::Success => Verdict::Fits,
        _ => Verdict::Failed,
    }
}

/// Whether a trial with this task made the profile that is asked for.
fn is_as_asked(task: Task, asked: Option<Profiling>) -> bool {
    let (Task::Profile(done), Some(mut asked)) = (task, asked) else {
        return false;
    };
    asked.skip = done.skip;
    asked == done
}

impl<'a> Rung<'a> {
    fn fits(&self) -> bool {
        self.short.map(verdict) == Some(Verdict::Fits)
            && self.full.map(verdict) != Some(Verdict::OutOfMemory)
    }

    fn row(&self) -> Option<BatchRow> {
        let trial = self.full.or(self.short)?;
        let (outcome, verdict) = (&trial.outcome, verdict(trial));
        Some(BatchRow {
            batch_size: self.cell.batch_size,
            verdict,
            in_full: self.full.is_some(),
            status: outcome.status(),
            cause: outcome.cause(),
            failure: outcome.failure().cloned(),
            ran_batch: outcome.batch_size,
            dataset_size: trial.facts.dataset_size,
            peak_allocated_mb: Figure::Allocated.of(outcome),
            peak_reserved_mb: Figure::Reserved.of(outcome),
            peak_process_mb: Figure::Process.of(outcome),
            peak_ram_mb: outcome.memory.peak_ram_mb,
            vram_pct: outcome.memory.vram_pct,
            trial_id: trial.id.clone(),
        })
    }
}

impl<'a> Ladder<'a> {
    pub fn new(results: &'a Results, plan: &Plan) -> Self {
        let rung = |cell: Cell| {
            let trials = results.get(&cell).map_or(&[][..], |result| &result.trials);
            let latest = |purpose| trials.iter().rfind(|trial| trial.purpose == purpose);
            let is_short =
                |trial: &&Trial| !matches!(trial.purpose, Purpose::Epochs | Purpose::Profile);
            // A run of other epochs or another profile answers another question.
            let full =
                latest(Purpose::Epochs).filter(|trial| trial.task == Task::Epochs(plan.epochs));
            let profiled =
                latest(Purpose::Profile).filter(|trial| is_as_asked(trial.task, plan.profiling));
            Rung {
                short: trials.iter().rfind(is_short),
                full,
                profiled,
                cell,
            }
        };
        Self {
            rungs: plan.space.cells().map(rung).collect(),
        }
    }

    /// The smallest batch that has not run, unless a smaller one shows that it cannot.
    pub fn next_rung(&self, stop_at_oom: bool) -> Option<Cell> {
        let ends_climb = |trial: &Trial| match verdict(trial) {
            Verdict::OutOfMemory => stop_at_oom,
            Verdict::TooLittleData => true,
            _ => trial.outcome.cause() == Some(Cause::BatchTooLarge),
        };
        let mut reachable = self
            .rungs
            .iter()
            .take_while(|rung| !rung.short.is_some_and(ends_climb));
        reachable
            .find(|rung| rung.short.is_none())
            .map(|rung| rung.cell.clone())
    }

    /// The short trial for that batch.
    pub(crate) fn next_trial(&self, view: &View, stop_at_oom: bool) -> Option<Assignment> {
        let cell = self.next_rung(stop_at_oom)?;
        let mut assignment = view.assign(cell, Purpose::Memory, Effort::SEARCH);
        assignment.rule.task = Task::Memory;
        Some(assignment)
    }

    /// The largest batch that fits, as far as is known.
    pub fn top(&self) -> Option<&Rung<'a>> {
        self.rungs.iter().rfind(|rung| rung.fits())
    }

    pub fn rows(&self) -> Vec<BatchRow> {
        self.rungs.iter().filter_map(Rung::row).collect()
    }

    pub fn untried(&self) -> Vec<u32> {
        self.rungs
            .iter()
            .filter(|rung| rung.short.is_none())
            .map(|rung| rung.cell.batch_size)
            .collect()
    }

    /// The short trials of the batches that fit.
    pub fn fitting(&self) -> Vec<&'a Outcome> {
        self.rungs
            .iter()
            .filter(|rung| rung.fits())
            .filter_map(|rung| Some(&rung.short?.outcome))
            .collect()
    }

    fn trials(&self) -> impl Iterator<Item = &'a Trial> + '_ {
        self.rungs
            .iter()
            .flat_map(|rung| [rung.short, rung.full, rung.profiled])
            .flatten()
    }

    /// From the smallest batch, whose first samples add least to the model's memory. An OOM knows them too.
    pub fn facts(&self) -> Facts {
        let telling = self.trials().find(|trial| trial.outcome.succeeded());
        telling
            .or_else(|| self.trials().next())
            .map(|trial| trial.facts.clone())
            .unwrap_or_default()
    }

    pub fn findings(&self) -> Vec<LadderFinding> {
        let mut found = Vec::new();
        let mut ooms = self
            .trials()
            .filter(|it| it.outcome.cause() == Some(Cause::GpuOom));
        found.extend(ooms.find_map(|oom| {
            Some(LadderFinding::Crowded {
                batch: oom.outcome.batch_size,
                disturbed: oom.outcome.disturbed.clone()?,
            })
        }));
        if self.trials().any(|it| verdict(it) == Verdict::OtherBatch) {
            found.push(LadderFinding::BatchChanged);
        }
        found.extend(warnings_of(self.trials()).map(LadderFinding::FromTrial));
        found
    }
}

//! The trials of a `vram` or `validate` run, by rising batch, and what each says about its batch.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Figure;
use crate::cell::Cell;
use crate::failure::advice;
use crate::finding::{Finding, warning};
use crate::measure::Task;
use crate::plan::{Mode, Plan};
use crate::results::Results;
use crate::trial::{Cause, Facts, Outcome, Purpose, Status, Trial};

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
    pub error: Option<String>,
    pub advice: Option<&'static str>,
    /// For a trial that failed, these are the peaks before it did.
    pub peak_allocated_mb: Option<f64>,
    pub peak_reserved_mb: Option<f64>,
    pub peak_process_mb: Option<f64>,
    pub peak_ram_mb: Option<f64>,
    pub vram_pct: Option<f64>,
    pub trial_id: String,
}

pub struct Ladder<'a> {
    plan: &'a Plan,
    rungs: Vec<Rung<'a>>,
}

fn verdict(trial: &Trial) -> Verdict {
    let Trial { outcome, facts, .. } = trial;
    let asked = outcome.cell().batch_size;
    let per_rank = facts
        .dataset_size
        .map(|all| all.div_ceil(facts.world_size.unwrap_or(1).max(1).into()));
    let ran_out = outcome.cause == Some(Cause::BadConfig) && facts.epoch_batches == Some(1);
    let names_data = |error: &String| error.contains("dataset") || error.contains("samples");
    match outcome.status {
        Status::Oom => Verdict::OutOfMemory,
        _ if ran_out || per_rank.is_some_and(|samples| samples < asked.into()) => {
            Verdict::TooLittleData
        }
        _ if outcome.cause == Some(Cause::BatchTooLarge)
            && outcome.error.iter().any(names_data) =>
        {
            Verdict::TooLittleData
        }
        Status::Success if outcome.batch_size != asked => Verdict::OtherBatch,
        Status::Success => Verdict::Fits,
        _ => Verdict::Failed,
    }
}

impl<'a> Rung<'a> {
    fn fits(&self) -> bool {
        self.short.map(verdict) == Some(Verdict::Fits)
            && self.full.map(verdict) != Some(Verdict::OutOfMemory)
    }

    fn row(&self) -> Option<BatchRow> {
        let trial = self.full.or(self.short)?;
        let (outcome, verdict) = (&trial.outcome, verdict(trial));
        let error = match (verdict, trial.facts.dataset_size) {
            (Verdict::TooLittleData, Some(samples)) => Some(format!(
                "the dataset has {samples} samples, too few for the steps of this batch"
            )),
            (Verdict::OtherBatch, _) => Some(format!("the job ran batch {}", outcome.batch_size)),
            _ => outcome.error.clone(),
        };
        let cause = outcome.cause.filter(|_| verdict != Verdict::TooLittleData);
        Some(BatchRow {
            batch_size: self.cell.batch_size,
            verdict,
            in_full: self.full.is_some(),
            status: outcome.status,
            cause: outcome.cause,
            advice: cause.map(|cause| advice(cause, error.as_deref().unwrap_or_default())),
            error,
            peak_allocated_mb: Figure::Allocated.of(outcome),
            peak_reserved_mb: Figure::Reserved.of(outcome),
            peak_process_mb: Figure::Process.of(outcome),
            peak_ram_mb: outcome.peak_ram_mb,
            vram_pct: outcome.vram_pct,
            trial_id: trial.id.clone(),
        })
    }
}

impl<'a> Ladder<'a> {
    pub fn new(results: &'a Results, plan: &'a Plan) -> Self {
        let rung = |cell: Cell| {
            let trials = results
                .get(&cell)
                .map_or(&[][..], |standing| &standing.trials);
            let latest = |purpose| trials.iter().rfind(|trial| trial.purpose == purpose);
            let is_short =
                |trial: &&Trial| !matches!(trial.purpose, Purpose::Epochs | Purpose::Profile);
            // A run of other epochs or another profile answers another question.
            let full =
                latest(Purpose::Epochs).filter(|trial| trial.task == Task::Epochs(plan.epochs));
            let profiled = latest(Purpose::Profile).filter(|trial| plan.is_profiled_by(trial.task));
            Rung {
                short: trials.iter().rfind(is_short),
                full,
                profiled,
                cell,
            }
        };
        Self {
            plan,
            rungs: plan.space.cells().map(rung).collect(),
        }
    }

    /// The smallest batch that has not run, unless a smaller one shows that it cannot.
    pub fn next_rung(&self) -> Option<Cell> {
        let ends_climb = |trial: &Trial| match verdict(trial) {
            Verdict::OutOfMemory => self.plan.prune || self.plan.mode == Mode::Validate,
            Verdict::TooLittleData => true,
            _ => trial.outcome.cause == Some(Cause::BatchTooLarge),
        };
        let mut reachable = self
            .rungs
            .iter()
            .take_while(|rung| !rung.short.is_some_and(ends_climb));
        reachable
            .find(|rung| rung.short.is_none())
            .map(|rung| rung.cell.clone())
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

    pub fn findings(&self) -> Vec<Finding> {
        let crowded = self.trials().filter(|trial| trial.outcome.cause == Some(Cause::GpuOom)).find_map(|trial| {
            let (batch, why) = (trial.outcome.batch_size, trial.outcome.disturbed.as_ref()?);
            Some(warning("disturbed", format!("Batch {batch} ran out of memory while {why}. Resume on a quiet GPU to measure it again.")))
        });
        let changed = self.trials().find(|trial| verdict(trial) == Verdict::OtherBatch).map(|_| {
            warning(
                "batch_changed",
                "The job ignored or changed the batch size. Pass {batch} to the option that really sets it.",
            )
        });
        let said: BTreeSet<&String> = self.trials().flat_map(|trial| &trial.warnings).collect();
        let said = said
            .into_iter()
            .take(5)
            .map(|message| warning("trial", message));
        crowded.into_iter().chain(changed).chain(said).collect()
    }
}

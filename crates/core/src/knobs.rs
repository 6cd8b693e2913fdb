//! Runs a cell through the user's own knobs, and tells from what then ran whether they were the right ones.

use std::collections::BTreeMap;

use orchestrate_protocol::knobs::{Knob, Knobs, Place, Sets, Spelling};
use orchestrate_protocol::status::Cause;

use crate::cell::Cell;
use crate::edit::{Edit, KnobValue};
use crate::failure::Reason;
use crate::job::{Job, variable};
use crate::plan::Plan;
use crate::results::Results;
use crate::training::{CHECKPOINTING, checkpointing_of};
use crate::trial::Trial;

/// What the latest trial that looked has found.
pub fn found(results: &Results) -> Option<&Knobs> {
    let looked = results.trials().filter(|trial| trial.knobs.is_some());
    looked.max_by_key(|trial| trial.sequence)?.knobs.as_deref()
}

/// The likeliest knob that no trial has refuted.
pub fn find(results: &Results, sets: Sets) -> Option<&Knob> {
    let is_refuted = |knob: &Knob| {
        let mut edits = results.discarded().iter().filter_map(|it| it.edit.as_ref());
        edits.any(|edit| edit.refuted.contains(&sets) && changes(edit, knob))
    };
    let mut candidates = found(results)?.candidates.iter();
    candidates.find(|knob| knob.sets == sets && !is_refuted(knob))
}

/// The worker counts less 0, if that would be an error in the user's own run and there are others.
pub fn workable(knobs: Option<&Knobs>, workers: &[u32]) -> Vec<u32> {
    match workers {
        [0, others @ ..] if !others.is_empty() && knobs.is_some_and(|it| it.needs_workers) => {
            others.into()
        }
        all => all.into(),
    }
}

/// The edit with which the cell last ran well.
pub fn proven_edit<'a>(results: &'a Results, cell: &Cell) -> Option<&'a Edit> {
    let trials = results.get(cell)?.trials.iter();
    let mut sound = trials.filter(|it| it.outcome.succeeded() && it.outcome.cell() == *cell);
    sound.rfind(|it| it.edit.is_some())?.edit.as_deref()
}

fn changes(edit: &Edit, knob: &Knob) -> bool {
    let mut changed = edit.changed().map(|it| &it.knob);
    changed.any(|it| (&it.name, &it.place) == (&knob.name, &knob.place))
}

/// The values that a trial of the cell is to run with, apart from those that the job takes by itself.
fn wanted(job: &Job, cell: &Cell, plan: &Plan) -> BTreeMap<Sets, u32> {
    let accumulation = plan
        .effective_batch
        .map(|_| plan.accumulation(cell.batch_size));
    let values = [
        ("batch", Sets::Batch, Some(cell.batch_size)),
        ("workers", Sets::Workers, Some(cell.num_workers)),
        ("accumulate", Sets::Accumulation, accumulation),
        (
            CHECKPOINTING,
            Sets::Checkpointing,
            checkpointing_of(&cell.axes).map(u32::from),
        ),
    ];
    let open = values.into_iter().filter(|(name, ..)| !job.takes(name));
    open.filter_map(|(_, sets, value)| Some((sets, value?)))
        .collect()
}

/// The value that a trial was seen to run with.
fn ran(trial: &Trial, sets: Sets) -> Option<u32> {
    match sets {
        Sets::Batch => trial.facts.batch_size,
        Sets::Workers => trial.facts.num_workers,
        // A trial that died may have had only a first step, which can be short.
        Sets::Accumulation => trial.facts.accumulate.filter(|_| trial.outcome.succeeded()),
        Sets::Checkpointing => trial.facts.checkpointing.map(u32::from),
    }
}

/// How one trial gets its values, and what it takes to judge that afterwards.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// With none, the probe sets the values.
    pub edit: Option<Edit>,
    wanted: BTreeMap<Sets, u32>,
    /// The values whose knobs have yet to be seen at work.
    unproven: Vec<Sets>,
    /// No trial has been discarded yet. That a forced one is happens only once, so that the run goes on.
    is_first: bool,
}

impl Attempt {
    /// A scout changes its values as it runs, so no edit can give them.
    pub fn new(job: &Job, cell: &Cell, is_scout: bool, results: &Results, plan: &Plan) -> Self {
        if !plan.mode.ranks_cells() {
            return Self::default();
        }
        let mut wanted = wanted(job, cell, plan);
        // The knob alone would make it an error, so the probe sets it, along with the options that must go.
        if cell.num_workers == 0 && found(results).is_some_and(|it| it.needs_workers) {
            wanted.remove(&Sets::Workers);
        }
        let mut edit = Edit::default();
        for knob in wanted.keys().filter_map(|&sets| find(results, sets)) {
            let is_taken =
                |it: &KnobValue| it.knob.place == knob.place && it.knob.name == knob.name;
            if !edit.values.iter().any(is_taken) {
                edit.values.extend(KnobValue::giving(knob, &wanted));
            }
        }
        let is_proven = |knob: &Knob| {
            let sound = results.cells().flat_map(|it| &it.trials);
            let mut edits = sound
                .filter(|it| it.outcome.succeeded())
                .flat_map(|it| &it.edit);
            edits.any(|edit| changes(edit, knob))
        };
        let unproven = edit.changed().filter(|it| !is_proven(&it.knob));
        // Without the batch's knob the trial runs unedited, and so looks for the knobs again.
        let has_batch = edit.sets(Sets::Batch) || !wanted.contains_key(&Sets::Batch);
        Self {
            unproven: unproven.map(|it| it.knob.sets).collect(),
            edit: (!is_scout && has_batch && !edit.values.is_empty()).then_some(edit),
            wanted,
            is_first: results.discarded().is_empty(),
        }
    }

    /// The job as this trial runs it: one that takes the batch, if the edit gives it that.
    pub fn job(&self, job: &Job) -> Job {
        let mut job = job.clone();
        let has_batch = self
            .edit
            .as_ref()
            .is_some_and(|edit| edit.sets(Sets::Batch));
        job.variables.extend(has_batch.then(|| variable("batch")));
        job
    }

    /// Notes the edit in the trial, and discards a trial that was not the job which the user would get.
    /// `was_forced` says whether the probe set the batch.
    pub fn judge(&self, trial: &mut Trial, was_forced: bool) {
        let Some(mut edit) = self.edit.clone() else {
            trial.discarded = self.is_first && self.needs_knob(trial, was_forced);
            return;
        };
        let unproven = edit
            .changed()
            .filter(|it| self.unproven.contains(&it.knob.sets));
        let wrong = unproven.filter(|it| self.refutes(trial, &it.knob));
        edit.refuted = wrong.map(|it| it.knob.sets).collect();
        for KnobValue { knob, .. } in &edit.values {
            match knob.sets {
                Sets::Batch => trial.facts.own_batch_size = Some(knob.runs),
                Sets::Workers => trial.facts.own_num_workers = Some(knob.runs),
                Sets::Accumulation => trial.facts.own_accumulate = Some(knob.runs),
                Sets::Checkpointing => {}
            }
        }
        if trial.outcome.succeeded() && trial.facts.num_workers.is_none() {
            trial.facts.own_num_workers = Some(0);
        }
        trial.discarded = !edit.refuted.is_empty();
        trial.edit = Some(Box::new(edit));
    }

    fn refutes(&self, trial: &Trial, knob: &Knob) -> bool {
        if let Some(value) = ran(trial, knob.sets) {
            // A trial that failed may have told only of its loader, which need not be what the knob sets.
            let is_telling = trial.outcome.succeeded() || value == knob.runs;
            return is_telling && !self.is_wanted(trial, knob.sets, value);
        }
        // It died before it read any data. Only an edit that adds something, or a guess, may be to blame.
        let adds = knob.place == Place::End
            || matches!(&knob.spelling, Spelling::Number { before } if !before.is_empty());
        let died_early = trial.facts.num_workers.is_none()
            && trial.facts.parameters.is_none()
            && matches!(trial.outcome.cause(), Some(Cause::Crash | Cause::BadConfig));
        died_early && (adds || !knob.traced)
    }

    fn is_wanted(&self, trial: &Trial, sets: Sets, value: u32) -> bool {
        let wanted = self.wanted[&sets];
        let holds_all_data = match sets {
            Sets::Batch => trial.facts.epoch_batches == Some(1),
            Sets::Accumulation => trial.facts.epoch_batches == Some(value.into()),
            Sets::Workers | Sets::Checkpointing => false,
        };
        value == wanted || holds_all_data && value < wanted
    }

    /// Whether more hangs on the batch's knob than the one loader that the probe changed, or there is no loader.
    fn needs_knob(&self, trial: &Trial, was_forced: bool) -> bool {
        let Some(knobs) = &trial.knobs else {
            return false;
        };
        let mut candidates = knobs.candidates.iter();
        let knob = candidates.find(|knob| knob.sets == Sets::Batch);
        let Some(value) = knob.and_then(|knob| KnobValue::giving(knob, &self.wanted)) else {
            return false;
        };
        // A scout runs other batches by design.
        let ran_another = trial.scout.is_none()
            && ran(trial, Sets::Batch)
                .is_some_and(|batch| !self.is_wanted(trial, Sets::Batch, batch));
        let crashed = trial.outcome.cause() == Some(Cause::Crash) && value.to != value.knob.holds;
        let lacks_loader = trial
            .outcome
            .failure()
            .is_some_and(|it| it.reason == Reason::NoLoader);
        lacks_loader || was_forced && (knobs.several_loaders || ran_another || crashed)
    }
}

//! What the script trains with by itself, and which settings keep that training the same.

use std::collections::BTreeSet;

use orchestrate_protocol::knobs::{Knobs, Sets};
use orchestrate_protocol::status::Cause;
use serde::{Deserialize, Serialize};

use crate::cell::Axes;
use crate::plan::{Mode, Plan};
use crate::results::{CellResult, Results};
use crate::trial::Trial;

/// The axis of a cell whose activation checkpointing is not the script's own.
pub const CHECKPOINTING: &str = "activation_checkpointing";

pub fn checkpointing_axes(on: bool) -> Axes {
    Axes::from([(CHECKPOINTING.into(), if on { "on" } else { "off" }.into())])
}

pub fn checkpointing_of(axes: &Axes) -> Option<bool> {
    Some(axes.get(CHECKPOINTING)? == "on")
}

/// The script's own values, on one rank, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Own {
    pub batch: Option<u32>,
    pub accumulate: Option<u32>,
    /// `None` where the framework has no switch.
    pub checkpointing: Option<bool>,
}

impl Own {
    /// From the earliest trials that tell, since later ones may run with other values.
    pub fn of(results: &Results, plan: &Plan) -> Self {
        fn earliest<T>(results: &Results, fact: impl Fn(&Trial) -> Option<T>) -> Option<T> {
            let told = results
                .trials()
                .filter_map(|it| Some((it.sequence, fact(it)?)));
            told.min_by_key(|it| it.0).map(|it| it.1)
        }
        let named = plan.baseline.as_ref().map(|cell| cell.batch_size);
        Self {
            batch: named.or_else(|| earliest(results, |it| it.facts.own_batch_size)),
            accumulate: earliest(results, |it| it.facts.own_accumulate),
            checkpointing: earliest(results, |it| it.facts.checkpointing),
        }
    }

    /// The samples in one of its optimizer steps.
    pub fn effective(&self) -> Option<u32> {
        self.batch?.checked_mul(self.accumulate?)
    }
}

/// How a search trades the batch against the accumulation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keeping {
    /// What the accumulation makes up, on one rank. Without it the script's accumulation is left alone.
    pub effective: Option<u32>,
    /// Whether batches that do not divide it are tried too.
    pub is_free: bool,
    /// Whether the user left the choice of batches to us.
    pub any_batch: bool,
    /// Whether the script's accumulation has no knob, so that no answer could change it.
    #[serde(default)]
    pub is_fixed: bool,
}

impl Keeping {
    pub fn of(plan: &Plan) -> Self {
        Self {
            effective: plan.effective_batch,
            is_free: plan.free_batch,
            any_batch: plan.any_batch,
            is_fixed: false,
        }
    }

    pub fn given(self, knobs: Option<&Knobs>) -> Self {
        let lacks_knob = |it: &Knobs| {
            it.candidates
                .iter()
                .all(|knob| knob.sets != Sets::Accumulation)
        };
        Self {
            is_fixed: knobs.is_some_and(lacks_knob),
            ..self
        }
    }

    /// A script that accumulates has chosen its effective batch.
    pub fn for_script(self, own: Own) -> Self {
        let chosen = own
            .effective()
            .filter(|_| own.accumulate > Some(1) && !self.is_fixed);
        Self {
            effective: self.effective.or(chosen),
            ..self
        }
    }

    /// Whether a batch of any size may be added to the planned ones.
    pub fn takes_any_batch(&self) -> bool {
        self.any_batch && (self.effective.is_none() || self.is_free)
    }

    /// The batches to try in place of `planned`. If the user named none that would do, theirs stand.
    pub fn batches(&self, planned: &[u32]) -> Vec<u32> {
        let Some(effective) = self.effective else {
            return planned.to_vec();
        };
        let mut batches = BTreeSet::from_iter(planned.iter().copied());
        if self.any_batch {
            batches.extend(divisors(effective));
        }
        if !self.is_free && batches.iter().any(|&it| effective.is_multiple_of(it)) {
            batches.retain(|&batch| effective.is_multiple_of(batch));
        }
        batches.into_iter().collect()
    }
}

pub fn divisors(of: u32) -> Vec<u32> {
    let small = (1..=of.isqrt()).filter(|n| of.is_multiple_of(*n));
    let all: BTreeSet<u32> = small.flat_map(|n| [n, of / n]).collect();
    all.into_iter().collect()
}

/// Whether `tune` has found that not even its smallest batch fits without checkpointing, which has a switch.
pub fn needs_checkpointing(results: &Results, plan: &Plan) -> bool {
    let as_it_is = || results.cells().filter(|it| it.cell.axes.is_empty());
    let is_too_large = |it: &CellResult| {
        it.outcome.cause() == Some(Cause::GpuOom) || plan.exceeds_vram(&it.outcome)
    };
    let smallest = plan.space.batch.first().copied();
    plan.mode == Mode::Tune
        && plan.space.axes.keys().all(|name| name == CHECKPOINTING)
        && as_it_is().any(|it| Some(it.cell.batch_size) <= smallest && is_too_large(it))
        && as_it_is().all(|it| !it.outcome.succeeded() || is_too_large(it))
        && Own::of(results, plan).checkpointing == Some(false)
}

//! What the recommendation does to the training: its effective batch, the best cell that leaves that alone,
//! and what became of activation checkpointing.

use orchestrate_protocol::facts::Facts;
use serde::Serialize;

use super::choice::{Choice, eligible};
use super::gain::Verdict;
use crate::checks::Walls;
use crate::outcome::{Outcome, Speed, VramSource};
use crate::plan::Plan;
use crate::results::{CellResult, Results};
use crate::scout::{Brief, Switched, compare, same_batch};
use crate::scouting::{Scouting, cell_of, setting_of};
use crate::stats::{largest, mean};
use crate::training::{Own, checkpointing_axes, checkpointing_of};
use crate::trial::Trial;

/// Samples in one optimizer step over all ranks, now and after the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct EffectiveBatch {
    pub from: Option<u64>,
    pub to: u64,
}

impl EffectiveBatch {
    pub fn changes(&self) -> bool {
        self.from.is_some_and(|from| from != self.to)
    }
}

/// What came of turning activation checkpointing the other way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Checkpointing {
    /// Nothing fits without it.
    Needed,
    /// The best cell has it that way, which is so many times as fast as the best without the change.
    Switched {
        on: bool,
        speedup: f64,
    },
    NoFaster {
        on: bool,
    },
    /// It does not fit that way, or failed in a process of its own.
    Failed {
        on: bool,
    },
}

impl Checkpointing {
    pub(super) fn of(scouting: &Scouting, results: &Results) -> Option<Self> {
        let log = &scouting.brief.log;
        let switched = Switched::of(&scouting.brief);
        if let Some(on) = checkpointing_of(&scouting.axes) {
            return Some(switched.map_or(Self::Needed, |it| Self::Switched {
                on,
                speedup: it.ratio.log.exp(),
            }));
        }
        let on = !log.job.checkpointing?;
        let died = |it: &Trial| it.outcome.axes == checkpointing_axes(on);
        let over = |mb: Option<f64>| {
            mb.zip(scouting.brief.limit_mb())
                .is_some_and(|(mb, most)| mb > most)
        };
        if results.trials().any(died)
            || log
                .switched
                .first()
                .is_some_and(|it| over(it.reading.vram_mb))
        {
            return Some(Self::Failed { on });
        }
        (!log.switched.is_empty()).then_some(Self::NoFaster { on })
    }
}

/// The batches in an optimizer step of the cell's latest trial, if it said.
pub(super) fn accumulated(result: &CellResult) -> Option<u32> {
    result
        .trials
        .iter()
        .rev()
        .find_map(|it| it.facts.accumulate)
}

/// The batches in each optimizer step, once the user has taken up this cell.
pub(super) fn accumulation(result: &CellResult, plan: &Plan) -> u32 {
    match plan.effective_batch {
        Some(_) => plan.accumulation(result.outcome.batch_size),
        None => accumulated(result).unwrap_or(1),
    }
}

/// What so many samples of one rank's training loader come to, in a job like this cell's.
fn in_all(result: &CellResult, samples: u64) -> u64 {
    let facts = result.trials.last().map(|trial| &trial.facts);
    let ranks = facts.map_or(1, Facts::data_ranks);
    // A second loader adds its samples to each batch.
    let batch = f64::from(result.outcome.batch_size);
    let fed = facts
        .and_then(|it| it.backward_samples)
        .map_or(batch, f64::from);
    (samples as f64 * fed.max(batch) / batch).round() as u64 * u64::from(ranks)
}

fn on_one_rank(result: &CellResult, plan: &Plan) -> u64 {
    u64::from(result.outcome.batch_size) * u64::from(accumulation(result, plan))
}

/// The samples in each optimizer step over all ranks, once the user has taken up this cell.
pub(super) fn effective_batch(result: &CellResult, plan: &Plan) -> u64 {
    in_all(result, on_one_rank(result, plan))
}

pub(super) struct Training<'a> {
    pub best: &'a CellResult,
    pub results: &'a Results,
    pub plan: &'a Plan,
}

impl<'a> Training<'a> {
    /// On one rank. A job that does not say how it accumulates is taken to as its trials did.
    fn own(&self) -> Option<u32> {
        let own = Own::of(self.results, self.plan);
        let unchanged = self.plan.effective_batch.is_none();
        let as_it_ran = unchanged.then(|| accumulation(self.best, self.plan));
        Own {
            accumulate: own.accumulate.or(as_it_ran),
            ..own
        }
        .effective()
    }

    fn keeps(&self, result: &CellResult) -> bool {
        // A batch that holds the whole dataset is the same batch, whatever was asked for.
        let is_own = Own::of(self.results, self.plan).batch == Some(result.cell.batch_size);
        self.own().map(u64::from) == Some(on_one_rank(result, self.plan))
            || is_own && self.plan.effective_batch.is_none()
    }

    pub fn effective_batch(&self, verdict: Option<Verdict>) -> EffectiveBatch {
        let to = effective_batch(self.best, self.plan);
        let from = match self.keeps(self.best) {
            true => Some(to),
            false => self.own().map(|own| in_all(self.best, own.into())),
        };
        let unchanged = from.filter(|_| verdict == Some(Verdict::Keep));
        EffectiveBatch {
            from,
            to: unchanged.unwrap_or(to),
        }
    }

    /// The best measured cell that keeps the effective batch.
    pub fn measured_same_batch(&self) -> Option<&'a CellResult> {
        if self.keeps(self.best) {
            return Some(self.best);
        }
        let own = self.own()?;
        let keeps = |it: &CellResult| on_one_rank(it, self.plan) == u64::from(own);
        let cells = eligible(self.results, self.plan, keeps);
        Some(Choice::of(&cells, self.plan.tolerance)?.best)
    }

    /// The scout's, at the host's speed during the best cell's own run.
    pub fn scouted_same_batch(&self, brief: &Brief) -> Option<Outcome> {
        if self.keeps(self.best) {
            return None;
        }
        let (model, best) = (brief.model()?, &self.best.outcome);
        let switched = Switched::of(brief).filter(|_| !best.axes.is_empty());
        let winner = switched.map_or(setting_of(&self.best.cell), |it| it.winner);
        let setting = same_batch::best(brief, &model, winner)?;
        if Walls::of(self.results, self.plan).rule_out(&cell_of(setting)) {
            return None;
        }
        let mut ratio = compare(&brief.log, &model, setting, winner)?;
        if let Some(switched) = switched {
            ratio = ratio.over(switched.ratio);
        }
        let (share, turns) = (ratio.log.exp(), || brief.log.turns_of(setting));
        let ips = best.ips()? * share;
        let margin = ratio.margin.hypot(best.ips_margin().unwrap_or(0.0));
        let speed = Speed {
            reader_ratio: mean(turns().map(|it| it.reading.waiting_share())),
            tokens_per_second: best.tokens_per_second().map(|rate| rate * share),
            padding_share: mean(turns().filter_map(|it| it.padding_share)),
            ..Speed::of(ips, Some(ips * margin))
        };
        let mut outcome = Outcome::new(&cell_of(setting), Ok(speed));
        outcome.memory.total_vram_mb = best.memory.total_vram_mb;
        let peak = largest(turns().filter_map(|it| it.reading.vram_mb));
        outcome.memory.saw_vram(peak, VramSource::Trial);
        Some(outcome)
    }
}

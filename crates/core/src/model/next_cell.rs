//! Where a job cannot be scouted, each cell costs a start. The model picks the few that are worth one.

use serde::{Deserialize, Serialize};

use super::fit::{DOUBT, Model};
use super::setting::{Setting, leanest_tie, nearest};
use super::trials::Measured;
use crate::stats::largest;

/// The cells that a search may measure before it needs a large expected gain to go on. With the
/// confirmation, that makes six starts.
pub const USUAL_CELLS: usize = 5;
/// How many times larger or smaller than any measured batch the next may be.
const REACH: u32 = 8;

/// Why `tune` picked a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Motive {
    /// No cell has given a usable rate yet.
    FirstLook,
    /// Every cell so far fared alike, which may be a mistake in the command.
    Contrast,
    /// Another value of a further axis.
    OtherAxis,
    /// Only another count shows what workers do: the job reports no waits, or they may crowd each other.
    WorkersEffect,
    /// One batch shows neither the step's curve nor the memory line.
    SecondBatch,
    PredictedFaster,
    /// It is predicted to tie, with fewer workers or a smaller batch.
    PredictedTie,
    /// It is predicted to lose, but by less than the model's doubt.
    InDoubt,
}

/// One batch × workers plane of a search.
pub struct Plane<'a> {
    pub model: &'a Model,
    /// The cells that ran and could be recommended.
    pub measured: &'a [Measured],
    /// Those that may still run.
    pub open: &'a [Setting],
    /// The smallest batch that was too large.
    pub too_large: Option<u32>,
    pub limit_mb: Option<f64>,
    pub tolerance: f64,
    /// How many starts the plane has had, and may have as a matter of course.
    pub starts: usize,
    pub usual_starts: usize,
}

impl Plane<'_> {
    pub fn next(&self) -> Option<(Setting, Motive)> {
        let rates: Vec<(Setting, f64)> = self
            .measured
            .iter()
            .map(|cell| (cell.setting, cell.rate))
            .collect();
        let (fastest, best) = (
            leanest_tie(&rates, 0.0)?,
            leanest_tie(&rates, self.tolerance)?,
        );
        // Against the best prediction for a measured cell and not its rate, so that luck and bias cancel.
        let to_beat = largest(rates.iter().map(|&(setting, _)| self.model.rate(setting)))?;
        let mut hopes = self.model.rates(self.within_reach());
        hopes.iter_mut().for_each(|hope| hope.1 /= to_beat);
        let gaining = |hopes: &[(Setting, f64)], least: f64| {
            let gains = hopes.iter().any(|&(_, hope)| hope > 1.0 + least);
            if !gains {
                return None;
            }
            leanest_tie(hopes, self.tolerance / 2.0)
        };
        if self.starts >= self.usual_starts + 2 * USUAL_CELLS {
            return None;
        }
        if self.starts >= self.usual_starts {
            return Some((gaining(&hopes, DOUBT)?, Motive::PredictedFaster));
        }
        let ties =
            |&&(setting, hope): &&(Setting, f64)| setting < best && hope >= 1.0 - self.tolerance;
        let tie = hopes.iter().filter(ties).map(|&(setting, _)| setting).min();
        let at_best =
            |&(setting, _): &(Setting, f64)| (setting, self.model.rate_at_best(setting) / to_beat);
        let at_best: Vec<(Setting, f64)> = hopes.iter().map(at_best).collect();
        let in_doubt = |least: f64| gaining(&at_best, least);
        let second_batch = self.second_batch(fastest);
        // The last two starts go to the leanest tie first.
        let has_starts_to_spare = self.starts + 2 < self.usual_starts;
        let for_memory_line = if self.needs_memory_line() {
            second_batch
        } else {
            None
        };
        let long_shot = if has_starts_to_spare {
            in_doubt(1.5 * DOUBT)
        } else {
            None
        };
        let choices = [
            (self.other_workers(fastest), Motive::WorkersEffect),
            (gaining(&hopes, self.tolerance), Motive::PredictedFaster),
            (self.half_the_workers(fastest), Motive::WorkersEffect),
            (for_memory_line, Motive::SecondBatch),
            (long_shot, Motive::InDoubt),
            (tie, Motive::PredictedTie),
            (second_batch, Motive::SecondBatch),
            (in_doubt(self.tolerance), Motive::InDoubt),
        ];
        choices
            .into_iter()
            .find_map(|(setting, motive)| Some((setting?, motive)))
    }

    /// The open cells that should fit, and that are not too far from what has been measured. Below a batch
    /// that was too large, and with no memory line to go by, that is halfway.
    fn within_reach(&self) -> Vec<Setting> {
        let batches = || self.measured.iter().map(|cell| cell.setting.batch);
        let (bottom, top) = (batches().min().unwrap_or(0), batches().max().unwrap_or(0));
        let target = match self.too_large {
            Some(wall) => (u64::from(top) * u64::from(wall)).isqrt() as u32,
            None => top.saturating_mul(REACH),
        };
        let mut open = self.open.to_vec();
        open.retain(|setting| self.model.fits(setting.batch, self.limit_mb));
        let above = open.iter().map(|at| at.batch).filter(|&batch| batch > top);
        let reach = nearest(above, target).unwrap_or(top);
        open.retain(|setting| (bottom / REACH..=reach).contains(&setting.batch));
        open
    }

    fn other_workers(&self, fastest: Setting) -> Option<Setting> {
        let is_blind = |cell: &Measured| {
            cell.waiting_share.is_none() && cell.setting.workers == fastest.workers
        };
        let row = self.open.iter().filter(|at| at.batch == fastest.batch);
        // One worker shows what each can do, if they matter at all.
        let furthest =
            row.max_by_key(|at| (at.workers > 0, at.workers.abs_diff(fastest.workers)))?;
        self.measured.iter().all(is_blind).then_some(*furthest)
    }

    /// Workers that crowd each other may deliver more if they are fewer.
    fn half_the_workers(&self, fastest: Setting) -> Option<Setting> {
        let row = self
            .open
            .iter()
            .filter(|at| at.batch == fastest.batch && (1..fastest.workers).contains(&at.workers));
        let half = row.min_by_key(|at| at.workers.abs_diff(fastest.workers / 2))?;
        self.model
            .has_starved_only_at(fastest.workers)
            .then_some(*half)
    }

    /// Whether memory is known at one batch only, and by proportion some larger one does not fit.
    fn needs_memory_line(&self) -> bool {
        let is_barred = |at: &Setting| !self.model.fits(at.batch, self.limit_mb);
        self.model.memory.lacks_slope() && self.open.iter().any(is_barred)
    }

    /// Half the batch, while only one has been measured.
    fn second_batch(&self, fastest: Setting) -> Option<Setting> {
        if self.model.step.span() != (fastest.batch, fastest.batch) {
            return None;
        }
        let below = self
            .open
            .iter()
            .map(|at| at.batch)
            .filter(|&batch| batch < fastest.batch);
        let batch = nearest(below, (fastest.batch / 2).max(1))?;
        let row = self.open.iter().copied().filter(|at| at.batch == batch);
        leanest_tie(&self.model.rates(row), self.tolerance / 2.0)
    }
}

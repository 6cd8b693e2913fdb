//! Where a job cannot be scouted, each cell costs a start. The next one goes to the cell that is expected
//! to improve the answer most, over all the jobs that are still plausible.

use serde::{Deserialize, Serialize};

use super::fit::{DOUBT, Model};
use super::plausible::Known;
use super::setting::{Setting, nearest, octaves};
use crate::stats::{largest, mean};

/// The cells that a search may measure before it needs a large expected gain to go on. With the
/// confirmation, that makes six starts.
pub const USUAL_CELLS: usize = 5;
/// How many times smaller than any measured batch the next may be, or larger with no memory figure to go by.
const REACH: u32 = 8;

/// A start and a few seconds of steps.
const TRIAL_SECONDS: f64 = 15.0;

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
    /// One batch shows neither the step's curve nor the memory line.
    SecondBatch,
    PredictedFaster,
    /// It is predicted to tie, with fewer workers or a smaller batch.
    PredictedTie,
    /// It is predicted to lose, but may well win.
    InDoubt,
}

/// One batch × workers plane of a search.
pub struct Plane<'a> {
    /// The single best fit, for its memory line.
    pub model: &'a Model,
    /// Its cells are those that ran and could be recommended.
    pub known: Known<'a>,
    /// The cells that may still run.
    pub open: &'a [Setting],
    /// The smallest batch that was too large.
    pub too_large: Option<u32>,
    pub limit_mb: Option<f64>,
    pub tolerance: f64,
    /// How many starts the plane has had, and may have as a matter of course.
    pub starts: usize,
    pub usual_starts: usize,
}

/// What recommending each setting would lose, in each plausible job. The measured cells come first.
struct Outlook {
    settings: Vec<Setting>,
    log_rates: Vec<Vec<f64>>,
    losses: Vec<Vec<f64>>,
}

impl Outlook {
    fn loss(&self, index: usize) -> f64 {
        mean(self.losses.iter().map(|job| job[index])).unwrap_or(0.0)
    }

    /// Of these settings, the one that is expected to lose least.
    fn safest(&self, indices: impl Iterator<Item = usize>) -> Option<usize> {
        indices.min_by(|&a, &b| self.loss(a).total_cmp(&self.loss(b)))
    }

    /// How much less is expected to be lost if this setting can be chosen too.
    fn improvement(&self, index: usize, over: usize) -> f64 {
        let gains = self
            .losses
            .iter()
            .map(|job| (job[over] - job[index]).max(0.0));
        mean(gains).unwrap_or(0.0)
    }

    /// What a trial takes, in usual trials. It is at least three rounds of its workers.
    fn cost(&self, index: usize) -> f64 {
        let Setting { batch, workers } = self.settings[index];
        let log_rate = mean(self.log_rates.iter().map(|job| job[index])).unwrap_or(0.0);
        1.0 + 3.0 * f64::from(workers.max(1)) * f64::from(batch) / log_rate.exp() / TRIAL_SECONDS
    }

    fn log_ratio(&self, index: usize, over: usize) -> f64 {
        mean(self.log_rates.iter().map(|job| job[index] - job[over])).unwrap_or(0.0)
    }
}

/// The leanest tie loses nothing. Another tie loses up to the tolerance, by how much more it needs, and
/// the rest lose that and their shortfall.
fn losses(settings: &[Setting], log_rates: &[f64], tolerance: f64) -> Vec<f64> {
    let top = largest(log_rates.iter().copied()).unwrap_or(0.0);
    let ties = |rate: f64| rate >= top + (1.0 - tolerance).ln();
    let rated = || settings.iter().copied().zip(log_rates.iter().copied());
    let tied = rated().filter(|&(_, rate)| ties(rate));
    let leanest = tied.map(|(at, _)| at).min().unwrap_or(settings[0]);
    let loss = |(at, rate): (Setting, f64)| {
        if !ties(rate) {
            return tolerance + top - rate;
        }
        let surplus =
            octaves(at.workers + 1, leanest.workers + 1) + octaves(at.batch, leanest.batch) / 4.0;
        tolerance * surplus / (1.0 + surplus)
    };
    rated().map(loss).collect()
}

impl Plane<'_> {
    pub fn next(&self) -> Option<(Setting, Motive)> {
        if self.starts >= self.usual_starts + 2 * USUAL_CELLS {
            return None;
        }
        let (outlook, measured) = (self.outlook(), self.known.measured.len());
        let best = outlook.safest(0..measured)?;
        let is_new_batch = |at: &Setting| at.batch != outlook.settings[best].batch;
        let needs_second_batch = !outlook.settings[..measured].iter().any(is_new_batch)
            && outlook.settings.iter().any(is_new_batch);
        let (index, improvement) = (measured..outlook.settings.len())
            .filter(|&index| !needs_second_batch || is_new_batch(&outlook.settings[index]))
            .map(|index| {
                (
                    index,
                    outlook.improvement(index, best) / outlook.cost(index),
                )
            })
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (setting, gain) = (outlook.settings[index], outlook.log_ratio(index, best));
        if needs_second_batch {
            return Some((setting, Motive::SecondBatch));
        }
        let is_worth_it = match self.starts < self.usual_starts {
            true => improvement > self.tolerance / 100.0,
            false => gain > DOUBT,
        };
        let motive = if gain > self.tolerance {
            Motive::PredictedFaster
        } else if gain > -self.tolerance && setting < outlook.settings[best] {
            Motive::PredictedTie
        } else {
            Motive::InDoubt
        };
        is_worth_it.then_some((setting, motive))
    }

    /// The cell to confirm. That is `ahead`, which leads by the rates alone, unless another is expected to lose
    /// clearly less. One that has not run may hold a surprise, which counts against it.
    pub fn favourite(&self, ahead: Setting) -> Option<Setting> {
        let outlook = self.outlook();
        let handicap = |index: usize| match outlook.settings[index] {
            setting if setting == ahead => 0.0,
            _ if index < self.known.measured.len() => self.tolerance / 8.0,
            _ => self.tolerance,
        };
        let loss = |&index: &usize| outlook.loss(index) + handicap(index);
        let index = (0..outlook.settings.len()).min_by(|a, b| loss(a).total_cmp(&loss(b)))?;
        Some(outlook.settings[index])
    }

    fn outlook(&self) -> Outlook {
        let measured = self.known.measured.iter().map(|cell| cell.setting);
        let settings: Vec<Setting> = measured.chain(self.within_reach()).collect();
        let log_rates = self.known.log_rates(&settings);
        let losses = log_rates
            .iter()
            .map(|job| losses(&settings, job, self.tolerance))
            .collect();
        Outlook {
            settings,
            log_rates,
            losses,
        }
    }

    /// The open cells that should fit, and that are not too far from what has been measured. Below a batch
    /// that was too large, and with no memory line to go by, that is halfway.
    fn within_reach(&self) -> Vec<Setting> {
        let batches = || self.known.measured.iter().map(|cell| cell.setting.batch);
        let (bottom, top) = (batches().min().unwrap_or(0), batches().max().unwrap_or(0));
        let target = match self.too_large {
            Some(wall) => (u64::from(top) * u64::from(wall)).isqrt() as u32,
            None if self.model.memory.is_measured() => u32::MAX,
            None => top.saturating_mul(REACH),
        };
        let mut open = self.open.to_vec();
        open.retain(|setting| self.model.fits(setting.batch, self.limit_mb));
        let above = open.iter().map(|at| at.batch).filter(|&batch| batch > top);
        let reach = nearest(above, target).unwrap_or(top);
        open.retain(|setting| (bottom / REACH..=reach).contains(&setting.batch));
        open
    }
}

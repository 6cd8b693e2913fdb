//! What the recommendation gains over the user's present setting, and whether that is reason to switch.

use serde::Serialize;

use crate::cell::Cell;
use crate::checks::{Walls, restart_seconds};
use crate::plan::Plan;
use crate::results::{CellResult, Results};
use crate::scout::{Brief, Ratio};
use crate::scouting::setting_of;
use crate::training::{CHECKPOINTING, Own};

/// A comparison whose interval reaches no further than this beyond the tolerance is sharp enough to say
/// that nothing is to be gained.
const SHARP: f64 = 0.05;
/// A few seconds miss what a long run meets, such as logging and stalls, and the best of many cells has had
/// some luck. So this share of a gain's logarithm is in doubt, however well the measurements agree.
const UNLIKE_LONG_RUN: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The best cell is shown to beat the current setting, or that one is unsafe or unknown.
    Switch,
    /// Nothing beats the current setting by more than the tolerance.
    Keep,
    /// The noise was too large to tell.
    Inconclusive,
}

/// Why the user's setting is not to be kept, however fast it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    RepeatsData,
    FailedCheck,
    Failed,
    Memory,
    EffectiveBatch,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gain {
    pub baseline: Option<Cell>,
    #[serde(skip)]
    pub objection: Option<Objection>,
    pub baseline_ips: Option<f64>,
    /// The best rate over the baseline's, and the ends of its 95% interval.
    pub speedup: Option<f64>,
    pub speedup_low: Option<f64>,
    pub speedup_high: Option<f64>,
    pub epoch_seconds: Option<f64>,
    pub baseline_epoch_seconds: Option<f64>,
    pub epoch_cost: Option<f64>,
    pub baseline_epoch_cost: Option<f64>,
    pub cost_per_million_samples: Option<f64>,
}

/// `--baseline`, or else the values that the script asked for. Further axes take their first value.
pub fn baseline_cell(results: &Results, plan: &Plan) -> Option<Cell> {
    let own = || {
        if plan.space.size() == 1 {
            return None;
        }
        let facts = results.facts()?;
        Some(Cell::new(facts.own_batch_size?, facts.own_num_workers?))
    };
    let cell = plan.baseline.clone().or_else(own)?;
    let mut axes = plan.space.planes().into_iter().next()?;
    axes.remove(CHECKPOINTING);
    Some(Cell { axes, ..cell })
}

/// Two cells that ran at different times. Each interval holds the host's wander, so both count in full.
fn unpaired(one: &CellResult, other: &CellResult) -> Option<Ratio> {
    let margin = |it: &CellResult| it.outcome.ips_margin().unwrap_or(0.0);
    let log = (one.rate()? / other.rate()?).ln();
    Some(Ratio::within(log, margin(one).hypot(margin(other))))
}

pub fn in_long_run(ratio: Ratio) -> Ratio {
    Ratio {
        margin: ratio.margin.hypot(UNLIKE_LONG_RUN * ratio.log),
        ..ratio
    }
}

/// The best cell beside the user's setting.
pub(super) struct Comparison<'a> {
    pub best: &'a CellResult,
    /// The cells that could be recommended.
    pub eligible: &'a [&'a CellResult],
    pub scout: Option<&'a Brief>,
    pub results: &'a Results,
    pub plan: &'a Plan,
}

impl Comparison<'_> {
    fn by_scout(&self) -> Option<Ratio> {
        let (scout, best) = (self.scout?, self.best);
        scout
            .gain_of(&best.cell)
            .or_else(|| scout.clear_gain(&best.outcome))
    }

    fn ratio(&self, baseline: &Cell) -> Option<Ratio> {
        if self.best.cell == *baseline {
            return Some(Ratio::SAME);
        }
        let apart = || unpaired(self.best, self.results.get(baseline)?);
        self.by_scout().or_else(apart).map(in_long_run)
    }

    /// Where the baseline is the best cell: the fastest other one over it.
    fn rival(&self) -> Option<Ratio> {
        let mut ratios: Vec<Ratio> = match self.scout {
            Some(brief) => brief.rivals(setting_of(&self.best.cell)),
            None => {
                let others = self.eligible.iter().filter(|it| it.cell != self.best.cell);
                others.filter_map(|it| unpaired(it, self.best)).collect()
            }
        };
        ratios.sort_by(|a, b| a.log.total_cmp(&b.log));
        ratios.pop()
    }

    fn objection(&self, baseline: &Cell) -> Option<Objection> {
        let own = Own::of(self.results, self.plan).effective();
        let asked = self.plan.effective_batch;
        let is_too_large = || {
            let is_unsafe = |brief: &Brief| !brief.is_safe_as_known(setting_of(baseline));
            self.results.ruled_out_by(baseline).is_some() || self.scout.is_some_and(is_unsafe)
        };
        Some(match self.results.get(baseline) {
            _ if baseline.num_workers > 1 && self.results.workers_repeat() => {
                Objection::RepeatsData
            }
            _ if Walls::of(self.results, self.plan).rule_out(baseline) => Objection::FailedCheck,
            Some(it) if !it.outcome.succeeded() => Objection::Failed,
            Some(it) if it.cell != self.best.cell && it.outcome.printed_oom.is_some() => {
                Objection::Memory
            }
            Some(it) if !self.plan.within_limits(&it.outcome) => Objection::Memory,
            None if is_too_large() => Objection::Memory,
            _ if own.zip(asked).is_some_and(|(own, asked)| own != asked) => {
                Objection::EffectiveBatch
            }
            _ => return None,
        })
    }

    pub fn verdict(&self) -> Verdict {
        let baseline = baseline_cell(self.results, self.plan);
        let Some(baseline) = baseline.filter(|cell| self.objection(cell).is_none()) else {
            return Verdict::Switch;
        };
        let tolerance = self.plan.tolerance;
        let is_sharp = |ratio: Ratio| ratio.high().exp() <= 1.0 + tolerance + SHARP;
        let gains = |ratio: Ratio| ratio.log.exp() > 1.0 + tolerance;
        match self.ratio(&baseline) {
            _ if self.best.cell == baseline && self.rival().is_none_or(is_sharp) => Verdict::Keep,
            _ if self.best.cell == baseline => Verdict::Inconclusive,
            Some(ratio) if gains(ratio) && ratio.log > ratio.margin => Verdict::Switch,
            Some(ratio) if !gains(ratio) && is_sharp(ratio) => Verdict::Keep,
            _ => Verdict::Inconclusive,
        }
    }

    pub fn gain(&self) -> Option<Gain> {
        let (results, plan) = (self.results, self.plan);
        let ips = self.best.reported(0.0).ips()?;
        // What slowed a soak would slow the baseline too, for all that is known.
        let long_run = ips / self.best.outcome.ips()?;
        let baseline = baseline_cell(results, plan);
        // Its rate may count samples twice.
        let repeats = |cell: &&Cell| cell.num_workers > 1 && results.workers_repeat();
        let compared = baseline.as_ref().filter(|cell| !repeats(cell));
        let ratio = compared.and_then(|cell| self.ratio(cell));
        let speedup = ratio.map(|ratio| ratio.log.exp());
        // From paired turns, this is the baseline's rate at the host's speed during the confirmation.
        // For text, it is the rate on the same texts.
        let is_relative = self.by_scout().is_some() || self.best.outcome.sample_tokens().is_some();
        let baseline_ips = match (is_relative, speedup) {
            (true, Some(speedup)) => Some(ips / speedup),
            _ => compared.and_then(|cell| Some(long_run * results.get(cell)?.outcome.ips()?)),
        };
        let epoch = |ips: Option<f64>, restart: Option<f64>| {
            Some(results.facts()?.dataset_size? as f64 / ips? + restart?)
        };
        let restart = restart_seconds(self.best);
        // The baseline is not checked, so its workers are taken to start as the best cell's do.
        let baseline_restart = baseline.as_ref().and_then(|cell| match cell.num_workers {
            0 => Some(0.0),
            _ => results
                .get(cell)
                .and_then(restart_seconds)
                .or(restart.filter(|_| self.best.outcome.num_workers > 0)),
        });
        let epoch_seconds = epoch(Some(ips), restart);
        let baseline_epoch_seconds = epoch(baseline_ips, baseline_restart);
        let cost = |seconds: Option<f64>| Some(seconds? / 3600.0 * plan.price_per_hour?);
        let gain = Gain {
            objection: baseline.as_ref().and_then(|cell| self.objection(cell)),
            baseline,
            baseline_ips,
            speedup: baseline_ips.map(|slow| ips / slow),
            speedup_low: ratio.map(|ratio| (ratio.log - ratio.margin).exp()),
            speedup_high: ratio.map(|ratio| ratio.high().exp()),
            epoch_seconds,
            baseline_epoch_seconds,
            epoch_cost: cost(epoch_seconds),
            baseline_epoch_cost: cost(baseline_epoch_seconds),
            cost_per_million_samples: cost(Some(1e6 / ips)),
        };
        (gain.baseline.is_some() || gain.epoch_seconds.is_some() || plan.price_per_hour.is_some())
            .then_some(gain)
    }
}

//! Compares two settings by turns that ran next to each other, so that the host's wandering cancels.

use super::log::{Log, Turn};
use crate::model::{DOUBT, Model, Setting};
use crate::stats::{mean, scatter, t95};

/// One setting's rate over another's, as a logarithm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub log: f64,
    pub error: f64,
    /// Half the 95% interval.
    pub margin: f64,
}

impl Ratio {
    pub const SAME: Self = Self {
        log: 0.0,
        error: 0.0,
        margin: 0.0,
    };

    /// For one whose interval is known, and not the turns behind it.
    pub fn within(log: f64, margin: f64) -> Self {
        Self {
            log,
            error: margin / 2.0,
            margin,
        }
    }

    pub fn high(&self) -> f64 {
        self.log + self.margin
    }

    /// The product of two ratios that were measured apart.
    pub fn times(self, other: Self) -> Self {
        Self {
            log: self.log + other.log,
            error: self.error.hypot(other.error),
            margin: self.margin.hypot(other.margin),
        }
    }

    pub fn over(self, other: Self) -> Self {
        self.times(Self {
            log: -other.log,
            ..other
        })
    }

    /// Two independent estimates as one, each weighed by its precision.
    fn with(self, other: Self) -> Self {
        let (own, others) = (self.margin.powi(2), other.margin.powi(2));
        let weight = others / (own + others).max(f64::MIN_POSITIVE);
        let blend = |own: f64, others: f64| (weight * own).hypot((1.0 - weight) * others);
        Self {
            log: weight * self.log + (1.0 - weight) * other.log,
            error: blend(self.error, other.error),
            margin: blend(self.margin, other.margin),
        }
    }
}

/// The rate of `setting` over that of `other`, over whole epochs. `None` unless both took turns.
pub fn compare(log: &Log, model: &Model, setting: Setting, other: Setting) -> Option<Ratio> {
    let placed = |wanted: Setting| -> Vec<(usize, &Turn)> {
        let turns = log.real_turns().enumerate();
        turns
            .filter(|(_, turn)| turn.order.setting == wanted)
            .collect()
    };
    let (ours, theirs) = (placed(setting), placed(other));
    if setting == other {
        return ours.first().map(|_| Ratio::SAME);
    }
    let ratio = paired(ours, theirs)?;
    Some(Ratio {
        log: ratio.log + (model.epoch_share(setting) / model.epoch_share(other)).ln(),
        ..ratio
    })
}

/// The rate of `ours` over that of `theirs`. Each turn comes with its place among all.
pub(crate) fn paired(ours: Vec<(usize, &Turn)>, theirs: Vec<(usize, &Turn)>) -> Option<Ratio> {
    let swapped = ours.len() > theirs.len();
    let (fewer, mut spare) = if swapped {
        (theirs, ours)
    } else {
        (ours, theirs)
    };
    let (mut gaps, mut within) = (Vec::new(), Vec::new());
    // The latest first, since early turns were taken before the other setting came into play.
    for (place, turn) in fewer.into_iter().rev() {
        let nearest = (0..spare.len()).min_by_key(|&index| spare[index].0.abs_diff(place))?;
        let partner = spare.remove(nearest).1;
        let gap = (turn.reading.rate() / partner.reading.rate()).ln();
        gaps.push(if swapped { -gap } else { gap });
        within.push(turn.error.unwrap_or(DOUBT).powi(2) + partner.error.unwrap_or(DOUBT).powi(2));
    }
    // The noise within turns cannot see what changes between them, and two or three pairs may agree by luck.
    // So the larger counts, and the former vouches for two more degrees of freedom.
    let pairs = gaps.len();
    let variance = mean(within)?.max(scatter(&gaps) / (pairs.max(2) - 1) as f64);
    let error = (variance / pairs as f64).sqrt();
    Some(Ratio {
        log: mean(gaps)?,
        error,
        margin: t95(pairs + 1) * error,
    })
}

/// The same ratio by the model, corrected by any turns.
pub fn belief(log: &Log, model: &Model, setting: Setting, other: Setting) -> Ratio {
    let predicted = Ratio::within(
        (model.rate(setting) / model.rate(other)).ln(),
        2.0 * model.doubt(setting.batch),
    );
    compare(log, model, setting, other).map_or(predicted, |measured| measured.with(predicted))
}

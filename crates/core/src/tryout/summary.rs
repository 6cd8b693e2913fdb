//! The speed-ups, as a report gives them.

use orchestrate_protocol::speedups::{Difference, Maths, Offer, SpeedupEdit};
use serde::Serialize;

use super::director::{Findings, Tried};
use super::numerics::Numerics;
use crate::cell::Cell;
use crate::failure::Failure;
use crate::scout::Ratio;

/// A gain, and the ends of its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub speedup: f64,
    pub low: f64,
    pub high: f64,
}

impl From<Ratio> for Interval {
    fn from(ratio: Ratio) -> Self {
        Self {
            speedup: ratio.log.exp(),
            low: (ratio.log - ratio.margin).exp(),
            high: ratio.high().exp(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WhyNot {
    Failed,
    Differs,
    NotChecked,
    NoGain,
    /// It gains by itself, but adds nothing to the recommended ones.
    AddsNothing,
    /// It made the step faster, but not in the set's fresh turns, or not in a start of its own.
    NotConfirmed,
}

/// How far the speed-ups got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Recommended,
    NoneGains,
    NotConfirmed,
    /// The run was interrupted.
    Unfinished,
    /// The script ends before a pair of turns does.
    EndsEarly,
    SeveralDevices,
    /// The job made no offers, as it reports its own steps or died.
    OutOfReach,
}

#[derive(Clone, Debug, Serialize)]
pub struct Speedup {
    pub name: String,
    /// What it gains on top of those of `on_top_of`. Null if it failed.
    pub speedup: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub numerics: Numerics,
    pub recommended: bool,
    pub why_not: Option<WhyNot>,
    pub on_top_of: Vec<String>,
    pub alone: Option<f64>,
    pub difference: Option<Difference>,
    /// What compiling costs, and how long the job must train without it for that to pay.
    pub setup_seconds: Option<f64>,
    pub pays_after_seconds: Option<f64>,
    pub edits: Vec<SpeedupEdit>,
    #[serde(skip)]
    pub changes_batches: bool,
    #[serde(skip)]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Speedups {
    /// The recommended ones first, in the order in which they add up.
    #[serde(skip)]
    pub list: Vec<Speedup>,
    pub ending: Ending,
    pub already_on: Vec<String>,
    /// The setting of the tryout.
    pub tried_at: Option<Cell>,
    /// Of the chosen set, in the tryout's turns.
    pub together: Option<Interval>,
    /// The best setting with them over the best without, each in a process of its own.
    pub end_to_end: Option<Interval>,
    pub best_without: Cell,
    pub ips_without: Option<f64>,
    /// Whether the report's `same_batch` has them on. `None` unless some are recommended.
    pub in_same_batch: Option<bool>,
}

impl Speedup {
    /// `None` for one that has not had its turns.
    pub fn of(offer: &Offer, findings: &Findings, recommended: bool) -> Option<Self> {
        let is_about =
            |it: &&Tried| !it.question.is_last && it.question.added == [offer.name.as_str()];
        let answers: Vec<&Tried> = findings.tried.iter().filter(is_about).collect();
        let (first, last) = (*answers.first()?, *answers.last()?);
        let shown = if recommended { last } else { first };
        let gain = shown.ratio.map(Interval::from);
        let why_not = match last.numerics {
            _ if recommended => None,
            Numerics::Differs => Some(WhyNot::Differs),
            _ if last.has_failed => Some(WhyNot::Failed),
            _ if !first.gains && !last.gains => Some(WhyNot::NoGain),
            Numerics::NotChecked => Some(WhyNot::NotChecked),
            _ if !last.gains => Some(WhyNot::AddsNothing),
            _ => Some(WhyNot::NotConfirmed),
        };
        let setup_seconds = first
            .compared
            .filter(|_| offer.pays_per_shape)
            .map(|it| it.first_seconds);
        let saved = gain.map(|it| 1.0 - 1.0 / it.speedup).filter(|_| last.gains);
        Some(Self {
            name: offer.name.clone(),
            speedup: gain.map(|it| it.speedup),
            low: gain.map(|it| it.low),
            high: gain.map(|it| it.high),
            // Among others, it shows their rounding too.
            numerics: if last.numerics.holds() {
                first.numerics
            } else {
                last.numerics
            },
            recommended,
            why_not,
            on_top_of: shown.question.base.clone(),
            alone: first
                .ratio
                .filter(|_| first.question.base.is_empty())
                .map(|it| it.log.exp()),
            difference: last.compared.map(|it| it.switched),
            setup_seconds,
            pays_after_seconds: setup_seconds.zip(saved).map(|(cost, saved)| cost / saved),
            edits: offer.edits.clone(),
            changes_batches: offer.maths == Maths::Regroups,
            failure: None,
        })
    }
}

//! Says whether a step with speed-ups computes what a plain step does.
//!
//! No fixed bound can. In a deep network with random weights, any rounding at all gives other gradients, and
//! it trains well all the same. So a step is held against what plain steps of the same job differ by.

use std::ops::Range;

use orchestrate_protocol::speedups::{Compared, Difference};
use serde::Serialize;
use strum::Display;

/// Sums of float32 in another order differ by less.
const FLOAT32_NOISE: f64 = 1e-5;
/// A few roundings to bf16, each of up to 0.4%, add up to less in any job.
const BF16_NOISE: f64 = 0.02;
/// A nudge rounds only the weights, where bf16 also rounds what goes in and out.
const SLACK: f64 = 4.0;
/// Two draws of the same noise, in many values, are about equally large.
const SLACK_OF_SEEDS: f64 = 1.5;
/// Outputs that move by more of their size are other outputs, however touchy the job is.
const UNLIKE_OUTPUTS: f64 = 0.5;
/// Gradients that move by less point the same way. If they and the loss both move by more, it is another step.
const UNLIKE_STEP: f64 = 0.1;

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Numerics {
    Same,
    Close,
    NotChecked,
    Differs,
}

impl Numerics {
    pub fn of(compared: &Compared) -> Self {
        let Difference {
            outputs, gradients, ..
        } = compared.switched;
        if outputs.or(gradients).is_none() {
            return Self::NotChecked;
        }
        let most_loss = if gradients > Some(UNLIKE_STEP) {
            UNLIKE_STEP
        } else {
            f64::INFINITY
        };
        let parts = [
            // The loss is one value, so its noise is less steady than that of many.
            Self::of_part(compared, |it| it.loss, SLACK, BF16_NOISE..most_loss),
            Self::of_part(
                compared,
                |it| it.outputs,
                SLACK_OF_SEEDS,
                BF16_NOISE..UNLIKE_OUTPUTS,
            ),
            Self::of_part(
                compared,
                |it| it.gradients,
                SLACK_OF_SEEDS,
                UNLIKE_STEP..f64::INFINITY,
            ),
        ];
        if parts.contains(&Self::NotChecked) {
            return Self::NotChecked;
        }
        parts.into_iter().fold(Self::Same, Self::max)
    }

    fn of_part(
        compared: &Compared,
        part: fn(&Difference) -> Option<f64>,
        seeds: f64,
        bounds: Range<f64>,
    ) -> Self {
        let of = |difference| part(difference).unwrap_or(0.0);
        let (switched, repeated) = (of(&compared.switched), of(&compared.repeated));
        let rounded = (SLACK * of(&compared.nudged)).clamp(bounds.start, bounds.end);
        if repeated > BF16_NOISE {
            Self::NotChecked
        } else if switched <= FLOAT32_NOISE.max(SLACK * repeated) {
            Self::Same
        } else if switched <= rounded.max(seeds * of(&compared.reseeded)) {
            Self::Close
        } else {
            Self::Differs
        }
    }

    pub fn holds(self) -> bool {
        self <= Self::Close
    }
}

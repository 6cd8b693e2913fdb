//! What a soak showed, and no more than that.

use orchestrate_protocol::status::Cause;

use crate::plan::Plan;
use crate::pool::{latest_soak, measured_seconds};
use crate::results::CellResult;
use crate::trial::{NEARLY_ALL, SoakLength, Trial};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Soak {
    Passed { seconds: f64 },
    EndedEarly { seconds: f64, asked: f64 },
    Failed(Cause),
    OverLimit,
}

/// The first release stored no length. What it had to end had lasted.
fn length(soak: &Trial, plan: &Plan) -> SoakLength {
    soak.soak.unwrap_or_else(|| {
        let asked = plan.soak_seconds.unwrap_or(0.0);
        let seconds = match soak.exit_code {
            Some(_) => measured_seconds(&soak.outcome).unwrap_or(soak.wall_seconds),
            None => asked,
        };
        SoakLength { asked, seconds }
    })
}

impl Soak {
    /// `None` if the cell has had none.
    pub fn of(result: &CellResult, plan: &Plan) -> Option<Self> {
        let soak = latest_soak(&result.trials)?;
        let length @ SoakLength { asked, seconds } = length(soak, plan);
        Some(match soak.outcome.cause() {
            Some(cause) => Self::Failed(cause),
            None if !plan.within_limits(&soak.outcome) => Self::OverLimit,
            None if length.ended_early() => Self::EndedEarly { seconds, asked },
            None => Self::Passed { seconds },
        })
    }
}

/// Whether the cell has had a soak, and a longer one would show no more than the plan asks for.
pub fn is_done(result: &CellResult, plan: &Plan) -> bool {
    match Soak::of(result, plan) {
        Some(Soak::Passed { seconds }) => seconds >= NEARLY_ALL * plan.soak_seconds.unwrap_or(0.0),
        other => other.is_some(),
    }
}

/// Whether a soak trained on as many samples as the dataset has, and so met its largest.
pub fn saw_all_data(trials: &[Trial]) -> bool {
    let share = |soak: &Trial| {
        let samples = soak.outcome.ips()? * measured_seconds(&soak.outcome)?;
        Some(samples / soak.facts.dataset_size? as f64)
    };
    latest_soak(trials)
        .and_then(share)
        .is_some_and(|it| it >= 1.0)
}

//! About how much longer a run will take, going by its plan and its trials so far.

use crate::measure::Effort;
use crate::plan::Plan;
use crate::results::Results;
use crate::schedule::trials_left;
use crate::scouting::{Scouting, Stage};
use crate::stats::mean;
use crate::trial::{Purpose, Trial};

/// What a start of its own trains for: a warm-up, the measuring, and the checks.
const PROOF_SECONDS: f64 = 2.0 + Effort::CONFIRM.max_seconds + 4.0;

/// About what its turns and its compiling take.
const TRYOUT_SECONDS: f64 = 60.0;

/// Made as a trial begins. All times are seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// How long the job takes to its first step, if that has been seen.
    pub start: Option<f64>,
    /// How long this trial goes on after that, and each later one.
    pub work: f64,
    pub later_work: f64,
    pub later_trials: usize,
    /// For a soak that is still to come.
    pub soak: f64,
}

/// How far the trial at work has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub elapsed: f64,
    pub first_step_at: Option<f64>,
}

fn start_of(trial: &Trial) -> f64 {
    trial.startup_seconds.unwrap_or(0.0)
}

impl Forecast {
    /// For `at_once` trials side by side. `None` while there is nothing to go by.
    pub fn of(results: &Results, plan: &Plan, purpose: Purpose, at_once: usize) -> Option<Self> {
        let usual = || results.trials().filter(|it| it.purpose != Purpose::Soak);
        let own_starts = usual().filter(|it| it.purpose != Purpose::Scout);
        let seen = mean(own_starts.map(|it| it.wall_seconds - start_of(it)));
        let soak = plan.soak_seconds.unwrap_or(0.0);
        let Scouting { brief, stage, .. } = Scouting::of(results, plan);
        let (work, later_work) = match stage {
            _ if purpose == Purpose::Soak => (soak, 0.0),
            _ if purpose == Purpose::Tryout => (TRYOUT_SECONDS, PROOF_SECONDS),
            Stage::Scout => (brief.seconds_left().max(0.0), PROOF_SECONDS),
            Stage::Winner(_) => (PROOF_SECONDS, PROOF_SECONDS),
            Stage::PerCell(_) => (seen?, seen?),
        };
        let rounds = trials_left(results, plan).div_ceil(at_once.max(1));
        let has_soak_ahead = plan.soak_seconds.is_some() && purpose != Purpose::Soak;
        let start = mean(usual().map(start_of));
        Some(Self {
            start,
            work,
            later_work,
            later_trials: rounds.saturating_sub(1),
            soak: if has_soak_ahead {
                soak + start.unwrap_or(0.0)
            } else {
                0.0
            },
        })
    }

    /// Whether this trial should have ended, so that the time left is only that of the later ones.
    pub fn is_overdue(&self, clock: Clock) -> bool {
        clock
            .first_step_at
            .is_some_and(|at| clock.elapsed > at + self.work)
    }

    /// `None` until the job has once got to a step, since only it knows how long that takes.
    pub fn seconds_left(&self, clock: Clock) -> Option<f64> {
        let start = self.start.or(clock.first_step_at)?;
        let first_step_at = clock.first_step_at.unwrap_or(start.max(clock.elapsed));
        // A job that only writes a record shows no step, and its start is part of its work.
        let first_step_at = if start > 0.0 { first_step_at } else { 0.0 };
        let this = (first_step_at + self.work - clock.elapsed).max(0.0);
        Some(this + self.later_trials as f64 * (start + self.later_work) + self.soak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(start: Option<f64>, elapsed: f64, first_step_at: Option<f64>) -> Option<f64> {
        let forecast = Forecast {
            start,
            work: 20.0,
            later_work: 10.0,
            later_trials: 1,
            soak: 0.0,
        };
        forecast.seconds_left(Clock {
            elapsed,
            first_step_at,
        })
    }

    #[test]
    fn a_slow_start_is_counted_again_for_each_later_trial() {
        assert_eq!(left(None, 50.0, None), None);
        assert_eq!(left(None, 65.0, Some(60.0)), Some(15.0 + 60.0 + 10.0));
    }

    #[test]
    fn a_late_trial_does_not_eat_the_time_of_what_follows() {
        assert_eq!(left(Some(5.0), 30.0, None), Some(20.0 + 15.0));
        assert_eq!(left(Some(5.0), 300.0, Some(5.0)), Some(15.0));
    }

    #[test]
    fn a_trial_is_overdue_by_its_work_and_not_by_its_start() {
        let forecast = Forecast {
            work: 20.0,
            ..Forecast::default()
        };
        let overdue = [None, Some(15.0), Some(5.0)].map(|first_step_at| {
            forecast.is_overdue(Clock {
                elapsed: 30.0,
                first_step_at,
            })
        });
        assert_eq!(overdue, [false, false, true]);
    }

    #[test]
    fn a_job_without_steps_counts_down_from_its_start() {
        assert_eq!(left(Some(0.0), 8.0, None), Some(12.0 + 10.0));
    }
}

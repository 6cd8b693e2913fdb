//! The one rule that says when a trial has been measured enough.

use serde::{Deserialize, Serialize};

use super::queue::STARVED;
use super::rate::{FEWEST_ROUNDS, HOST_WANDER};
use super::window::{Stalled, Window};
use crate::trial::Task;

/// The least time from which a loser is judged, in seconds.
pub const LOSER_SECONDS: f64 = 0.5;
/// Fewer steps than this may all be slow for a passing reason, such as compiling…
pub(super) const FEWEST_STEPS: u64 = 8;
/// …though not for this many seconds.
const LONGEST_COMPILE: f64 = 120.0;
/// A job that has not settled gets this many times an effort's most seconds, not counting its stalls.
const PATIENCE: f64 = 6.0;

/// How hard to try.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// Stop once more steps could narrow the interval by no more than this share of the rate…
    pub precision: f64,
    /// …but measure at least this long…
    pub min_seconds: f64,
    /// …and no longer than this, once the job has settled.
    pub max_seconds: f64,
}

impl Effort {
    /// Enough to tell contenders from the rest.
    pub const SEARCH: Self = Self {
        precision: 0.03,
        min_seconds: 1.5,
        max_seconds: 3.5,
    };
    /// One of several runs that a recommendation rests on.
    pub const CONFIRM: Self = Self {
        precision: 0.015,
        min_seconds: 2.5,
        max_seconds: 5.0,
    };
    /// The only run that a figure rests on.
    pub const THOROUGH: Self = Self {
        precision: 0.01,
        min_seconds: 5.0,
        max_seconds: 20.0,
    };

    /// For a job that has shown that its first seconds mislead.
    pub fn patient(self) -> Self {
        Self {
            min_seconds: PATIENCE * self.max_seconds,
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub task: Task,
    pub warmup_steps: Option<u64>,
    pub measure_steps: Option<u64>,
    pub effort: Effort,
    /// The rate that a cell must reach to matter. Without it, no trial stops early.
    pub to_beat: Option<f64>,
    /// Go on until this many seconds after the first step, whatever is known by then.
    pub soak_seconds: Option<f64>,
    /// Whether earlier runs show that the job is soon warm. A later speed-up is then the host's.
    #[serde(default)]
    pub is_soon_warm: bool,
}

impl Rule {
    pub fn adaptive(effort: Effort) -> Self {
        Self {
            task: Task::Rate,
            warmup_steps: None,
            measure_steps: None,
            effort,
            to_beat: None,
            soak_seconds: None,
            is_soon_warm: false,
        }
    }

    pub(super) fn for_one_of(&self, ranks: usize) -> Self {
        Self {
            to_beat: self.to_beat.map(|rate| rate / ranks as f64),
            ..*self
        }
    }

    /// Whether to stop at this window, `elapsed` seconds after the first step.
    pub(super) fn stop(&self, window: &Window, elapsed: f64, new_shapes: bool) -> Option<Stop> {
        let enough = match (self.task, self.soak_seconds, self.measure_steps) {
            (Task::Epochs(_), ..) => false,
            (_, Some(soak), _) => elapsed >= soak,
            (.., Some(steps)) => window.rate.steps >= steps,
            _ if self.knows_enough(window, elapsed, new_shapes) => true,
            _ => return (!new_shapes && self.loses(window)).then_some(Stop::Lost),
        };
        enough.then_some(Stop::Enough)
    }

    fn knows_enough(&self, window: &Window, elapsed: f64, new_shapes: bool) -> bool {
        let (effort, rate) = (self.effort, &window.rate);
        if rate.steps < FEWEST_STEPS {
            return rate.steps >= FEWEST_ROUNDS as u64 && rate.seconds >= LONGEST_COMPILE;
        }
        if elapsed - window.stall_seconds >= PATIENCE * effort.max_seconds {
            return window.is_whole || window.stalls == Stalled::Often;
        }
        let warms = window.is_changing && window.has_sped_up && !self.is_soon_warm;
        let settled = !warms && window.stalls != Stalled::Lately && !new_shapes;
        let precise =
            rate.sampling_margin() <= effort.precision && !window.may_starve && !window.is_changing;
        // One more round would overshoot by more than it now falls short.
        let nearest = rate.seconds * (1.0 + 0.5 / rate.rounds as f64);
        // It takes many stalls to know how often they come.
        let timed_out = nearest >= effort.max_seconds && window.stalls != Stalled::Often;
        window.is_whole && settled && rate.seconds >= effort.min_seconds && (precise || timed_out)
    }

    /// Whether even the top of the interval is below the rate to beat, which the host may have flattered.
    fn loses(&self, window: &Window) -> bool {
        let rate = &window.rate;
        // One pause of the workers empties the queue as a slow loader would, so only time that passed counts.
        let passed = rate.seconds - window.owed;
        let top = rate.ips * rate.seconds / passed * (1.0 + rate.margin().max(HOST_WANDER));
        // Compiling does not make a step wait for data.
        let starves = rate.wait.is_some_and(|wait| wait > STARVED * rate.seconds);
        // A few texts say too little, as they may all be long.
        passed >= LOSER_SECONDS
            && rate.sample_tokens.is_none()
            && (rate.steps >= FEWEST_STEPS || starves)
            && !window.is_changing
            && matches!(window.stalls, Stalled::Never | Stalled::Early)
            && self.to_beat.is_some_and(|to_beat| top < to_beat)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Enough,
    /// The cell cannot win, so a rough rate will do.
    Lost,
}

//! The one rule that says when a trial has been measured enough.

use serde::{Deserialize, Serialize};

use super::warmup::{Queue, Shape};
use super::window::{ONE_CYCLE_ERROR, Window};
use crate::trial::Task;

/// A cell may stop early when even the top of its interval is below this share of the rate to beat.
const LOSING: f64 = 0.92;
/// The least time from which a loser is judged, in seconds.
const LOSER_SECONDS: f64 = 0.6;
/// Fewer steps than this may all be slow for a passing reason, such as compiling.
const FEWEST_STEPS: u64 = 8;

/// How hard to try.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// Stop once half the interval is within this share of the rate…
    pub precision: f64,
    /// …but measure at least this long…
    pub min_seconds: f64,
    /// …and no longer than this, given enough steps and cycles.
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
        }
    }

    pub(super) fn for_one_of(&self, ranks: usize) -> Self {
        Self {
            to_beat: self.to_beat.map(|rate| rate / ranks as f64),
            ..*self
        }
    }

    /// The final window, or `None` to go on.
    pub(super) fn decide(&self, mut window: Window, shape: &Shape, elapsed: f64) -> Option<Window> {
        if let Task::Epochs(_) = self.task {
            return None;
        }
        if let Some(soak) = self.soak_seconds {
            return (elapsed >= soak).then_some(window);
        }
        if let Some(steps) = self.measure_steps {
            return (window.steps >= steps).then_some(window);
        }
        if self.knows_enough(&window, shape) {
            return Some(window);
        }
        (window.error, window.stopped_early) = (Some(self.loses(&window, shape)?), true);
        Some(window)
    }

    fn knows_enough(&self, window: &Window, shape: &Shape) -> bool {
        let Effort {
            precision,
            min_seconds,
            max_seconds,
        } = self.effort;
        let cycles = window.ticks / shape.cycle;
        // One more long cycle would overshoot by more than it now falls short.
        let slack = if shape.long_cycle {
            0.5 * window.seconds / cycles.max(1) as f64
        } else {
            0.0
        };
        let timed_out = window.seconds + slack >= max_seconds;
        let enough_cycles = if shape.long_cycle {
            cycles >= 3 || timed_out
        } else {
            cycles >= 4 || timed_out && cycles >= 3
        };
        let enough_steps =
            window.steps >= FEWEST_STEPS || window.steps >= 3 && window.seconds >= 120.0;
        let settled = match shape.queue {
            Queue::Steady | Queue::Tight | Queue::Dry => true,
            Queue::Draining => timed_out,
            // A loader that is a little too slow takes many times its stock to show.
            Queue::Unknown => window.ticks >= 10 * shape.stock || timed_out,
        };
        let held =
            shape.start + window.ticks < shape.hold_until && window.seconds < 3.0 * max_seconds;
        let precise = window.error.is_some_and(|error| error <= precision);
        enough_cycles
            && enough_steps
            && settled
            && !held
            && window.seconds + slack >= min_seconds
            && (precise || timed_out)
    }

    /// The error to report, if the cell clearly loses.
    fn loses(&self, window: &Window, shape: &Shape) -> Option<f64> {
        let waits = window.wait.is_some_and(|wait| wait > 0.3 * window.seconds);
        // One pause of the workers empties the queue as a slow loader would, so only time that passed counts.
        let seconds = window.seconds - window.owed;
        if seconds < LOSER_SECONDS || !waits && window.steps < FEWEST_STEPS {
            return None;
        }
        // So few cycles say little about their own spread.
        let error = match window.ticks / shape.cycle {
            0 => return None,
            1 => ONE_CYCLE_ERROR,
            2 => window.error?.clamp(ONE_CYCLE_ERROR / 2.0, ONE_CYCLE_ERROR),
            _ => window.error?.max(0.1),
        };
        (window.samples / seconds * (1.0 + error) < LOSING * self.to_beat?).then_some(error)
    }
}

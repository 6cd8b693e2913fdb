//! Counts one rank's way through its epochs.

use orchestrate_protocol::events::Line;

use crate::trial::EpochTotals;

/// A rate takes two steps, so an epoch of one step is run twice.
const FEWEST_STEPS: u64 = 2;

#[derive(Debug, Default)]
pub struct EpochCount {
    totals: EpochTotals,
    first_t: f64,
    /// The latest `epoch` key, and how often it has changed.
    label: Option<f64>,
    changes: u64,
    /// Since the last change.
    batches: f64,
    epoch_batches: Option<u64>,
    pub is_done: bool,
}

impl EpochCount {
    /// Takes a step, and says whether it belongs to the `wanted` epochs. A job that labels its epochs
    /// runs until the next one begins, so that the last one's evaluation is part of the trial.
    pub fn push(&mut self, step: &Line, wanted: u32, epoch_batches: Option<u64>) -> bool {
        self.epoch_batches = epoch_batches.filter(|&batches| batches > 0);
        if step.epoch.is_some() && self.label.is_some() && step.epoch != self.label {
            (self.changes, self.batches) = (self.changes + 1, 0.0);
            self.is_done = self.changes >= wanted.into() && self.totals.steps >= FEWEST_STEPS;
            if self.is_done {
                return false;
            }
        }
        let t = step.t.unwrap_or(0.0);
        if self.totals.steps == 0 {
            self.first_t = t;
        }
        self.label = step.epoch.or(self.label);
        self.batches += step.batches.unwrap_or(1.0).max(1.0);
        self.totals.steps += 1;
        self.totals.samples += step.samples.unwrap_or(0.0);
        self.totals.seconds = self.totals.seconds.max(t - self.first_t);
        self.is_done = step.epoch.is_none()
            && self.totals.steps >= FEWEST_STEPS
            && self.epochs().is_some_and(|done| done >= wanted.into());
        true
    }

    fn epochs(&self) -> Option<u64> {
        match self.epoch_batches {
            Some(each) => Some(self.changes + self.batches as u64 / each),
            // A job that ends by itself is taken to have finished the epoch that it was in.
            None => self
                .label
                .map(|_| self.changes + u64::from(self.batches > 0.0)),
        }
    }

    pub fn epoch_totals(&self) -> EpochTotals {
        EpochTotals {
            epochs: self.epochs(),
            ..self.totals
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds steps until the count is done.
    fn run(
        wanted: u32,
        epoch_batches: Option<u64>,
        label: impl Fn(u32) -> Option<u32>,
    ) -> EpochTotals {
        let mut count = EpochCount::default();
        for n in 0..100 {
            let step = Line {
                t: Some(n.into()),
                samples: Some(8.0),
                epoch: label(n).map(f64::from),
                ..Line::default()
            };
            count.push(&step, wanted, epoch_batches);
            if count.is_done {
                break;
            }
        }
        count.epoch_totals()
    }

    #[test]
    fn labelled_and_counted_epochs_give_the_same_course() {
        let expected = EpochTotals {
            epochs: Some(3),
            steps: 30,
            samples: 240.0,
            seconds: 29.0,
        };
        assert_eq!(run(3, None, |n| Some(n / 10)), expected);
        assert_eq!(run(3, Some(10), |n| Some(n / 10)), expected);
        assert_eq!(run(3, Some(10), |_| None), expected);
    }

    #[test]
    fn an_epoch_of_one_step_is_run_twice_and_a_job_without_epochs_to_its_end() {
        assert_eq!(run(1, Some(1), Some).steps, 2);
        assert_eq!(run(1, Some(1), |_| None).steps, 2);
        let endless = run(1, None, |_| None);
        assert_eq!((endless.epochs, endless.steps), (None, 100));
    }
}

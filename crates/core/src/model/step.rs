//! The step's curve: how long training on a batch takes, with no loader in the way.

use std::collections::BTreeMap;

use super::reading::Reading;
use super::setting::octaves;
use crate::stats::mean;

/// Straight lines between measured batches, so that a cliff stays where it was seen.
#[derive(Clone, Debug)]
pub struct StepCurve {
    /// Batch and seconds, by rising batch. Never empty.
    points: Vec<(u32, f64)>,
}

impl StepCurve {
    /// Replays speak for their batch. Where there was none, the reading that the loader hindered least does.
    pub fn fit(readings: &[Reading]) -> Option<Self> {
        let mut by_batch: BTreeMap<u32, Vec<&Reading>> = BTreeMap::new();
        for reading in readings {
            by_batch
                .entry(reading.setting.batch)
                .or_default()
                .push(reading);
        }
        let point = |(batch, readings): (u32, Vec<&Reading>)| {
            let replays = readings.iter().filter(|it| it.replay).map(|it| it.seconds);
            let fastest = readings
                .iter()
                .min_by(|a, b| a.seconds.total_cmp(&b.seconds));
            Some((batch, mean(replays).or(fastest.map(|it| it.step()))?))
        };
        let points: Vec<_> = by_batch.into_iter().filter_map(point).collect();
        (!points.is_empty()).then_some(Self { points })
    }

    /// `batches` rise, and there is at least one.
    pub fn through(batches: &[u32], seconds: impl Fn(f64) -> f64) -> Self {
        let point = |&batch: &u32| (batch, seconds(f64::from(batch)));
        Self {
            points: batches.iter().map(point).collect(),
        }
    }

    /// The smallest and the largest batch that were measured.
    pub fn span(&self) -> (u32, u32) {
        (self.points[0].0, self.points[self.points.len() - 1].0)
    }

    /// The shortest step, which is about what it takes the training thread to launch the kernels.
    pub fn shortest(&self) -> f64 {
        let seconds = self.points.iter().map(|&(_, seconds)| seconds);
        seconds.fold(f64::INFINITY, f64::min)
    }

    /// How many doublings the batch is from the nearest one that was measured.
    pub fn distance(&self, batch: u32) -> f64 {
        let distances = self
            .points
            .iter()
            .map(|&(measured, _)| octaves(measured, batch));
        distances.fold(f64::INFINITY, f64::min)
    }

    /// The least that the measured batches leave room for. Between two of them, the slope below may go on
    /// up to the edge of a cliff. Beside a single one, the step may be all fixed or all in proportion.
    pub fn least_seconds(&self, batch: u32) -> f64 {
        let below = self.points.partition_point(|&(other, _)| other <= batch);
        let hope = match self.points[..below] {
            [.., (before, earlier), (low, seconds)] => {
                seconds
                    + (seconds - earlier).max(0.0) * f64::from(batch - low)
                        / f64::from(low - before)
            }
            [(_, seconds)] => seconds,
            [] if self.points.len() == 1 => {
                self.points[0].1 * f64::from(batch) / f64::from(self.points[0].0)
            }
            [] => f64::INFINITY,
        };
        self.seconds(batch).min(hope)
    }

    pub fn seconds(&self, batch: u32) -> f64 {
        let size = f64::from(batch);
        let point = |index: usize| (f64::from(self.points[index].0), self.points[index].1);
        if self.points.len() == 1 {
            // With nothing else known, half the step is taken to grow with the batch.
            let (measured, seconds) = point(0);
            return seconds * f64::midpoint(1.0, size / measured);
        }
        let above = self.points.partition_point(|&(other, _)| other < batch);
        let upper = above.clamp(1, self.points.len() - 1);
        let (low, high) = (point(upper - 1), point(upper));
        let on_line = low.1 + (size - low.0) * (high.1 - low.1) / (high.0 - low.0);
        if above == upper {
            return on_line;
        }
        // Beyond the ends, a step takes something between the same time and the same time per sample.
        let (end, same) = if above == 0 { low } else { high };
        let in_proportion = same * size / end;
        on_line.clamp(same.min(in_proportion), same.max(in_proportion))
    }
}

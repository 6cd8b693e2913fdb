//! Peak memory as a function of the batch, from measured trials.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::outcome::{Outcome, VramSource};
use crate::stats;

/// The ways of counting a trial's peak memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    /// What `nvidia-smi` shows: the reserved memory and the CUDA context.
    Process,
    /// What the allocator took from the driver.
    Reserved,
    /// What tensors held.
    Allocated,
    HostRam,
}

impl Figure {
    pub fn of(self, outcome: &Outcome) -> Option<f64> {
        let memory = outcome.memory;
        let from_nvml = matches!(
            memory.vram_source,
            Some(VramSource::Process | VramSource::Device)
        );
        match self {
            Self::Process if from_nvml => memory.peak_vram_mb,
            Self::Process => None,
            Self::Reserved if from_nvml => memory.peak_reserved_mb,
            Self::Reserved => memory.peak_reserved_mb.or(memory.peak_vram_mb),
            Self::Allocated => memory.peak_allocated_mb,
            Self::HostRam => memory.peak_ram_mb,
        }
    }

    /// The fullest count that every trial has, or else that some have.
    pub fn fullest(outcomes: &[&Outcome]) -> Self {
        let mut on_gpu = [Self::Process, Self::Reserved, Self::Allocated].into_iter();
        let count = |figure: &Self| {
            outcomes
                .iter()
                .filter_map(|outcome| figure.of(outcome))
                .count()
        };
        let shared = on_gpu
            .clone()
            .find(|figure| count(figure) == outcomes.len().max(1));
        shared
            .or_else(|| on_gpu.find(|figure| count(figure) > 0))
            .unwrap_or(Self::HostRam)
    }
}

/// The largest peak at each batch, in rising order of the batch.
#[derive(Clone, Debug)]
pub struct Curve {
    points: Vec<(f64, f64)>,
    /// The allocator's cache can hide growth for a while, but in the end it grows as fast as the tensors.
    least_slope: f64,
}

impl Curve {
    pub fn new(outcomes: &[&Outcome], figure: Figure) -> Self {
        let mut peaks: BTreeMap<u32, f64> = BTreeMap::new();
        for (batch, mb) in outcomes
            .iter()
            .filter_map(|o| Some((o.batch_size, figure.of(o)?)))
        {
            peaks
                .entry(batch)
                .and_modify(|peak| *peak = peak.max(mb))
                .or_insert(mb);
        }
        let tensors = matches!(figure, Figure::Process | Figure::Reserved)
            .then(|| Self::new(outcomes, Figure::Allocated));
        Self {
            points: peaks
                .into_iter()
                .map(|(batch, mb)| (batch.into(), mb))
                .collect(),
            least_slope: tensors
                .and_then(|tensors| tensors.last_slope())
                .unwrap_or(0.0),
        }
    }

    pub fn batches(&self) -> Vec<u32> {
        self.points.iter().map(|&(batch, _)| batch as u32).collect()
    }

    /// The fixed and the per-sample cost, if memory rises with the batch.
    pub fn costs(&self) -> Option<(f64, f64)> {
        stats::line(&self.points).filter(|&(_, per_sample)| per_sample > 0.0)
    }

    /// Small batches lie on a floor that gradients set, so near points say more than one line through all.
    pub fn at(&self, batch: u32) -> Option<f64> {
        let (batch, beyond) = (f64::from(batch), self.last_slope()?);
        let above = self
            .points
            .partition_point(|&(measured, _)| measured < batch);
        let (from, slope) = match above {
            0 => (
                self.points[0],
                slope(self.points[0], self.points[1]).max(0.0),
            ),
            _ if above == self.points.len() => (self.points[above - 1], beyond),
            _ => (
                self.points[above - 1],
                slope(self.points[above - 1], self.points[above]),
            ),
        };
        Some((from.1 + slope * (batch - from.0)).max(0.0))
    }

    /// Up to the last point, from one far enough before it that the allocator's rounding does not tilt the line.
    fn last_slope(&self) -> Option<f64> {
        let [first, .., last] = self.points[..] else {
            return None;
        };
        let from = self
            .points
            .iter()
            .copied()
            .rfind(|&(batch, _)| 2.0 * batch <= last.0)
            .unwrap_or(first);
        Some(slope(from, last).max(self.least_slope))
    }

    /// The largest batch that is predicted to keep within `limit_mb`.
    pub fn largest_within(&self, limit_mb: f64) -> Option<u32> {
        largest_batch(|batch| self.at(batch).is_some_and(|mb| mb <= limit_mb))
    }
}

fn slope(from: (f64, f64), to: (f64, f64)) -> f64 {
    (to.1 - from.1) / (to.0 - from.0)
}

/// The last batch that `fits`. `None` if none does, or if there is no end to them.
pub(crate) fn largest_batch(fits: impl Fn(u32) -> bool) -> Option<u32> {
    let (mut low, mut high) = (0, 1 << 30);
    if fits(high) {
        return None;
    }
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    Some(low).filter(|&batch| batch > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reserved MiB of PyTorch jobs in bf16 on an H200.
    const RESNET50: [(f64, f64); 6] = [
        (8.0, 824.0),
        (16.0, 1246.0),
        (32.0, 2012.0),
        (64.0, 3488.0),
        (128.0, 6582.0),
        (256.0, 12778.0),
    ];
    const GPT: [(f64, f64); 4] = [
        (8.0, 6212.0),
        (32.0, 18790.0),
        (64.0, 36600.0),
        (128.0, 72340.0),
    ];

    fn through(points: Vec<(f64, f64)>) -> Curve {
        Curve {
            points,
            least_slope: 0.0,
        }
    }

    #[test]
    fn a_real_batch_that_is_held_out_is_predicted_within_three_percent() {
        for (points, first) in [(&RESNET50[..], 1), (&GPT[..], 2)] {
            for held in first..points.len() {
                let mut rest = points.to_vec();
                let (batch, measured) = rest.remove(held);
                let predicted = through(rest).at(batch as u32).unwrap();
                assert!(
                    (predicted / measured - 1.0).abs() < 0.03,
                    "{batch}: {predicted} for {measured}"
                );
            }
        }
    }

    #[test]
    fn the_largest_batch_is_the_last_within_the_limit() {
        let curve = through(vec![(10.0, 200.0), (20.0, 300.0)]);
        assert_eq!(curve.costs(), Some((100.0, 10.0)));
        assert_eq!(
            [1005.0, 50.0].map(|limit| curve.largest_within(limit)),
            [Some(90), None]
        );
        assert_eq!(
            through(vec![(10.0, 200.0), (20.0, 190.0)]).largest_within(1000.0),
            None
        );
    }
}

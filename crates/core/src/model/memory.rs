//! The memory line: a fixed part, and a part for each sample.

use super::reading::Reading;
use crate::stats::{largest, line};

#[derive(Clone, Debug, Default)]
pub struct MemoryLine {
    /// Batch and MiB.
    points: Vec<(f64, f64)>,
    mb_per_sample: Option<f64>,
}

impl MemoryLine {
    pub fn fit(readings: &[Reading]) -> Self {
        let points: Vec<(f64, f64)> = readings
            .iter()
            .filter_map(|reading| Some((f64::from(reading.setting.batch), reading.vram_mb?)))
            .collect();
        let mb_per_sample = line(&points).map(|(_, slope)| slope.max(0.0));
        Self {
            points,
            mb_per_sample,
        }
    }

    pub fn is_measured(&self) -> bool {
        !self.points.is_empty()
    }

    /// Whether there is memory at one batch only, so that larger ones get an upper bound and no estimate.
    pub fn lacks_slope(&self) -> bool {
        self.is_measured() && self.mb_per_sample.is_none()
    }

    /// Follows the line from the nearest measured batch, as allocators round in steps.
    pub fn mb(&self, batch: u32) -> Option<f64> {
        let size = f64::from(batch);
        let sizes = self.points.iter().map(|point| point.0);
        let from = sizes.min_by(|a, b| (a - size).abs().total_cmp(&(b - size).abs()))?;
        let there = self.points.iter().filter(|point| point.0 == from);
        let mb = largest(there.map(|point| point.1))?;
        let slope = self.mb_per_sample.unwrap_or(mb / from);
        Some((mb + slope * (size - from)).max(0.0))
    }
}

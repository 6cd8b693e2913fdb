//! The memory line: a fixed part, and a part for each sample.

use super::reading::Reading;
use crate::stats::line;

#[derive(Clone, Debug, Default)]
pub struct MemoryLine {
    /// Batch and MiB.
    points: Vec<(f64, f64)>,
    mb_per_sample: Option<f64>,
}

impl MemoryLine {
    pub fn fit(readings: &[Reading]) -> Self {
        let mut points: Vec<(f64, f64)> = readings
            .iter()
            .filter_map(|reading| Some((f64::from(reading.setting.batch), reading.vram_mb?)))
            .collect();
        // Where samples vary, only a batch's largest reading is that of its worst case.
        points.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
        points.dedup_by_key(|point| point.0);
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
        let distance = |point: &&(f64, f64)| (point.0 - size).abs();
        let &(from, mb) = self
            .points
            .iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        let slope = self.mb_per_sample.unwrap_or(mb / from);
        Some((mb + slope * (size - from)).max(0.0))
    }
}

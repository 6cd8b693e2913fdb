//! What the measured cells say about the others: the loader's curve, the GPU's, and the memory line.
//! These only choose the next trial, and are never reported.

use super::View;
use crate::cell::Cell;
use crate::results::CellResult;
use crate::stats::line;

/// A step that waits for more than this share of its time is clearly held back by its loader.
pub const STARVED: f64 = 0.15;
/// In a batch that takes a worker this many seconds, what each batch costs as such hardly counts.
const LONG_LOAD: f64 = 0.05;
/// A batch is measured unless its predicted memory is this many times the limit.
const MEMORY_DOUBT: f64 = 1.15;

pub fn starves(result: &CellResult) -> bool {
    result
        .outcome
        .reader_ratio()
        .is_some_and(|waits| waits > STARVED)
}

/// The width of a cell's interval, as a share of its rate. An early stop's width says nothing of the job.
pub fn doubt(result: &CellResult) -> f64 {
    if result.outcome.stopped_early() {
        return 0.0;
    }
    let error = result.outcome.speed().and_then(|speed| speed.ips_error);
    let width = error.map(|error| 4.0 * error);
    width.or(result.outcome.ips_width()).unwrap_or(0.0)
}

/// The seconds that one worker takes for a batch. They show only in a cell that starves.
pub fn load_seconds(result: &CellResult) -> Option<f64> {
    if !starves(result) {
        return None;
    }
    let (cell, out) = (&result.cell, &result.outcome);
    let step = f64::from(cell.batch_size) / out.ips()?;
    Some(if cell.num_workers == 0 {
        step * out.reader_ratio()?
    } else {
        step * f64::from(cell.num_workers)
    })
}

/// The samples a second of one worker.
fn worker_rate(result: &CellResult) -> Option<f64> {
    Some(f64::from(result.cell.batch_size) / load_seconds(result)?)
}

impl View<'_> {
    /// With the baseline, which may lie outside the space.
    fn in_plane<'a>(&'a self, cell: &'a Cell) -> impl Iterator<Item = &'a CellResult> {
        self.results
            .cells()
            .filter(|s| s.cell.axes == cell.axes && s.outcome.succeeded())
    }

    /// The most that the cell's loader can deliver: no worker gets faster by having more beside it.
    pub(super) fn loader_ceiling(&self, cell: &Cell) -> Option<f64> {
        let speaks = |s: &&CellResult| {
            (1..=cell.num_workers).contains(&s.cell.num_workers)
                && (s.cell.batch_size >= cell.batch_size
                    || load_seconds(s).is_some_and(|load| load > LONG_LOAD))
        };
        let witnesses: Vec<&CellResult> = self.in_plane(cell).filter(speaks).collect();
        let nearest = witnesses
            .iter()
            .filter(|s| starves(s))
            .map(|s| s.cell.num_workers)
            .max()?;
        let rates = witnesses
            .iter()
            .filter(|s| s.cell.num_workers == nearest)
            .filter_map(|s| worker_rate(s));
        Some(rates.reduce(f64::max)? * f64::from(cell.num_workers))
    }

    /// About how many workers it takes to deliver `rate`.
    pub(super) fn workers_for(&self, cell: &Cell, rate: f64) -> Option<f64> {
        Some(
            (rate
                / self
                    .in_plane(cell)
                    .filter_map(worker_rate)
                    .reduce(f64::max)?)
            .ceil(),
        )
    }

    /// Whether the memory line through the two nearest smaller batches leaves the cell a chance.
    pub(super) fn may_fit(&self, cell: &Cell) -> bool {
        let mut points: Vec<(f64, f64)> = Vec::new();
        let mut limit = None;
        for result in self
            .in_plane(cell)
            .filter(|s| s.cell.batch_size <= cell.batch_size)
        {
            if self.plan.exceeds_vram(&result.outcome) {
                return false;
            }
            limit = self
                .plan
                .max_vram
                .of(result.outcome.memory.total_vram_mb)
                .or(limit);
            points.extend(
                result
                    .outcome
                    .memory
                    .peak_vram_mb
                    .map(|mb| (f64::from(result.cell.batch_size), mb)),
            );
        }
        points.dedup_by_key(|point| point.0);
        let predicted = line(&points[points.len().saturating_sub(2)..])
            .map(|(fixed, each)| fixed + each * f64::from(cell.batch_size));
        predicted
            .zip(limit)
            .is_none_or(|(mb, limit)| mb <= MEMORY_DOUBT * limit)
    }
}

/// The GPU's rate at a batch below all of `known`, which holds (batch, rate without the waits), rising.
/// A step takes a fixed time and a time for each sample. With one point, the fixed time is taken as none.
pub fn gpu_rate_below(known: &[(f64, f64)], batch: f64) -> Option<f64> {
    let steps: Vec<(f64, f64)> = known
        .iter()
        .take(2)
        .map(|&(batch, rate)| (batch, batch / rate))
        .collect();
    let &(lowest, step) = steps.first()?;
    let seconds = line(&steps).map_or(0.0, |(fixed, each)| fixed + each * batch);
    Some(batch / seconds.clamp(step * batch / lowest, step))
}

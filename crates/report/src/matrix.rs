//! The batch × workers plane of a report in which the best cell lies.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use orchestrate_core::cell::{Axes, Cell};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text;
use orchestrate_protocol::status::Cause;

pub struct Matrix<'a> {
    report: &'a Report,
    pub axes: &'a Axes,
    pub batches: Vec<u32>,
    pub workers: Vec<u32>,
    cells: BTreeMap<(u32, u32), &'a Row>,
    /// Whether memory is the GPU's or the host's.
    pub shows_vram: bool,
}

/// Leaves the `most` values that lie nearest to `centre`, with those `kept` among them.
pub fn keep_near(values: &mut Vec<u32>, centre: u32, kept: &[u32], most: usize) {
    let middle = values.partition_point(|&value| value < centre);
    let distance = |&(place, value): &(usize, u32)| match kept.contains(&value) {
        true => 0,
        false => place.abs_diff(middle),
    };
    let nearest = values.iter().copied().enumerate().sorted_by_key(distance);
    *values = nearest.take(most).map(|it| it.1).sorted().collect();
}

impl<'a> Matrix<'a> {
    pub fn of(report: &'a Report) -> Option<Self> {
        Some(Self::plane(
            report,
            &report.best.as_ref().or(report.trials.first())?.outcome.axes,
        ))
    }

    /// Any plane of the report.
    pub fn plane(report: &'a Report, axes: &'a Axes) -> Self {
        let place = |row: &'a Row| (row.outcome.cell(), row);
        let cells: BTreeMap<_, _> = report
            .trials
            .iter()
            .filter(|row| row.outcome.axes == *axes)
            .map(place)
            .map(|(cell, row)| ((cell.batch_size, cell.num_workers), row))
            .collect();
        // A row or column that holds nothing but skipped cells says nothing of a search that skips by design.
        let shown = |row: &&Row| {
            report.plan.mode.wants_every_cell() || row.outcome.cause() != Some(Cause::Pruned)
        };
        let values = |of: fn(&(u32, u32)) -> u32| {
            cells
                .iter()
                .filter(|(_, row)| shown(row))
                .map(|(place, _)| of(place))
                .collect::<BTreeSet<_>>()
        };
        let (batches, workers) = (
            values(|place| place.0).into_iter().collect(),
            values(|place| place.1).into_iter().collect(),
        );
        let shows_vram = report
            .trials
            .iter()
            .any(|row| row.outcome.memory.peak_vram_mb.is_some());
        Self {
            report,
            axes,
            batches,
            workers,
            cells,
            shows_vram,
        }
    }

    /// Keeps the part around the best cell. Returns whether anything was left out.
    pub fn crop(&mut self, rows: usize, columns: usize) -> bool {
        let cropped = self.batches.len() > rows || self.workers.len() > columns;
        let centre = self
            .report
            .best
            .as_ref()
            .map(|best| best.outcome.cell())
            .unwrap_or_default();
        let (batch, workers) = self
            .yours()
            .map(|it| (it.batch_size, it.num_workers))
            .unzip();
        keep_near(&mut self.batches, centre.batch_size, batch.as_slice(), rows);
        keep_near(
            &mut self.workers,
            centre.num_workers,
            workers.as_slice(),
            columns,
        );
        cropped
    }

    fn yours(&self) -> Option<&Cell> {
        self.report.gain.as_ref()?.baseline.as_ref()
    }

    pub fn get(&self, batch: u32, workers: u32) -> Option<&'a Row> {
        self.cells.get(&(batch, workers)).copied()
    }

    pub fn memory_of(&self, outcome: &Outcome) -> Option<f64> {
        if self.shows_vram {
            outcome.memory.peak_vram_mb
        } else {
            outcome.memory.peak_ram_mb
        }
    }

    /// The most that a successful cell of the batch took.
    pub fn memory(&self, batch: u32) -> Option<f64> {
        let row = self
            .cells
            .range((batch, 0)..=(batch, u32::MAX))
            .map(|(_, row)| &row.outcome);
        row.filter(|outcome| outcome.succeeded())
            .filter_map(|outcome| self.memory_of(outcome))
            .reduce(f64::max)
    }

    pub fn is_best(&self, row: &Row) -> bool {
        self.report
            .best
            .as_ref()
            .is_some_and(|best| best.outcome.cell() == row.outcome.cell())
    }

    /// The signs of the cells that are shown.
    pub fn marks(&self) -> BTreeSet<(char, &'static str)> {
        let row = |&batch: &u32| {
            self.workers
                .iter()
                .filter_map(move |&workers| self.mark(self.get(batch, workers)?))
        };
        self.batches.iter().flat_map(row).collect()
    }

    /// A sign that stands after a cell's rate, and what it means.
    pub fn mark(&self, row: &Row) -> Option<(char, &'static str)> {
        match row {
            _ if !row.outcome.succeeded() => None,
            _ if self.is_best(row) => Some(('*', "best")),
            Row {
                within_limits: false,
                ..
            } => Some(('!', "over the memory limit")),
            _ if row.outcome.disturbed.is_some() => Some(('?', "disturbed")),
            _ if self.yours() == Some(&row.outcome.cell()) => Some(('<', "yours")),
            Row { tied: true, .. } => Some(('=', "tied")),
            _ => row
                .outcome
                .stopped_early()
                .then_some(('~', "stopped early, so rough")),
        }
    }
}

/// A cell's rate, or a word for why it has none.
pub fn label(outcome: &Outcome) -> String {
    let word = match outcome.cause() {
        None => return outcome.ips().map_or("ok".into(), text::figure),
        Some(Cause::GpuOom | Cause::HostOom) => "OOM",
        Some(Cause::Nan) => "NaN",
        Some(Cause::Hang) => "hang",
        Some(Cause::TooSlow) => "slow",
        Some(Cause::Pruned | Cause::Budget) => "skip",
        Some(_) => "crash",
    };
    word.into()
}

//! The order of a full grid: promising cells first, so that a run that is cut short has a good
//! answer, and so that losers can be recognised and stopped early.

use std::collections::BTreeMap;

use super::{Assignment, Search, View, mistakes, proof};
use crate::cell::{Axes, Cell, Space};

/// More workers than this are seldom needed, and slow to start.
const GENEROUS_WORKERS: u32 = 16;

pub struct Grid;

impl Search for Grid {
    fn next(&self, view: &View) -> Option<Assignment> {
        let unmeasured = self.next_beside(view, &|_| true);
        unmeasured.or_else(|| proof::next(view))
    }

    fn next_beside(&self, view: &View, fits: &dyn Fn(&Cell) -> bool) -> Option<Assignment> {
        let cell = mistakes::contrast(view).or_else(|| next_among(view, fits))?;
        Some(view.search(cell))
    }

    fn trials_left(&self, view: &View) -> usize {
        view.open_cells().count() + proof::trials_left(view)
    }
}

/// A middling batch, with enough workers that the loader is unlikely to hold it back.
fn start(space: &Space) -> (u32, u32) {
    let workers = space
        .workers
        .iter()
        .rfind(|&&workers| workers <= GENEROUS_WORKERS)
        .unwrap_or(&space.workers[0]);
    (space.batch[(space.batch.len() - 1) / 2], *workers)
}

fn next_among(view: &View, is_wanted: &dyn Fn(&Cell) -> bool) -> Option<Cell> {
    let (first_batch, first_workers) = start(&view.plan.space);
    // The best rate of each row that has been tried. Rows that only failed, or need too much memory, come last.
    let mut rows: BTreeMap<(&Axes, u32), f64> = view
        .cells()
        .map(|s| ((&s.cell.axes, s.cell.batch_size), 0.0))
        .collect();
    rows.extend(
        view.in_flight
            .iter()
            .map(|cell| ((&cell.axes, cell.batch_size), 0.0)),
    );
    for result in &view.eligible {
        let best = rows
            .entry((&result.cell.axes, result.cell.batch_size))
            .or_default();
        *best = best.max(result.outcome.ips().unwrap_or(0.0));
    }
    let promise = |cell: &Cell| {
        let workers = f64::from(cell.num_workers.min(first_workers) + 1)
            / f64::from(cell.num_workers.max(first_workers) + 1);
        match rows.get(&(&cell.axes, cell.batch_size)) {
            // Each row is tried once first: upwards from the middle, so that one OOM rules out the rest, then downwards.
            None if cell.batch_size >= first_batch => (2, -f64::from(cell.batch_size), workers),
            None => (1, f64::from(cell.batch_size), workers),
            Some(rate) => (0, rate * workers, workers),
        }
    };
    let ranked = view
        .open_cells()
        .filter(is_wanted)
        .map(|cell| (promise(&cell), cell));
    ranked
        .reduce(|best, other| if other.0 > best.0 { other } else { best })
        .map(|(_, cell)| cell)
}

//! Chooses trials that run at the same time. Only a cell's first measurement may: whatever
//! confirms, checks or repeats one runs alone.

use super::{Assignment, View, forks, grid, mistakes, tune};
use crate::cell::Cell;
use crate::plan::{Mode, Plan};
use crate::results::Results;

/// A trial to start while those of `in_flight` run, among the cells that pass `fits`.
pub fn beside(
    results: &Results,
    plan: &Plan,
    in_flight: &[Cell],
    fits: &dyn Fn(&Cell) -> bool,
) -> Option<Assignment> {
    let view = View {
        in_flight: in_flight.iter().collect(),
        ..View::new(results, plan)
    };
    if plan.mode.tool().is_some()
        || forks::in_doubt(&view).is_some()
        || mistakes::hopeless(&view).is_some()
    {
        return None;
    }
    let cell = mistakes::contrast(&view).or_else(|| match plan.mode {
        Mode::Tune => tune::next(&view),
        _ => grid::next_among(&view, fits),
    });
    cell.filter(fits).map(|cell| view.search(cell))
}

/// Up to `most` cells that can be handed out together, the most promising first.
pub fn together(results: &Results, plan: &Plan, most: usize) -> Vec<Cell> {
    let mut cells = Vec::new();
    while cells.len() < most
        && let Some(assignment) = beside(results, plan, &cells, &|_| true)
    {
        cells.push(assignment.cell);
    }
    cells
}

/// The trial for the first of these cells that is neither measured nor ruled out by now.
pub fn first_open(results: &Results, plan: &Plan, cells: &[Cell]) -> Option<Assignment> {
    let view = View::new(results, plan);
    cells
        .iter()
        .find(|cell| view.is_open(cell))
        .map(|cell| view.search(cell.clone()))
}

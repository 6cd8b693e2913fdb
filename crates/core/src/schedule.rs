//! What runs next. This is the one place that knows which search belongs to which command.

use crate::adapt::plan_for;
use crate::cell::Cell;
use crate::plan::{Mode, Plan};
use crate::results::Results;
use crate::search::{self, Assignment, Grid, Next, Search, Tune, View};
use crate::speedups::{Course, context_of};
use crate::validate::Validate;
use crate::vram::Vram;

/// The tryout, and then a scout and its confirmation.
const STARTS_FOR_SPEEDUPS: usize = 3;

fn search_of(plan: &Plan) -> &'static dyn Search {
    match plan.mode {
        Mode::Grid => &Grid,
        Mode::Tune => &Tune,
        Mode::Vram => &Vram,
        Mode::Validate => &Validate,
    }
}

pub fn next(results: &Results, plan: &Plan) -> Next {
    match search::next(search_of(plan), results, &plan_for(plan, results)) {
        Next::Done => Course::of(results, plan)
            .and_then(|it| it.next)
            .map_or(Next::Done, Next::Run),
        next => next,
    }
}

/// A trial to start while those of `in_flight` run, among the cells that pass `fits`.
pub fn beside(
    results: &Results,
    plan: &Plan,
    in_flight: &[Cell],
    fits: &dyn Fn(&Cell) -> bool,
) -> Option<Assignment> {
    let plan = plan_for(plan, results);
    search::beside(search_of(&plan), results, &plan, in_flight, fits)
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
    let plan = plan_for(plan, results);
    let view = View::new(results, &plan);
    let cell = cells.iter().find(|cell| view.is_open(cell))?;
    Some(view.search(cell.clone()))
}

/// About how many more trials the run needs.
pub fn trials_left(results: &Results, plan: &Plan) -> usize {
    let left = |results, plan: &Plan| search_of(plan).trials_left(&View::new(results, plan));
    let plain = left(results, &plan_for(plan, results));
    match plan.speedups.then(|| next(results, plan)) {
        Some(Next::Run(it)) if it.speedups.is_empty() => plain + STARTS_FOR_SPEEDUPS,
        Some(Next::Run(it)) => {
            let (sped, plan) = context_of(&it, results, plan);
            left(sped, &plan)
        }
        _ => plain,
    }
}

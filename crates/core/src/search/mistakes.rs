//! Tells a mistake that spoils every cell from a failure that only some have.

use std::collections::BTreeSet;

use orchestrate_protocol::status::{Cause, Status};
use tracing::debug;

use super::View;
use crate::cell::Cell;
use crate::failure::{Failure, Remedy, handling};
use crate::rank::all_ran_the_same;
use crate::results::{CellResult, Results};
use crate::trial::Trial;

/// So many cells must fail alike.
const WITNESSES: usize = 3;

fn may_fail_every_cell(cause: Option<Cause>) -> bool {
    cause.is_some_and(|cause| handling(cause).may_fail_every_cell)
}

/// Whether time ran out on a trial before its first step.
fn never_stepped(trial: &Trial) -> bool {
    trial.outcome.status() == Status::Timeout && trial.startup_seconds.is_none()
}

/// The cells so far, if they all failed in what could be one mistake.
fn failing_alike<'a>(view: &View<'a>) -> Option<Vec<&'a CellResult>> {
    let mut cells = Vec::new();
    // A cell that ran out of memory may just not have got as far as the mistake.
    for result in view
        .cells()
        .filter(|result| result.outcome.status() != Status::Oom)
    {
        if !may_fail_every_cell(result.outcome.cause()) && !result.trials.iter().all(never_stepped)
        {
            return None;
        }
        cells.push(result);
    }
    let errors: BTreeSet<String> = cells
        .iter()
        .filter_map(|s| s.outcome.failure().map(Failure::signature))
        .collect();
    (errors.len() == 1
        || errors.len() > 1
            && cells
                .iter()
                .all(|s| s.outcome.cause() == Some(Cause::BadConfig)))
    .then_some(cells)
}

/// Whether the cells differ on each axis on which they could.
fn are_varied(view: &View, cells: &[&CellResult]) -> bool {
    let space = &view.plan.space;
    let varies = |of: &dyn Fn(&Cell) -> String, values: usize| {
        values == 1 || cells.iter().any(|s| of(&s.cell) != of(&cells[0].cell))
    };
    varies(&|cell| cell.batch_size.to_string(), space.batch.len())
        && varies(&|cell| cell.num_workers.to_string(), space.workers.len())
        && space
            .axes
            .iter()
            .all(|(name, values)| varies(&|cell| cell.axes[name].clone(), values.len()))
}

/// No batch or count of workers gives a script a DataLoader, so one cell is proof enough. Another axis might.
fn lacks_loader(view: &View, result: &CellResult) -> bool {
    let remedy = result.outcome.failure().and_then(|it| it.remedy.as_ref());
    remedy == Some(&Remedy::PassBatchSize)
        && result.cell.axes.is_empty()
        && !view.results.has_success()
}

pub(super) fn hopeless(view: &View) -> Option<Cell> {
    let mut cells = view.cells();
    if let Some(broken) = cells.find(|it| it.breakage().is_some() || lacks_loader(view, it)) {
        return Some(broken.cell.clone());
    }
    let succeeded = || view.cells().filter(|result| result.outcome.succeeded());
    let alike = match failing_alike(view) {
        Some(cells) => cells,
        None if all_ran_the_same(succeeded()) => succeeded().collect(),
        None => return None,
    };
    (alike.len() >= WITNESSES && are_varied(view, &alike)).then(|| alike[0].cell.clone())
}

/// While every cell has fared alike, the open cell that is least like them: if any can do better, it will.
pub(super) fn contrast(view: &View) -> Option<Cell> {
    let ignored = || all_ran_the_same(view.cells()).then(|| view.cells().collect());
    let tried: Vec<&CellResult> = failing_alike(view).or_else(ignored)?;

    let novelty = |cell: &Cell| {
        let is_new =
            |same: &dyn Fn(&Cell) -> bool| usize::from(!tried.iter().any(|s| same(&s.cell)));
        let axes: usize = cell
            .axes
            .iter()
            .map(|(name, value)| is_new(&|other| other.axes.get(name) == Some(value)))
            .sum();
        axes + is_new(&|other| other.batch_size == cell.batch_size)
            + is_new(&|other| other.num_workers == cell.num_workers)
    };
    // First the smallest batch with the fewest workers, which fail least, and then the other extreme.
    let towards_small = view.cells().count() != 2;
    let batch_order = |cell: &Cell| {
        if towards_small {
            cell.batch_size
        } else {
            u32::MAX - cell.batch_size
        }
    };
    let order = |cell: &Cell| {
        (
            std::cmp::Reverse(novelty(cell)),
            batch_order(cell),
            cell.num_workers,
        )
    };
    let cell = view.open_cells().min_by_key(order)?;
    debug!("every cell has fared alike, and {cell} is the least like them");
    Some(cell)
}

/// The trials to run again unasked when a run is taken up anew: those that may have met a mistake,
/// which the user may since have mended outside the command.
pub fn worth_another_try(results: &Results) -> Vec<&Trial> {
    if !results.has_success() {
        return results
            .trials()
            .filter(|trial| may_fail_every_cell(trial.outcome.cause()) || never_stepped(trial))
            .collect();
    }
    let error = |trial: &Trial| trial.outcome.failure().map(Failure::signature);
    let broken: BTreeSet<Option<String>> = results
        .cells()
        .filter_map(CellResult::breakage)
        .map(error)
        .collect();
    results
        .trials()
        .filter(|trial| {
            trial.outcome.cause() == Some(Cause::BadConfig) && broken.contains(&error(trial))
        })
        .collect()
}

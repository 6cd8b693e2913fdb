//! The next cell of a `tune` in which each cell takes a process of its own.

use orchestrate_protocol::status::Cause;

use super::{Assignment, View, mistakes};
use crate::cell::{Axes, Cell, Space};
use crate::checks::Walls;
use crate::failure::handling;
use crate::fitted::{Fitted, measured};
use crate::model::{Known, Motive, Plane, Setting, USUAL_CELLS, nearest};
use crate::rank::Choice;
use crate::results::CellResult;
use crate::scouting::{cell_in, setting_of};
use crate::training::checkpointing_of;
use crate::trial::Purpose;

/// A batch that most jobs can take, and that is quick to measure.
const FIRST_BATCH: u32 = 32;
/// More workers than this are seldom needed, and slow to start.
const FIRST_WORKERS: u32 = 16;

/// Enough that the loader is unlikely to hold the first cell back.
pub(super) fn first_workers(space: &Space) -> u32 {
    let modest = space
        .workers
        .iter()
        .rfind(|&&workers| workers <= FIRST_WORKERS);
    *modest.unwrap_or(&space.workers[0])
}

pub(super) fn next(view: &View) -> Option<Assignment> {
    let (cell, motive) = match (mistakes::contrast(view), &view.leaders) {
        (Some(cell), _) => (cell, Motive::Contrast),
        (None, None) => {
            let first = Cell::new(FIRST_BATCH, first_workers(&view.plan.space));
            let mut planes = view.plan.space.planes().into_iter();
            (
                planes.find_map(|axes| foothold(view, &axes, &first))?,
                Motive::FirstLook,
            )
        }
        (None, Some(leaders)) => {
            let fastest = &leaders.fastest().cell;
            let other_plane = || Some((other_plane(view, fastest)?, Motive::OtherAxis));
            by_model(view, &fastest.axes).or_else(other_plane)?
        }
    };
    Some(Assignment {
        motive: Some(motive),
        ..view.search(cell)
    })
}

fn in_plane<'a>(view: &'a View, axes: &'a Axes) -> impl Iterator<Item = &'a CellResult> {
    view.results.cells().filter(move |it| it.cell.axes == *axes)
}

fn open_in(view: &View, axes: &Axes) -> Vec<Setting> {
    let cells = view.open_cells().filter(|cell| cell.axes == *axes);
    cells.map(|cell| setting_of(&cell)).collect()
}

/// The settings that failed or broke a limit, and so rule out those that need as much.
fn walls(view: &View, axes: &Axes) -> Vec<Setting> {
    let wall = |result: &CellResult| {
        let (setting, outcome) = (setting_of(&result.cell), &result.outcome);
        match outcome.cause() {
            Some(cause) if handling(cause).host_ran_out => Some(setting),
            Some(Cause::GpuOom | Cause::BatchTooLarge) => Some(Setting::new(setting.batch, 0)),
            None if view.plan.exceeds_vram(outcome) => Some(Setting::new(setting.batch, 0)),
            None if !view.plan.within_limits(outcome) => Some(setting),
            _ => None,
        }
    };
    let scouted = view
        .results
        .scouts()
        .iter()
        .filter(|it| checkpointing_of(axes).is_none_or(|on| it.facts.checkpointing == Some(on)))
        .filter_map(|it| it.scout.as_ref());
    let of_scouts = scouted.flat_map(|log| log.walls.iter().copied());
    let of_checks = Walls::of(view.results, view.plan).too_large(axes);
    in_plane(view, axes)
        .filter_map(wall)
        .chain(of_checks.map(|batch| Setting::new(batch, 0)))
        .chain(of_scouts)
        .collect()
}

/// The open cell nearest to `like`, in a plane that has no usable cell yet. After a failure it is a quarter
/// of the batch and half the workers.
fn foothold(view: &View, axes: &Axes, like: &Cell) -> Option<Cell> {
    let walls = walls(view, axes);
    let mut open = open_in(view, axes);
    open.retain(|setting| !walls.iter().any(|&wall| setting.needs_as_much_as(wall)));
    let failed = || {
        in_plane(view, axes)
            .filter(|it| !it.outcome.succeeded())
            .map(|it| setting_of(&it.cell))
    };
    let batch = failed()
        .chain(walls.iter().copied())
        .map(|it| it.batch / 4)
        .fold(like.batch_size, u32::min);
    let crowded = walls.iter().filter(|wall| wall.workers > 0);
    let workers = crowded
        .map(|wall| wall.workers / 2)
        .fold(like.num_workers, u32::min);
    let batch = nearest(open.iter().map(|it| it.batch), batch.max(1))?;
    let row = open.into_iter().filter(|it| it.batch == batch);
    Some(cell_in(
        axes,
        row.min_by_key(|it| it.workers.abs_diff(workers))?,
    ))
}

/// Each other value of each further axis, at the setting of the fastest cell or the nearest that runs.
fn other_plane(view: &View, fastest: &Cell) -> Option<Cell> {
    let differs_once = |axes: &Axes| {
        axes.iter()
            .filter(|&(name, value)| fastest.axes.get(name) != Some(value))
            .count()
            == 1
    };
    let is_unknown = |axes: &Axes| {
        !view.eligible.iter().any(|it| it.cell.axes == *axes)
            && !view.in_flight.iter().any(|cell| cell.axes == *axes)
            && in_plane(view, axes).count() < 3
    };
    let planes = view.plan.space.planes().into_iter();
    planes
        .filter(|axes| differs_once(axes) && is_unknown(axes))
        .find_map(|axes| foothold(view, &axes, fastest))
        .or_else(|| {
            // A plane that lost at this batch may still win at a larger one that only it can take.
            let roomier = |it: &&&CellResult| {
                it.cell.axes != fastest.axes && in_plane(view, &it.cell.axes).count() == 1
            };
            let next = |it: &&CellResult| by_model(view, &it.cell.axes).map(|(cell, _)| cell);
            let is_barred = |cell: &Cell| {
                walls(view, &fastest.axes)
                    .iter()
                    .any(|&wall| setting_of(cell).needs_as_much_as(wall))
            };
            view.eligible
                .iter()
                .filter(roomier)
                .filter_map(next)
                .find(is_barred)
        })
}

/// The starts that count against the search. Failed cells say nothing of rates, so only two of them do.
fn starts(view: &View, axes: &Axes) -> usize {
    let succeeded = in_plane(view, axes)
        .filter(|it| it.outcome.succeeded())
        .count();
    in_plane(view, axes).count().min(succeeded + 2) + view.results.scouts().len()
}

fn by_model(view: &View, axes: &Axes) -> Option<(Cell, Motive)> {
    // The model knows nothing of what made these fail, and would go on picking their like.
    let unexplained = in_plane(view, axes).filter(|it| {
        it.outcome
            .cause()
            .is_some_and(|cause| cause != Cause::GpuOom)
    });
    // The sixth start is the confirmation, which may itself go to a new cell.
    let is_time_to_confirm =
        view.plan.confirm == 1 && starts(view, axes) >= USUAL_CELLS && view.none_is_confirmed();
    if is_time_to_confirm || unexplained.count() >= USUAL_CELLS {
        return None;
    }
    let (setting, motive) = ask(view, axes, |plane| plane.next())?;
    // A confirmation moves the figures a little, which is no reason to search again.
    let is_proven = view
        .cells()
        .any(|it| it.count(Purpose::Confirmation) >= view.plan.confirm.max(1) as usize)
        && Choice::of(&view.eligible, view.plan.tolerance)?
            .best
            .is_confirmed();
    (!is_proven || motive == Motive::PredictedFaster).then(|| (cell_in(axes, setting), motive))
}

/// The cell to confirm: `ahead`, or one that the model trusts more.
pub(super) fn favourite(view: &View, ahead: &Cell) -> Cell {
    let setting = ask(view, &ahead.axes, |plane| {
        plane.favourite(setting_of(ahead))
    });
    cell_in(&ahead.axes, setting.unwrap_or(setting_of(ahead)))
}

fn ask<T>(view: &View, axes: &Axes, question: impl Fn(&Plane) -> Option<T>) -> Option<T> {
    let fitted = Fitted::of_cells(view.results, view.plan, |cell| cell.axes == *axes)?;
    let usable = view.eligible.iter().filter(|it| it.cell.axes == *axes);
    let usable: Vec<_> = usable.filter_map(|it| measured(it)).collect();
    let top = usable.iter().map(|it| it.setting.batch).max()?;
    // Whatever made a larger batch of the range fail is likely to meet a still larger one too.
    let mut walls = walls(view, axes);
    let is_larger = |batch: u32| batch > top && view.plan.space.batch.contains(&batch);
    let failed =
        in_plane(view, axes).filter(|it| !it.outcome.succeeded() && is_larger(it.cell.batch_size));
    walls.extend(failed.map(|it| setting_of(&it.cell)));
    let mut open = open_in(view, axes);
    open.retain(|setting| {
        fitted.batches.contains(&setting.batch)
            && !walls.iter().any(|&wall| setting.needs_as_much_as(wall))
    });
    let in_flight = view.in_flight.iter().filter(|cell| cell.axes == *axes);
    let plane = Plane {
        model: &fitted.model,
        known: Known {
            measured: &usable,
            samples: view.results.facts().and_then(|facts| facts.dataset_size),
            most_workers: *view.plan.space.workers.last()?,
        },
        open: &open,
        too_large: walls
            .iter()
            .map(|wall| wall.batch)
            .filter(|&batch| batch > top)
            .min(),
        limit_mb: fitted.limit_mb,
        tolerance: view.plan.tolerance,
        starts: starts(view, axes) + in_flight.count(),
        usual_starts: USUAL_CELLS * view.plan.confirm.max(1) as usize,
    };
    question(&plane)
}

//! The trials of `tune`: a scout, and then its winner in a process of its own. Where a job cannot be
//! scouted, each cell that the model picks takes a process.

use orchestrate_protocol::scout::Obstacle;

use super::{Assignment, Search, View, mistakes, per_cell, proof};
use crate::cell::{Axes, Cell};
use crate::measure::Effort;
use crate::model::{Setting, USUAL_CELLS};
use crate::rank::{Choice, all_ran_the_same};
use crate::results::CellResult;
use crate::scout::{Brief, director};
use crate::scouting::{Scouting, Stage, cell_in};
use crate::trial::Purpose;

pub struct Tune;

impl Search for Tune {
    fn next(&self, view: &View) -> Option<Assignment> {
        let Scouting { brief, stage, axes } = Scouting::of(view.results, view.plan);
        match stage {
            Stage::Scout => scout(view, brief, &axes),
            Stage::Winner(setting) => prove_winner(view, &brief, cell_in(&axes, setting)),
            Stage::PerCell(obstacle) => cell_by_cell(view).map(|it| diagnosing(it, obstacle)),
        }
    }

    fn next_beside(&self, view: &View, _fits: &dyn Fn(&Cell) -> bool) -> Option<Assignment> {
        match Scouting::of(view.results, view.plan).stage {
            Stage::PerCell(obstacle) => per_cell::next(view).map(|it| diagnosing(it, obstacle)),
            Stage::Scout | Stage::Winner(_) => None,
        }
    }

    fn trials_left(&self, view: &View) -> usize {
        let search = match Scouting::of(view.results, view.plan).stage {
            Stage::Scout => 1,
            Stage::Winner(_) => 0,
            Stage::PerCell(_) => {
                let usual = USUAL_CELLS.saturating_sub(view.cells().count());
                view.open_cells().take(usual).count()
            }
        };
        let done = view.cells().map(|it| it.count(Purpose::Confirmation));
        search + (view.plan.confirm as usize).saturating_sub(done.sum())
    }
}

/// The process is given a cell too, which it measures if it turns out unable to scout.
fn scout(view: &View, brief: Brief, axes: &Axes) -> Option<Assignment> {
    let mut assignment = if brief.log.job == Default::default() {
        per_cell::next(view)?
    } else {
        // Its first step is an ordinary one, so that must be at a batch that is known to fit.
        let known = brief.replayed().into_iter().min();
        let next = director::next(&brief)?.setting.batch;
        let workers = per_cell::first_workers(&view.plan.space);
        view.search(cell_in(axes, Setting::new(known.unwrap_or(next), workers)))
    };
    assignment.own_setting_first = view.results.trials().next().is_none();
    assignment.plain = true;
    assignment.checks = view.checks_for(&assignment.cell);
    assignment.scout = Some(Box::new(brief));
    Some(assignment)
}

/// Where no process set out to scout, the search's own trials sample the job. All do, so that they compare.
fn diagnosing(assignment: Assignment, obstacle: Option<Obstacle>) -> Assignment {
    let had_no_scout = matches!(obstacle, None | Some(Obstacle::Axes));
    Assignment {
        diagnoses: had_no_scout && assignment.purpose == Purpose::Search,
        ..assignment
    }
}

fn confirm(view: &View, cell: Cell) -> Assignment {
    Assignment {
        plain: true,
        checks: view.checks_for(&cell),
        ..view.assign(cell, Purpose::Confirmation, Effort::CONFIRM)
    }
}

fn prove_winner(view: &View, brief: &Brief, winner: Cell) -> Option<Assignment> {
    let rounds = view.plan.confirm as usize;
    let Some(result) = view.results.get(&winner) else {
        // Even with no confirmation asked for, only what has run on its own is recommended.
        return Some(match rounds {
            0 => Assignment {
                plain: true,
                checks: view.checks_for(&winner),
                ..view.search(winner)
            },
            _ => confirm(view, winner),
        });
    };
    if proof::rounds_done(result) < rounds {
        return Some(confirm(view, winner));
    }
    let best = Choice::of(&view.eligible, view.plan.tolerance)?.best;
    let is_compared = brief.gain_of(&best.cell).is_some()
        || brief.clear_gain(&best.outcome).is_some()
        || brief
            .baseline()
            .is_some_and(|baseline| brief.log.rules_out(baseline));
    let baseline = if is_compared {
        None
    } else {
        proof::baseline(view)
    };
    baseline.or_else(|| proof::last_trials(view, best))
}

fn cell_by_cell(view: &View) -> Option<Assignment> {
    // The user's own setting has to run anyway, and the model learns from it as from any other.
    if view.leaders.is_some()
        && mistakes::contrast(view).is_none()
        && let Some(baseline) = proof::baseline(view)
    {
        return Some(baseline);
    }
    per_cell::next(view).or_else(|| match view.plan.confirm {
        1 if view.disturbed().is_none() && view.plan.space.size() > 1 => prove_once(view),
        _ => proof::next(view),
    })
}

/// One confirmation of the model's favourite. If that leaves another cell ahead, it gets one too, while starts are left.
fn prove_once(view: &View) -> Option<Assignment> {
    if all_ran_the_same(view.cells()) {
        return None;
    }
    let best = Choice::of(&view.eligible, view.plan.tolerance)?.best;
    if view.none_is_confirmed() {
        return Some(confirm(view, per_cell::favourite(view, &best.cell)));
    }
    let has_starts = view.results.trials().count() <= USUAL_CELLS;
    let ahead = match &view.leaders {
        Some(leaders) if has_starts => Some(leaders.best),
        _ => None,
    };
    let is_due = |result: &&CellResult| proof::rounds_done(result) == 0;
    match [best].into_iter().chain(ahead).find(is_due) {
        Some(due) => Some(confirm(view, due.cell.clone())),
        None => proof::last_trials(view, best),
    }
}

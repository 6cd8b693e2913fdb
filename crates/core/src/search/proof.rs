//! After the search: confirm the finalists, measure the baseline, check the winner with a plain
//! start, and soak it.

use tracing::debug;

use super::{Assignment, View};
use crate::checks::steps_to_outlast;
use crate::measure::{Effort, HOST_WANDER, Rule};
use crate::plan::Plan;
use crate::rank::{Choice, all_ran_the_same, baseline_cell, leanest_fed};
use crate::results::CellResult;
use crate::soak;
use crate::stats::largest;
use crate::trial::Purpose;

/// How many cells go through every round of confirmation.
const FINALISTS: usize = 2;
/// How many may begin it on the strength of one run.
const PLACES: usize = 3;
/// The most cells that take part, if the order keeps changing.
const MOST_CONFIRMED: usize = 5;
/// Finalists whose trials take more seconds than this run once only. A second run costs more than it tells.
const SLOW_TRIAL: f64 = 12.0;
/// A failure that is not about memory would meet every cell. So many soaks are enough to know.
const MOST_SOAKS: usize = 4;

/// Once no cell is left to search: measures a disturbed one again, or else proves the winner.
pub(super) fn next(view: &View) -> Option<Assignment> {
    match view.disturbed() {
        Some(cell) => Some(view.search(cell)),
        None => prove(view),
    }
}

pub(super) fn trials_left(view: &View) -> usize {
    let done = view.cells().map(|it| it.count(Purpose::Confirmation));
    let wanted = FINALISTS.min(view.plan.space.size() - 1) * view.plan.confirm as usize;
    wanted.saturating_sub(done.sum())
}

fn prove(view: &View) -> Option<Assignment> {
    if all_ran_the_same(view.cells()) {
        return None;
    }
    let best = Choice::of(&view.eligible, view.plan.tolerance)?.best;
    debug!("no cell is left to search, and {} leads", best.cell);
    confirmation(view, best)
        .or_else(|| baseline(view))
        .or_else(|| plain_check(view, best))
        .or_else(|| last_trials(view, best))
}

/// The cells to confirm as things stand: the leader's closest rival, the leader with the fewest workers
/// that keep up, and the leader.
fn finalists<'a>(view: &View<'a>) -> Option<Vec<&'a CellResult>> {
    let (cells, tolerance) = (&view.eligible, view.plan.tolerance);
    let entered = entered(view);
    // If every finalist has slowed down, so has the host, and the other first runs are too high as well.
    let host = largest(cells.iter().filter_map(|it| it.moved())).map_or(1.0, |it| it.min(1.0));
    // The highest of many single runs is mostly luck. Once the places are taken, it takes a clear lead to get one.
    let rate = |it: &CellResult| match entered {
        _ if it.is_confirmed() => it.rate(),
        ..PLACES => it.rate(),
        PLACES..MOST_CONFIRMED => {
            let error = it.outcome.speed()?.ips_error.unwrap_or(0.0);
            Some(host * it.rate()? * (1.0 - 2.0 * error))
        }
        _ => None,
    };
    let leaders = Choice::among(cells, tolerance, rate)?;
    let close = (1.0 - HOST_WANDER) * leaders.threshold;
    let rival = cells
        .iter()
        .filter(|it| it.cell != leaders.best.cell)
        .filter_map(|&it| Some((it, rate(it)?)))
        .filter(|&(it, rate)| rate >= close || it.is_confirmed())
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let lean = leanest_fed(cells, leaders.best, tolerance)
        .filter(|it| it.is_confirmed() || entered < MOST_CONFIRMED);
    let others = rival.map(|(it, _)| it).into_iter().chain(lean);
    Some(others.chain([leaders.best]).collect())
}

/// How many cells have been confirmed since the last search. Finalists of narrower ranges take no place.
fn entered(view: &View) -> usize {
    let latest = |it: &CellResult, purpose| {
        let trials = it.trials.iter().filter(|trial| trial.purpose == purpose);
        trials.map(|trial| trial.sequence).max().unwrap_or(0)
    };
    let searched = view.cells().map(|it| latest(it, Purpose::Search)).max();
    let is_recent = |it| latest(it, Purpose::Confirmation) >= searched.unwrap_or(0);
    let confirmed = view.eligible.iter().filter(|it| it.is_confirmed());
    confirmed.filter(|it| is_recent(it)).count()
}

/// Confirmation runs so far. A disturbed one is made up for, once.
pub(super) fn rounds_done(result: &CellResult) -> usize {
    let runs = || {
        result
            .trials
            .iter()
            .filter(|trial| trial.purpose == Purpose::Confirmation)
    };
    runs().count() - usize::from(runs().any(|trial| trial.outcome.disturbed.is_some()))
}

fn is_slow(result: &CellResult) -> bool {
    result
        .trials
        .iter()
        .any(|trial| trial.wall_seconds > SLOW_TRIAL)
}

/// The finalists take turns, so that a slow minute of the machine hits them all alike. The leader's
/// last turn starts plainly, and so is its check too. So does a slow rival's: an import costs less than
/// the further trial that it would need if it won.
fn confirmation(view: &View, best: &CellResult) -> Option<Assignment> {
    if view.plan.space.size() == 1 {
        return None;
    }
    let (finalists, rounds) = (finalists(view)?, view.plan.confirm as usize);
    let once_will_do =
        rounds <= Plan::default().confirm as usize && finalists.iter().all(|s| is_slow(s));
    let wanted = if once_will_do { rounds.min(1) } else { rounds };
    let is_due = |result: &&CellResult| rounds_done(result) < wanted;
    let last_turn = |result: &CellResult| {
        let last = result.trials.last()?;
        result.is_confirmed().then_some(last.sequence)
    };
    let next = finalists
        .iter()
        .copied()
        .filter(is_due)
        .min_by_key(|s| (rounds_done(s), last_turn(s)));
    let due = next.or(Some(best).filter(is_due))?;
    let may_win = finalists.last()?.cell == due.cell || once_will_do;
    let is_last = rounds_done(due) + 1 == wanted;
    let leads = finalists.last()?.cell == due.cell;
    Some(Assignment {
        plain: is_last && may_win && is_unchecked(view, due),
        checks: view.checks_for(&due.cell).filter(|_| is_last && leads),
        ..view.assign(due.cell.clone(), Purpose::Confirmation, Effort::CONFIRM)
    })
}

fn is_unchecked(view: &View, result: &CellResult) -> bool {
    result.trials.iter().all(|trial| trial.forked) && view.plan.soak_seconds.is_none()
}

pub(super) fn baseline(view: &View) -> Option<Assignment> {
    let cell = baseline_cell(view.results, view.plan)?;
    let rough = view.results.get(&cell).map_or(view.is_open(&cell), |s| {
        s.outcome.stopped_early() && s.count(Purpose::Baseline) == 0
    });
    rough.then(|| view.assign(cell, Purpose::Baseline, Effort::SEARCH))
}

fn plain_check(view: &View, best: &CellResult) -> Option<Assignment> {
    is_unchecked(view, best).then(|| check(view, best))
}

fn check(view: &View, best: &CellResult) -> Assignment {
    Assignment {
        checks: view.checks_for(&best.cell),
        ..view.assign(best.cell.clone(), Purpose::Check, Effort::CONFIRM)
    }
}

/// What the winner has yet to come through: the checks if none of its trials made them, and the soak.
pub(super) fn last_trials(view: &View, best: &CellResult) -> Option<Assignment> {
    let is_checkable = best.trials.last()?.facts.checkable;
    let checks = view.checks_for(&best.cell).filter(|_| is_checkable);
    checks
        .map(|_| check(view, best))
        .or_else(|| outlast(view, best))
        .or_else(|| soak(view, best))
}

fn outlast(view: &View, best: &CellResult) -> Option<Assignment> {
    let steps = steps_to_outlast(view.results, view.plan, best)?;
    // A job that ends before that step gets no more tries.
    if view.plan.no_checks || best.count(Purpose::Check) > 1 {
        return None;
    }
    let mut assignment = view.assign(best.cell.clone(), Purpose::Check, Effort::SEARCH);
    (assignment.rule.warmup_steps, assignment.rule.measure_steps) = (Some(1), Some(steps));
    Some(assignment)
}

/// A soak starts plainly, so it is the check too.
fn soak(view: &View, best: &CellResult) -> Option<Assignment> {
    let soaks: usize = view.cells().map(|result| result.count(Purpose::Soak)).sum();
    let seconds = view.plan.soak_seconds?;
    if soak::is_done(best, view.plan) || soaks >= MOST_SOAKS {
        return None;
    }
    let rule = Rule {
        soak_seconds: Some(seconds),
        ..Rule::adaptive(Effort::THOROUGH)
    };
    Some(Assignment::new(best.cell.clone(), Purpose::Soak, rule))
}

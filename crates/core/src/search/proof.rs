//! After the search: confirm the finalists, measure the baseline, check the winner with a plain
//! start, and soak it.

use tracing::debug;

use super::curves::doubt;
use super::{Assignment, View};
use crate::cell::Cell;
use crate::measure::{Effort, Rule};
use crate::plan::Plan;
use crate::rank::{Choice, all_ran_the_same, baseline_cell};
use crate::results::CellResult;
use crate::trial::Purpose;

/// How many cells go through every round of confirmation.
const FINALISTS: usize = 2;
/// How many may begin it, where trials are quick and steady.
const QUICK_FINALISTS: usize = 3;
/// Two more runs will not tell a cell from its rivals if its interval is wider than this share of its rate.
const UNSTEADY: f64 = 0.3;
/// The most cells that take part, if the order keeps changing.
const MOST_CONFIRMED: usize = 5;
/// A cell below this share of a tie is no finalist.
const CLOSE: f64 = 0.9;
/// Finalists whose trials take more seconds than this run once only. A second run costs more than it tells.
const SLOW_TRIAL: f64 = 12.0;
/// A failure that is not about memory would meet every cell. So many soaks are enough to know.
const MOST_SOAKS: usize = 4;

/// Measures the cell if there is one. After the last, it proves the winner.
pub(super) fn measure_or_prove(view: &View, unmeasured: Option<Cell>) -> Option<Assignment> {
    match unmeasured.or_else(|| view.disturbed()) {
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
        .or_else(|| soak(view, best))
}

/// The cells to confirm as things stand: the leader's closest rival, and then the leader.
fn finalists<'a>(view: &View<'a>) -> Option<Vec<&'a CellResult>> {
    let entered = view
        .eligible
        .iter()
        .filter(|result| result.is_confirmed())
        .count();
    let places = |result: &CellResult| match is_slow(result) || doubt(result) > UNSTEADY {
        true => FINALISTS,
        false => QUICK_FINALISTS,
    };
    // The highest of many single runs is mostly luck. Once the places are taken, it takes a clear lead to get one.
    let rate = |result: &CellResult| {
        if result.is_confirmed() || entered < places(result) {
            result.outcome.ips()
        } else if entered < MOST_CONFIRMED {
            Some(result.outcome.ips_bounds()?.0)
        } else {
            None
        }
    };
    let leaders = Choice::among(&view.eligible, view.plan.tolerance, rate)?;
    let is_rival = |result: &&CellResult| {
        let is_close = rate(result).is_some_and(|rate| rate >= CLOSE * leaders.threshold);
        result.cell != leaders.best.cell && (is_close || result.is_confirmed())
    };
    let rate = |result: &CellResult| rate(result).unwrap_or(0.0);
    let fastest = view
        .eligible
        .iter()
        .copied()
        .filter(is_rival)
        .max_by(|a, b| rate(a).total_cmp(&rate(b)));
    // If none is faster than the leader, what could still change the answer is a tie with fewer workers.
    let may_tie = |result: &&CellResult| {
        (result.is_confirmed() || entered < FINALISTS)
            && result
                .outcome
                .reader_ratio()
                .is_none_or(|waits| waits < 0.01)
            && result
                .outcome
                .interval()
                .is_some_and(|(_, high)| high >= leaders.threshold)
            && 2 * result.cell.num_workers <= leaders.best.cell.num_workers
    };
    let thrifty = view
        .eligible
        .iter()
        .copied()
        .filter(is_rival)
        .filter(may_tie)
        .min_by_key(|s| s.cell.num_workers);
    let rival = if leaders.fastest().cell == leaders.best.cell {
        thrifty.or(fastest)
    } else {
        fastest
    };
    Some(rival.into_iter().chain([leaders.best]).collect())
}

/// Confirmation runs so far. A disturbed one is made up for, once.
fn rounds_done(result: &CellResult) -> usize {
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
    let plain = rounds_done(due) + 1 == wanted && may_win && is_unchecked(view, due);
    Some(Assignment {
        plain,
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
    is_unchecked(view, best)
        .then(|| view.assign(best.cell.clone(), Purpose::Check, Effort::CONFIRM))
}

/// A soak starts plainly, so it is the check too.
fn soak(view: &View, best: &CellResult) -> Option<Assignment> {
    let soaks: usize = view.cells().map(|result| result.count(Purpose::Soak)).sum();
    let seconds = view.plan.soak_seconds?;
    if best.count(Purpose::Soak) > 0 || soaks >= MOST_SOAKS {
        return None;
    }
    let rule = Rule {
        soak_seconds: Some(seconds),
        ..Rule::adaptive(Effort::THOROUGH)
    };
    Some(Assignment::new(best.cell.clone(), Purpose::Soak, rule))
}

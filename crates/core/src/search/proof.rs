//! After the search: confirm the finalists, measure the baseline, check the winner with a plain
//! start, and soak it.

use super::curves::doubt;
use super::{Assignment, View};
use crate::measure::{Effort, Rule};
use crate::plan::Plan;
use crate::rank::{Choice, all_ran_the_same, baseline_cell};
use crate::results::Standing;
use crate::trial::Purpose;

/// How many cells go through every round of confirmation.
pub const FINALISTS: usize = 2;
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

pub(super) fn next(view: &View) -> Option<Assignment> {
    if all_ran_the_same(view.standings()) {
        return None;
    }
    let best = Choice::of(&view.eligible, view.plan.tolerance)?.best;
    confirmation(view, best)
        .or_else(|| baseline(view))
        .or_else(|| plain_check(view, best))
        .or_else(|| soak(view, best))
}

/// The cells to confirm as things stand: the leader's closest rival, and then the leader.
fn finalists<'a>(view: &View<'a>) -> Option<Vec<&'a Standing>> {
    let entered = view
        .eligible
        .iter()
        .filter(|standing| standing.is_confirmed())
        .count();
    let places = |standing: &Standing| match is_slow(standing) || doubt(standing) > UNSTEADY {
        true => FINALISTS,
        false => QUICK_FINALISTS,
    };
    // The highest of many single runs is mostly luck. Once the places are taken, it takes a clear lead to get one.
    let rate = |standing: &Standing| match standing.is_confirmed() || entered < places(standing) {
        true => standing.outcome.ips,
        false => Some(
            standing
                .outcome
                .ips_bounds()
                .filter(|_| entered < MOST_CONFIRMED)?
                .0,
        ),
    };
    let leaders = Choice::among(&view.eligible, view.plan.tolerance, rate)?;
    let is_rival = |standing: &&Standing| {
        let close = Some(CLOSE * leaders.threshold);
        standing.cell != leaders.best.cell && (rate(standing) >= close || standing.is_confirmed())
    };
    let rate = |standing: &Standing| rate(standing).unwrap_or(0.0);
    let fastest = view
        .eligible
        .iter()
        .copied()
        .filter(is_rival)
        .max_by(|a, b| rate(a).total_cmp(&rate(b)));
    // If none is faster than the leader, what could still change the answer is a tie with fewer workers.
    let may_tie = |standing: &&Standing| {
        (standing.is_confirmed() || entered < FINALISTS)
            && standing.outcome.reader_ratio < Some(0.01)
            && standing.outcome.ips_high >= Some(leaders.threshold)
            && 2 * standing.cell.num_workers <= leaders.best.cell.num_workers
    };
    let thrifty = view
        .eligible
        .iter()
        .copied()
        .filter(is_rival)
        .filter(may_tie)
        .min_by_key(|s| s.cell.num_workers);
    let rival = thrifty
        .filter(|_| leaders.fastest().cell == leaders.best.cell)
        .or(fastest);
    Some(rival.into_iter().chain([leaders.best]).collect())
}

/// Confirmation runs so far. A disturbed one is made up for, once.
fn rounds_done(standing: &Standing) -> usize {
    let runs = || {
        standing
            .trials
            .iter()
            .filter(|trial| trial.purpose == Purpose::Confirmation)
    };
    runs().count() - usize::from(runs().any(|trial| trial.outcome.disturbed.is_some()))
}

fn is_slow(standing: &Standing) -> bool {
    standing
        .trials
        .iter()
        .any(|trial| trial.wall_seconds > SLOW_TRIAL)
}

/// The finalists take turns, so that a slow minute of the machine hits them all alike. The leader's
/// last turn starts plainly, and so is its check too. So does a slow rival's: an import costs less than
/// the further trial that it would need if it won.
fn confirmation(view: &View, best: &Standing) -> Option<Assignment> {
    if view.plan.space.size() == 1 {
        return None;
    }
    let (finalists, rounds) = (finalists(view)?, view.plan.confirm as usize);
    let once_will_do =
        rounds <= Plan::default().confirm as usize && finalists.iter().all(|s| is_slow(s));
    let wanted = if once_will_do { rounds.min(1) } else { rounds };
    let is_due = |standing: &&Standing| rounds_done(standing) < wanted;
    let last_turn = |standing: &Standing| {
        standing
            .trials
            .last()
            .filter(|_| standing.is_confirmed())
            .map(|trial| trial.sequence)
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

fn is_unchecked(view: &View, standing: &Standing) -> bool {
    standing.trials.iter().all(|trial| trial.forked) && view.plan.soak_seconds.is_none()
}

pub(super) fn baseline(view: &View) -> Option<Assignment> {
    let cell = baseline_cell(view.results, view.plan)?;
    let rough = view.results.get(&cell).map_or(view.is_open(&cell), |s| {
        s.outcome.stopped_early && s.count(Purpose::Baseline) == 0
    });
    rough.then(|| view.assign(cell, Purpose::Baseline, Effort::SEARCH))
}

fn plain_check(view: &View, best: &Standing) -> Option<Assignment> {
    is_unchecked(view, best)
        .then(|| view.assign(best.cell.clone(), Purpose::Check, Effort::CONFIRM))
}

/// A soak starts plainly, so it is the check too.
fn soak(view: &View, best: &Standing) -> Option<Assignment> {
    let soaks: usize = view
        .standings()
        .map(|standing| standing.count(Purpose::Soak))
        .sum();
    let seconds = view
        .plan
        .soak_seconds
        .filter(|_| best.count(Purpose::Soak) == 0 && soaks < MOST_SOAKS)?;
    let rule = Rule {
        soak_seconds: Some(seconds),
        ..Rule::adaptive(Effort::THOROUGH)
    };
    Some(Assignment::new(best.cell.clone(), Purpose::Soak, rule))
}

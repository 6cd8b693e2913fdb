//! After the search: confirm the finalists, measure the baseline, check the winner with a plain
//! start, and soak it.

use super::{Assignment, View};
use crate::measure::{Effort, Rule};
use crate::rank::{Choice, all_ran_the_same, baseline_cell};
use crate::results::Standing;
use crate::trial::Purpose;

/// How many cells are confirmed, unless their confirmation changes the order.
pub const FINALISTS: usize = 3;
/// How many more may be, when it does.
const LATECOMERS: usize = 2;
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

fn finalists<'a>(view: &View<'a>, best: &'a Standing) -> Option<Vec<&'a Standing>> {
    // The first rates do not change as confirmations come in, so neither does this list.
    let first = Choice::among(&view.eligible, view.plan.tolerance, Standing::first_rate)?;
    let rate = |standing: &Standing| standing.first_rate().unwrap_or(0.0);
    let mut close: Vec<&Standing> =
        view.eligible.iter().copied().filter(|s| rate(s) >= 0.9 * first.threshold).collect();
    close.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let mut list = vec![first.best];
    let add = |list: &mut Vec<&'a Standing>, standing: &'a Standing| {
        if list.iter().all(|listed| listed.cell != standing.cell) {
            list.push(standing);
        }
    };
    close.into_iter().take(FINALISTS).for_each(|standing| add(&mut list, standing));
    list.truncate(FINALISTS);
    view.eligible
        .iter()
        .filter(|standing| standing.is_confirmed())
        .for_each(|standing| add(&mut list, standing));

    let settled =
        list.iter().all(|standing| standing.count(Purpose::Confirmation) >= view.plan.confirm as usize);
    let leaders = view.leaders.as_ref()?;
    if settled && list.len() < FINALISTS + LATECOMERS {
        add(&mut list, leaders.fastest());
        add(&mut list, leaders.best);
    }
    if settled {
        add(&mut list, best);
    }
    Some(list)
}

/// The finalists take turns, so that a slow minute of the machine hits them all alike.
fn confirmation(view: &View, best: &Standing) -> Option<Assignment> {
    let wanted = view.plan.confirm as usize;
    if view.plan.space.size() == 1 {
        return None;
    }
    let done = |standing: &&Standing| {
        let runs = standing.trials.iter().filter(|trial| trial.purpose == Purpose::Confirmation);
        // A disturbed run is made up for, once.
        let (all, disturbed) = runs.fold((0, 0), |(all, disturbed), trial| {
            (all + 1, disturbed.max(usize::from(trial.outcome.disturbed.is_some())))
        });
        all - disturbed
    };
    let due =
        finalists(view, best)?.into_iter().min_by_key(done).filter(|standing| done(standing) < wanted)?;
    Some(view.assign(due.cell.clone(), Purpose::Confirmation, Effort::CONFIRM))
}

fn baseline(view: &View) -> Option<Assignment> {
    let cell = baseline_cell(view.results, view.plan)?;
    let rough = view
        .results
        .get(&cell)
        .map_or(view.is_open(&cell), |s| s.outcome.stopped_early && s.count(Purpose::Baseline) == 0);
    rough.then(|| view.assign(cell, Purpose::Baseline, Effort::SEARCH))
}

fn plain_check(view: &View, best: &Standing) -> Option<Assignment> {
    let unchecked = best.trials.iter().all(|trial| trial.forked) && view.plan.soak_seconds.is_none();
    unchecked.then(|| view.assign(best.cell.clone(), Purpose::Check, Effort::CONFIRM))
}

/// A soak starts plainly, so it is the check too.
fn soak(view: &View, best: &Standing) -> Option<Assignment> {
    let soaks: usize = view.standings().map(|standing| standing.count(Purpose::Soak)).sum();
    let seconds = view.plan.soak_seconds.filter(|_| best.count(Purpose::Soak) == 0 && soaks < MOST_SOAKS)?;
    let rule = Rule { soak_seconds: Some(seconds), ..Rule::adaptive(Effort::THOROUGH) };
    Some(Assignment { cell: best.cell.clone(), purpose: Purpose::Soak, rule })
}

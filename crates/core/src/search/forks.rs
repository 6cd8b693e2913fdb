//! Forked trials start fast, but are believed only as long as plain starts bear them out.

use super::View;
use crate::cell::Cell;
use crate::failure::handling;
use crate::measure::LOSER_SECONDS;
use crate::pool::measured_seconds;
use crate::results::{CellResult, Results};
use crate::trial::{Purpose, Trial};

/// Two honest runs of one cell can differ by this much.
const HONEST_GAP: f64 = 0.15;

/// A cell that needs a plain start before its forked trials can be judged.
pub(super) fn in_doubt(view: &View) -> Option<Cell> {
    let needs_second_opinion = |result: &&CellResult| {
        rate_objections(result) == (1, 1) && result.count(Purpose::Check) < 2
    };
    doubtful_failure(view).or_else(|| Some(view.cells().find(needs_second_opinion)?.cell.clone()))
}

/// A cell whose forked trial failed in a way that the fork could have caused, and no plain trial has.
fn doubtful_failure(view: &View) -> Option<Cell> {
    let kind = |trial: &Trial| trial.outcome.failure().map(|it| (it.cause, it.signature()));
    let doubtful = |trial: &&Trial| {
        let cause = trial.outcome.cause();
        trial.forked && cause.is_some_and(|cause| handling(cause).fork_may_cause)
    };
    let seen_plain = |trial: &Trial| {
        view.results.trials().any(|other| {
            !other.forked
                && other.outcome.cause() == trial.outcome.cause()
                && kind(other) == kind(trial)
        })
    };
    let unchecked = view
        .cells()
        .filter(|result| result.count(Purpose::Check) == 0);
    unchecked
        .flat_map(|result| &result.trials)
        .filter(doubtful)
        .find(|trial| !seen_plain(trial))
        .map(|trial| trial.outcome.cell())
}

/// A cell in which plain starts contradict the forked ones. A rate can be off by chance, and running
/// every forked trial again is costly, so that takes two of them.
pub fn forks_disagree(results: &Results) -> Option<&Cell> {
    let contradicted = results.cells().find(|result| {
        let (forked, checks) = forks_and_checks(result);
        let objects = |plain: &&Trial| match plain.outcome.succeeded() {
            true => forked
                .iter()
                .any(|fork| !fork.outcome.succeeded() || fork.outcome.ran() != plain.outcome.ran()),
            false => forked.iter().all(|fork| fork.outcome.succeeded()),
        };
        checks.iter().any(objects) || rate_objections(result).0 >= 2
    });
    contradicted.map(|result| &result.cell)
}

/// A cell's undisturbed forked trials, and the plain ones that can be held against them.
fn forks_and_checks(result: &CellResult) -> (Vec<&Trial>, Vec<&Trial>) {
    let quiet = result
        .trials
        .iter()
        .filter(|trial| trial.outcome.disturbed.is_none());
    let (forked, mut checks): (Vec<_>, Vec<_>) = quiet.partition(|trial| trial.forked);
    checks.retain(|trial| match trial.purpose {
        _ if forked.is_empty() => false,
        Purpose::Check | Purpose::Confirmation => true,
        // A soak may fail for having run longer.
        Purpose::Soak => trial.outcome.succeeded(),
        _ => false,
    });
    (forked, checks)
}

/// How many plain starts ran at another rate than every forked one, and of how many.
fn rate_objections(result: &CellResult) -> (usize, usize) {
    let below = |a: &Trial, b: &Trial| {
        let rates = a.outcome.ips().zip(b.outcome.ips());
        let bounds = a.outcome.ips_bounds().zip(b.outcome.ips_bounds());
        // A few milliseconds of steps can lose most of their time to another process.
        let is_brief = measured_seconds(&a.outcome).is_some_and(|it| it < LOSER_SECONDS);
        !is_brief
            && bounds.is_some_and(|((_, high), (low, _))| high < low)
            && rates.is_some_and(|(a, b)| a * (1.0 + HONEST_GAP) < b)
    };
    let (forked, checks) = forks_and_checks(result);
    let differs = |plain: &&&Trial| {
        forked
            .iter()
            .all(|fork| below(plain, fork) || below(fork, plain))
    };
    (checks.iter().filter(differs).count(), checks.len())
}

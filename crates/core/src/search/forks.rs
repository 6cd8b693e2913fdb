//! Forked trials start fast, but are believed only as long as plain starts bear them out.

use super::View;
use crate::cell::Cell;
use crate::failure::signature;
use crate::results::Results;
use crate::trial::{Cause, Purpose, Trial};

/// Two honest runs of one cell can differ by this much.
const HONEST_GAP: f64 = 0.15;

/// A cell whose forked trial failed in a way that the fork could have caused, and no plain trial has.
pub(super) fn doubtful_failure(view: &View) -> Option<Cell> {
    let kind = |trial: &Trial| (trial.outcome.cause, trial.outcome.error.as_deref().map(signature));
    let doubtful = |trial: &&Trial| {
        trial.forked
            && matches!(trial.outcome.cause, Some(Cause::Crash | Cause::BadConfig | Cause::Hang | Cause::Nan))
    };
    let seen_plain = |trial: &Trial| {
        view.results.trials().any(|other| {
            !other.forked && other.outcome.cause == trial.outcome.cause && kind(other) == kind(trial)
        })
    };
    let unchecked = view.standings().filter(|standing| standing.count(Purpose::Check) == 0);
    unchecked
        .flat_map(|standing| &standing.trials)
        .filter(doubtful)
        .find(|trial| !seen_plain(trial))
        .map(|trial| trial.outcome.cell())
}

/// A cell in which a plain start contradicts every forked one.
pub fn forks_disagree(results: &Results) -> Option<&Cell> {
    let contradicted = results.standings().find(|standing| {
        let quiet = || standing.trials.iter().filter(|trial| trial.outcome.disturbed.is_none());
        let forked = || quiet().filter(|trial| trial.forked);
        // A soak may fail for having run longer.
        let mut checks = quiet().filter(|trial| {
            trial.purpose == Purpose::Check || trial.purpose == Purpose::Soak && trial.outcome.succeeded()
        });
        forked().next().is_some()
            && checks.any(|plain| {
                forked().all(|fork| differ(plain, fork))
                    || forked().any(|fork| plain.outcome.succeeded() && fork.outcome.cause.is_some())
            })
    });
    contradicted.map(|standing| &standing.cell)
}

fn differ(a: &Trial, b: &Trial) -> bool {
    let below = |a: &Trial, b: &Trial| {
        let bounds = a.outcome.ips_bounds().zip(b.outcome.ips_bounds());
        bounds.is_some_and(|((_, high), (low, _))| high < low)
            && a.outcome.ips.map(|ips| ips * (1.0 + HONEST_GAP)) < b.outcome.ips
    };
    a.outcome.succeeded() != b.outcome.succeeded()
        || a.outcome.ran() != b.outcome.ran()
        || below(a, b)
        || below(b, a)
}

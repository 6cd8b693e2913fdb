//! The checks as a report gives them: those of the best cell, and those that faster cells failed.

use orchestrate_protocol::checks::{Check, Kind, Standing, Why};

use super::outlast::{rises, steps_taken};
use super::walls::{limit_mb, wall};
use crate::plan::Plan;
use crate::pool::measured_seconds;
use crate::results::{CellResult, Results};
use crate::soak::Soak;
use crate::trial::Trial;

/// A check that a setting died in, or came through above the memory limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Setback {
    pub check: Check,
    pub batch: u32,
    /// The smallest batch that it rules out.
    pub wall: Option<u32>,
}

/// For each kind of check, the failure that rules out most.
pub fn setbacks(results: &Results, plan: &Plan) -> Vec<Setback> {
    let of = |trial: &Trial, check: &Check| {
        let wall = wall(check, trial, plan);
        let has_failed = check.result == Standing::Failed;
        (has_failed && !check.is_beyond_batch || wall.is_some()).then(|| Setback {
            check: check.clone(),
            batch: check.batch.unwrap_or(trial.outcome.batch_size),
            wall,
        })
    };
    let mut all: Vec<Setback> = results
        .trials()
        .filter(|trial| !trial.discarded)
        .flat_map(|trial| {
            trial
                .checks
                .iter()
                .filter_map(move |check| of(trial, check))
        })
        .collect();
    all.sort_by_key(|it| (it.check.check, it.wall.unwrap_or(it.batch)));
    all.dedup_by_key(|it| it.check.check);
    all
}

/// Why the job has no checks.
fn why_none(results: &Results, plan: &Plan) -> Why {
    match results.facts() {
        _ if plan.no_checks => Why::SwitchedOff,
        Some(facts) if facts.checkable => Why::NotRun,
        Some(facts) if facts.is_python() => match facts.num_workers {
            Some(_) => Why::NotRun,
            None => Why::NoLoader,
        },
        _ => Why::ReportsItself,
    }
}

/// What the cell's own trials showed, for a check that was not made.
fn in_passing(kind: Kind, best: &CellResult, results: &Results) -> Option<Check> {
    let is_script = results.facts().is_some_and(|facts| facts.checkable);
    let last_rise = rises(results, best).iter().map(|rise| rise.step).max();
    let why = match kind {
        Kind::Evaluation if best.outcome.evaluated && !is_script => Why::WholeEpoch,
        Kind::WorstBatch if last_rise? <= steps_taken(best) && !is_script => Why::Outlasted,
        _ => return None,
    };
    Some(Check {
        seen: last_rise.filter(|_| why == Why::Outlasted),
        ..Check::new(kind, Standing::Passed, why)
    })
}

/// One entry for each kind of check.
pub fn of_best(best: &CellResult, results: &Results, plan: &Plan) -> Vec<Check> {
    let checked = best.trials.iter().rfind(|trial| !trial.checks.is_empty());
    let made = |kind: Kind| {
        let mut check = checked?.checks.iter().find(|it| it.check == kind)?.clone();
        let need = check
            .vram_mb()
            .map(|mb| mb + check.growth_mb.unwrap_or(0.0));
        if need
            .zip(limit_mb(checked?, plan))
            .is_some_and(|(mb, limit)| mb > limit)
        {
            check.result = Standing::Failed;
        }
        if check.why == Some(Why::SameSize) && best.outcome.batches_vary {
            check = Check::new(kind, Standing::NotChecked, Why::VariesAtRandom);
        }
        Some(check)
    };
    let why = checked.map_or_else(|| why_none(results, plan), |_| Why::ScriptEnded);
    let kinds = [
        Kind::WorstBatch,
        Kind::LastBatch,
        Kind::Evaluation,
        Kind::NextEpoch,
        Kind::HostMemory,
    ];
    let each = kinds.map(|kind| {
        made(kind)
            .or_else(|| in_passing(kind, best, results))
            .unwrap_or(Check::new(kind, Standing::NotChecked, why))
    });
    let (result, why) = match (Soak::of(best, plan), plan.soak_seconds) {
        (Some(Soak::Passed { .. }), _) => (Standing::Passed, None),
        (Some(Soak::Failed(_) | Soak::OverLimit), _) => (Standing::Failed, None),
        (Some(Soak::EndedEarly { .. }), _) => (Standing::NotChecked, Some(Why::ScriptEnded)),
        (None, Some(_)) => (Standing::NotChecked, Some(Why::NotRun)),
        (None, None) => (Standing::NotChecked, Some(Why::NotAsked)),
    };
    let soak = Check {
        check: Kind::Soak,
        result,
        why,
        ..Check::default()
    };
    each.into_iter().chain([soak]).collect()
}

/// What each epoch takes beyond its samples at the cell's rate, to start the workers. `None` if unknown.
pub fn restart_seconds(result: &CellResult) -> Option<f64> {
    let is_counted = |trial: &Trial| {
        let run = &trial.outcome;
        let samples = measured_seconds(run)? * run.ips()?;
        Some(samples >= trial.facts.dataset_size? as f64)
    };
    let last = result.trials.last()?;
    if result.outcome.num_workers == 0 || !last.facts.checkable || is_counted(last) == Some(true) {
        return Some(0.0);
    }
    let mut checks = result.trials.iter().rev().flat_map(|trial| &trial.checks);
    checks.find_map(|check| check.restart_seconds)
}

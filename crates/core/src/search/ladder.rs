//! The order of `vram` and `validate`: up the batches in short trials, until one does not fit.
//! `validate` then trains at the largest that did, and profiles it.

use super::{Assignment, View};
use crate::measure::{Effort, Rule, Task};
use crate::plan::Mode;
use crate::profile::Profiling;
use crate::tools::Ladder;
use crate::trial::Purpose;

pub(super) fn next(view: &View) -> Option<Assignment> {
    let ladder = Ladder::new(view.results, view.plan);
    if let Some(cell) = ladder.next_rung() {
        let mut assignment = view.assign(cell, Purpose::Memory, Effort::SEARCH);
        assignment.rule.task = Task::Memory;
        return Some(assignment);
    }
    let rung = ladder.top().filter(|_| view.plan.mode == Mode::Validate)?;
    let cell = rung.cell.clone();
    let Some(full) = rung.full else {
        let rule = Rule {
            task: Task::Epochs(view.plan.epochs),
            ..Rule::adaptive(Effort::THOROUGH)
        };
        return Some(Assignment::new(cell, Purpose::Epochs, rule));
    };
    let has_profiler = full.outcome.succeeded() && full.facts.versions.contains_key("torch");
    let asked = view
        .plan
        .profiling
        .filter(|_| has_profiler && rung.profiled.is_none())?;
    // A script may have no more steps than the full run took.
    let spare = full.course.map_or(asked.skip, |course| {
        course.steps.saturating_sub(asked.steps)
    });
    let profiling = Profiling {
        skip: asked.skip.min(spare).max(1),
        ..asked
    };
    // The profile is reported before the step that follows it.
    let rule = Rule {
        warmup_steps: Some(1),
        measure_steps: Some(profiling.skip + profiling.steps),
        task: Task::Profile(profiling),
        ..Rule::adaptive(Effort::SEARCH)
    };
    Some(Assignment::new(cell, Purpose::Profile, rule))
}

pub(super) fn trials_left(view: &View) -> usize {
    let ladder = Ladder::new(view.results, view.plan);
    let rungs = if ladder.next_rung().is_some() {
        view.open_cells().count()
    } else {
        0
    };
    let untrained = ladder.top().is_none_or(|rung| rung.full.is_none()) || rungs > 0;
    let after = usize::from(untrained) + usize::from(view.plan.profiling.is_some());
    rungs
        + if view.plan.mode == Mode::Validate {
            after
        } else {
            0
        }
}

//! The plan as it stands once the job has shown how it trains. The stored plan stays what was asked for.

use std::borrow::Cow;

use crate::knobs;
use crate::plan::{Mode, Plan};
use crate::results::Results;
use crate::scouting::Scouting;
use crate::training::{Keeping, Own, needs_checkpointing};

/// For `tune`: with the script's effective batch and the batches that keep it, and with any change of
/// activation checkpointing as its one further axis.
pub fn plan_for<'a>(asked: &'a Plan, results: &Results) -> Cow<'a, Plan> {
    let mut plan = Cow::Borrowed(asked);
    if asked.mode != Mode::Tune {
        return plan;
    }
    let keeping = Keeping::of(asked)
        .given(knobs::found(results))
        .for_script(Own::of(results, asked));
    if keeping.effective != asked.effective_batch {
        let plan = plan.to_mut();
        plan.effective_batch = keeping.effective;
        plan.space.batch = keeping.batches(&asked.space.batch);
    }
    let mut logs = results.scouts().iter().filter_map(|it| it.scout.as_ref());
    if logs.any(|log| !log.switched.is_empty()) || needs_checkpointing(results, &plan) {
        let axes = Scouting::of(results, &plan).axes.into_iter();
        let space = &mut plan.to_mut().space;
        space
            .axes
            .extend(axes.map(|(name, value)| (name, vec![value])));
    }
    plan
}

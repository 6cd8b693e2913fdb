//! The plan as it stands once the job has shown how it trains. The stored plan stays what was asked for.

use std::borrow::Cow;
use std::collections::BTreeSet;

use orchestrate_protocol::knobs::Sets;
use orchestrate_protocol::status::Cause;

use crate::knobs;
use crate::plan::{Mode, Plan};
use crate::results::{CellResult, Results};
use crate::scouting::Scouting;
use crate::training::{Keeping, Own, needs_checkpointing};

/// For `tune`: with the script's effective batch and the batches that keep it, and with any change of
/// activation checkpointing as its one further axis.
pub fn plan_for<'a>(asked: &'a Plan, results: &Results) -> Cow<'a, Plan> {
    let mut plan = Cow::Borrowed(asked);
    if asked.mode != Mode::Tune {
        return plan;
    }
    if let Some(batches) = multiples_of_own(asked, results) {
        plan.to_mut().space.batch = batches;
    }
    if let Some(batches) = from_own_upwards(asked, results) {
        plan.to_mut().space.batch.extend(batches);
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

/// A model may take only multiples of some number, as one that packs its samples in tens does. Multiples of
/// the script's own batch are safe, and take the range's place once every other batch so far has crashed.
fn multiples_of_own(asked: &Plan, results: &Results) -> Option<Vec<u32>> {
    let own = knobs::find(results, Sets::Batch)?.runs;
    let sizes = &asked.space.batch;
    let is_other = |it: &&CellResult| !it.cell.batch_size.is_multiple_of(own);
    let mut others = results.cells().filter(is_other).peekable();
    let crashed = |it: &CellResult| it.outcome.cause() == Some(Cause::Crash);
    if own == 0 || sizes.contains(&own) || others.peek().is_none() || !others.all(crashed) {
        return None;
    }
    let rounded = sizes.iter().map(|size| size / own * own);
    let batches = BTreeSet::from_iter(rounded.filter(|&batch| batch > 0));
    (!batches.is_empty()).then(|| batches.into_iter().collect())
}

/// Where the range that `tune` chose ends below the script's own batch: that batch and a few multiples of it.
/// A scout keeps the range that it began with.
fn from_own_upwards(asked: &Plan, results: &Results) -> Option<[u32; 4]> {
    let own = knobs::find(results, Sets::Batch)?.runs;
    let is_beyond = asked.space.batch.iter().all(|&batch| batch < own);
    let last = own.checked_mul(4)?;
    (asked.any_batch && is_beyond && results.scouts().is_empty())
        .then(|| [own, 2 * own, 3 * own, last])
}

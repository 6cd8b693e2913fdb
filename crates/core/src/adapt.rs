//! The plan as it stands once the job has shown how it trains. The stored plan stays what was asked for.

use std::borrow::Cow;
use std::collections::BTreeSet;

use orchestrate_protocol::knobs::Sets;
use orchestrate_protocol::status::Cause;

use crate::cell::Axes;
use crate::checks::Walls;
use crate::fitted::Fitted;
use crate::knobs;
use crate::model::{Setting, last_step};
use crate::plan::{Mode, Plan};
use crate::results::{CellResult, Results};
use crate::scouting::{Scouting, Stage, cell_in};
use crate::stats::largest;
use crate::training::{Keeping, Own, needs_checkpointing};
use crate::trial::Purpose;

/// For `tune`: with the script's effective batch and the batches that keep it, with any change of
/// activation checkpointing as its one further axis, and with the last steps up to the memory limit.
pub fn plan_for<'a>(asked: &'a Plan, results: &Results) -> Cow<'a, Plan> {
    let mut plan = Cow::Borrowed(asked);
    if asked.mode != Mode::Tune {
        return plan;
    }
    let multiples = multiples_of_own(asked, results);
    let takes_any_size = multiples.is_none();
    if let Some(batches) = multiples {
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
    if takes_any_size && keeping.takes_any_batch() {
        let planned = BTreeSet::from_iter(plan.space.batch.iter().copied());
        let steps = &last_steps(results, &plan) - &planned;
        let plan = plan.to_mut();
        plan.space.batch = Vec::from_iter(&planned | &steps);
        plan.last_steps = Vec::from_iter(steps);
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

/// The batches that have run and those that are next, planned ones among them.
fn last_steps(results: &Results, plan: &Plan) -> BTreeSet<u32> {
    let chosen = results
        .cells()
        .filter(|it| it.count(Purpose::Baseline) < it.trials.len());
    let mut batches = BTreeSet::from_iter(chosen.map(|it| it.cell.batch_size));
    batches.retain(|batch| Some(batch) < plan.space.batch.last());
    let Scouting { brief, stage, .. } = Scouting::of(results, plan);
    batches.extend(brief.batches);
    if let Stage::Winner(setting) = stage {
        batches.insert(setting.batch);
    }
    if matches!(stage, Stage::PerCell(_)) {
        let known = Vec::from_iter(batches.iter().copied());
        let planes = BTreeSet::from_iter(results.cells().map(|it| &it.cell.axes));
        let step_in = |axes| last_step_by_cells(&known, axes, results, plan);
        batches.extend(planes.into_iter().filter_map(step_in));
    }
    batches
}

/// A start is dear, so the memory line is trusted this near to the limit only for one doubling.
fn last_step_by_cells(batches: &[u32], axes: &Axes, results: &Results, plan: &Plan) -> Option<u32> {
    let Fitted {
        model, limit_mb, ..
    } = Fitted::of_cells(results, plan, |cell| cell.axes == *axes)?;
    let walls = Walls::of(results, plan);
    let below = walls.over_limit(axes);
    let fits = |batch| model.fits(batch, limit_mb) && below.is_none_or(|most| batch < most);
    let rate = |batch| {
        let row = plan.space.workers.iter();
        largest(row.map(|&workers| model.rate(Setting::new(batch, workers)))).unwrap_or(0.0)
    };
    let step = last_step(batches, fits, rate, plan.tolerance)?;
    let cell = cell_in(axes, Setting::new(step, 0));
    let is_known = !model.memory.lacks_slope() && model.step.distance(step) <= 1.0;
    (is_known && !walls.rule_out(&cell) && results.ruled_out_by(&cell).is_none()).then_some(step)
}

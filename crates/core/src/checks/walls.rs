//! The batches that checks have ruled out. A check climbs to its batch by rungs, so one failure shows how
//! much would fit, and the search need not step down a cell at a time.

use std::collections::BTreeMap;

use orchestrate_protocol::checks::{Check, Kind, Standing};
use orchestrate_protocol::status::Cause;

use crate::cell::{Axes, Cell};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::results::Results;
use crate::trial::Trial;

#[derive(Debug, Default)]
pub struct Walls {
    /// For each plane, the smallest batch that would not fit.
    too_large: BTreeMap<Axes, u32>,
    /// The same by memory figures alone. A death does not say how much less would do, and these do.
    over_limit: BTreeMap<Axes, u32>,
    /// The batches that leave a last batch on which the job fails.
    bad_remainders: Vec<u32>,
}

/// The most that the allocator may reserve in the job that this trial ran.
pub(super) fn limit_mb(trial: &Trial, plan: &Plan) -> Option<f64> {
    if let Some(log) = &trial.scout {
        return log.limit_mb(plan.max_vram);
    }
    let memory = &trial.outcome.memory;
    Some(plan.vram_limit_mb(memory)? - memory.context_mb())
}

/// The samples at which the rungs' line passes the limit.
fn crossing(check: &Check, limit_mb: f64) -> Option<f64> {
    let rungs = check.rungs.iter();
    let points: Vec<(f64, f64)> = rungs
        .filter_map(|rung| Some((f64::from(rung.samples), rung.vram_mb?)))
        .collect();
    let above = points.iter().position(|&(_, mb)| mb > limit_mb);
    let [(from, low), (to, high)] = match (above, &points[..]) {
        (Some(0), _) => return Some(points[0].0),
        (Some(at), _) => [points[at - 1], points[at]],
        (None, [.., before, last]) if check.result == Standing::Failed => [*before, *last],
        (None, _) => return None,
    };
    (high > low).then(|| from + (to - from) * (limit_mb - low) / (high - low))
}

/// The training batch at which this check has so many samples, if a smaller one would help it.
fn batch_at(samples: f64, check: &Check) -> Option<u32> {
    let is_about_size = matches!(check.check, Kind::WorstBatch | Kind::Evaluation);
    let is_about_workers = matches!(check.cause, Some(Cause::Shm | Cause::OpenFiles));
    if !is_about_size || is_about_workers || check.is_beyond_batch {
        return None;
    }
    let share = samples / f64::from(check.samples?.max(1));
    Some((share * f64::from(check.batch?)).ceil() as u32)
}

fn over_limit(check: &Check, trial: &Trial, plan: &Plan) -> Option<u32> {
    batch_at(crossing(check, limit_mb(trial, plan)?)?, check)
}

/// The smallest training batch that this check shows not to fit.
pub(super) fn wall(check: &Check, trial: &Trial, plan: &Plan) -> Option<u32> {
    let died_at = check.trying.filter(|_| check.result == Standing::Failed);
    let died_at = died_at.and_then(|samples| batch_at(samples.into(), check));
    died_at
        .into_iter()
        .chain(over_limit(check, trial, plan))
        .min()
}

fn lower(known: &mut BTreeMap<Axes, u32>, axes: &Axes, batch: Option<u32>) {
    if let Some(batch) = batch {
        let least = known.entry(axes.clone()).or_insert(batch);
        *least = batch.min(*least);
    }
}

impl Walls {
    pub fn of(results: &Results, plan: &Plan) -> Self {
        let mut walls = Self::default();
        // An OOM beside a neighbour proves nothing, unless the job's own cap was the limit.
        let is_crowded = |it: &Outcome| {
            it.cause() == Some(Cause::GpuOom)
                && it.disturbed.is_some()
                && it.memory.vram_cap_mb.is_none()
        };
        for trial in results
            .trials()
            .filter(|it| !it.discarded && !is_crowded(&it.outcome))
        {
            for check in &trial.checks {
                // What a scout's worst batches showed is in its own log, for each of its planes.
                let is_in_log = trial.scout.is_some() && check.check == Kind::WorstBatch;
                if !is_in_log {
                    let axes = &trial.outcome.axes;
                    lower(&mut walls.too_large, axes, wall(check, trial, plan));
                    lower(&mut walls.over_limit, axes, over_limit(check, trial, plan));
                }
                if (check.check, check.result) == (Kind::LastBatch, Standing::Failed) {
                    walls.bad_remainders.push(trial.outcome.batch_size);
                }
            }
        }
        walls
    }

    pub fn too_large(&self, axes: &Axes) -> Option<u32> {
        self.too_large.get(axes).copied()
    }

    pub fn over_limit(&self, axes: &Axes) -> Option<u32> {
        self.over_limit.get(axes).copied()
    }

    pub fn rule_out(&self, cell: &Cell) -> bool {
        let batch = cell.batch_size;
        self.bad_remainders.contains(&batch)
            || self.too_large(&cell.axes).is_some_and(|wall| batch >= wall)
    }
}

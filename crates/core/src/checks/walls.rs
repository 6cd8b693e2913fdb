//! The batches that checks have ruled out. A check climbs to its batch by rungs, so one failure shows how
//! much would fit, and the search need not step down a cell at a time.

use std::collections::BTreeMap;

use orchestrate_protocol::checks::{Check, Kind, Standing};
use orchestrate_protocol::status::Cause;

use crate::cell::{Axes, Cell};
use crate::outcome::{Memory, Outcome};
use crate::plan::Plan;
use crate::results::Results;
use crate::trial::Trial;

#[derive(Debug, Default)]
pub struct Walls {
    /// For each plane, the smallest batch that would not fit.
    too_large: BTreeMap<Axes, u32>,
    /// The batches that leave a last batch on which the job fails.
    bad_remainders: Vec<u32>,
}

/// The most that the allocator may reserve in the job that this trial ran.
pub(super) fn limit_mb(trial: &Trial, plan: &Plan) -> Option<f64> {
    if let Some(log) = &trial.scout {
        return log.limit_mb(plan.max_vram);
    }
    let Memory {
        peak_vram_mb,
        peak_reserved_mb,
        total_vram_mb,
        vram_cap_mb,
        ..
    } = trial.outcome.memory;
    let context = peak_vram_mb.zip(peak_reserved_mb);
    let context = context.map_or(0.0, |(all, reserved)| all - reserved);
    let of_gpu = plan.max_vram.of(total_vram_mb).map(|mb| mb - context);
    let limits = [of_gpu, plan.max_vram.of(vram_cap_mb)];
    limits.into_iter().flatten().reduce(f64::min)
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

/// The smallest training batch that this check shows not to fit.
pub(super) fn wall(check: &Check, trial: &Trial, plan: &Plan) -> Option<u32> {
    let is_about_size = matches!(check.check, Kind::WorstBatch | Kind::Evaluation);
    let is_about_workers = matches!(check.cause, Some(Cause::Shm | Cause::OpenFiles));
    if !is_about_size || is_about_workers || check.is_beyond_batch {
        return None;
    }
    let died_at = check.trying.filter(|_| check.result == Standing::Failed);
    let over_at = limit_mb(trial, plan).and_then(|mb| crossing(check, mb));
    let samples = died_at.map(f64::from).into_iter().chain(over_at);
    let share = samples.reduce(f64::min)? / f64::from(check.samples?.max(1));
    Some((share * f64::from(check.batch?)).ceil() as u32)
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
                if let Some(wall) = wall(check, trial, plan).filter(|_| !is_in_log) {
                    let known = walls.too_large.entry(trial.outcome.axes.clone());
                    let known = known.or_insert(wall);
                    *known = wall.min(*known);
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

    pub fn rule_out(&self, cell: &Cell) -> bool {
        let batch = cell.batch_size;
        self.bad_remainders.contains(&batch)
            || self.too_large(&cell.axes).is_some_and(|wall| batch >= wall)
    }
}

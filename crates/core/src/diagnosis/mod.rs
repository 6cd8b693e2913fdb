//! Why the best cell is no faster: where a step's time goes, and what in the loader is slow.

mod caps;
mod warnings;

use itertools::Itertools;
use orchestrate_protocol::costs::{Costs, LoaderCost};
use serde::Serialize;

use crate::hardware::Hardware;
use crate::model::{STARVED, octaves};
use crate::outcome::Outcome;
use crate::results::{CellResult, Results};
use crate::scout::Brief;
use crate::trial::Trial;

pub use caps::Cap;
pub use warnings::slow_warnings;

/// Fewer sampled seconds, at 50 looks a second, give no shares worth stating.
const LEAST_SECONDS: f64 = 0.4;
/// A smaller part is not listed.
const LEAST_SHARE: f64 = 0.01;
/// Busy workers also slow a training thread that never waits for them. From this ratio on, that is the limit.
const DRAGGED: f64 = 1.3;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Share {
    pub name: String,
    pub share: f64,
}

/// The parts of a step's time, which add up to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct StepSplit {
    pub data: f64,
    pub copy: Option<f64>,
    pub gpu: Option<f64>,
    /// The rest. Without `gpu`, that is all the model's work.
    pub host: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnosis {
    /// The best cell's rate with a loader that costs nothing.
    pub ceiling_ips: Option<f64>,
    /// The parts of the loader's time, largest first.
    pub costs: Vec<Share>,
    pub step: Option<StepSplit>,
    /// The lines at which the host waits for the GPU, by their share of a step.
    pub stalls: Vec<Share>,
    /// Set where the loader holds the job back.
    pub loader_limit: Option<LoaderLimit>,
    /// In the job's own words.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LoaderLimit {
    /// At most, if the first of `costs` took no time.
    pub without_top_cost_ips: Option<f64>,
    /// How many workers that have a core each would reach the ceiling, on each rank.
    pub workers_for_ceiling: u32,
    pub cap: Option<Cap>,
}

impl Diagnosis {
    /// `best` is `result`'s outcome as it is reported.
    pub fn of(
        best: &Outcome,
        result: &CellResult,
        results: &Results,
        scout: Option<&Brief>,
        hardware: &Hardware,
    ) -> Option<Self> {
        let mut sampled = Costs::default();
        // Another value of an axis may load in another way. Checkpointing, which a scout switches, does not.
        let is_alike = |it: &&Trial| it.scout.is_some() || it.outcome.axes == best.axes;
        for costs in results
            .trials()
            .filter(is_alike)
            .filter_map(|trial| trial.costs.as_ref())
        {
            sampled.add(costs);
        }
        let (ips, waits) = (best.ips()?, best.reader_ratio());
        let ranks = results
            .facts()
            .and_then(|it| it.world_size)
            .unwrap_or(1)
            .max(1);
        let replayed = scout.and_then(|brief| {
            let model = brief.model()?;
            let batch = model.filled(best.batch_size);
            Some(f64::from(batch) / model.step.seconds(batch) * brief.log.ranks())
        });
        let without_waits = waits
            .filter(|&share| share < 1.0)
            .map(|share| ips / (1.0 - share));
        // Busy workers also slow the training thread. With none, a free loader saves only the waits, and a replay
        // that is faster still ran in a faster process.
        let ceiling_ips = match (replayed, without_waits) {
            (Some(replayed), Some(most)) if best.num_workers == 0 => Some(replayed.min(most)),
            _ => replayed.or(without_waits),
        };
        let ceiling_ips = ceiling_ips.map(|rate| rate.max(ips));
        let costs = loader_shares(&sampled.loader);
        let loader_limit = ceiling_ips.zip(waits).and_then(|(ceiling, waits)| {
            let has_drag = best.num_workers > 0 && ceiling > DRAGGED * ips && !costs.is_empty();
            (waits >= STARVED || has_drag).then(|| LoaderLimit {
                cap: match results.workers_repeat() {
                    true => Some(Cap::Unsplit),
                    false => caps::cap(&sampled, best, hardware, ranks),
                },
                ..LoaderLimit::of(best, ips, waits, ceiling, costs.first())
            })
        });
        let lines = result.trials.iter().flat_map(|it| &it.slow_warnings);
        Some(Self {
            ceiling_ips,
            costs,
            step: waits
                .map(|waits| split(best, waits, sampled.copy_seconds, ips / f64::from(ranks))),
            stalls: stalls(&sampled, best.batch_size, 1.0 - waits.unwrap_or(0.0)),
            loader_limit,
            warnings: lines.unique().cloned().collect(),
        })
    }
}

impl LoaderLimit {
    fn of(best: &Outcome, ips: f64, waits: f64, ceiling: f64, top: Option<&Share>) -> Self {
        // With no workers, loading is the part of a step that waits. Workers that limit are always busy.
        let (loading, loaders) = match best.num_workers {
            0 => (waits, waits),
            workers => (1.0, f64::from(workers)),
        };
        Self {
            without_top_cost_ips: top.map(|top| (ips / (1.0 - loading * top.share)).min(ceiling)),
            workers_for_ceiling: (loaders * ceiling / ips).ceil() as u32,
            cap: None,
        }
    }
}

fn largest_first(shares: impl Iterator<Item = Share>) -> Vec<Share> {
    let notable = shares.filter(|it| it.share >= LEAST_SHARE);
    notable
        .sorted_by(|a, b| b.share.total_cmp(&a.share))
        .collect()
}

/// A function counts as a whole, and is named with its slowest line.
fn loader_shares(costs: &[LoaderCost]) -> Vec<Share> {
    let all: f64 = costs.iter().map(|it| it.seconds).sum();
    if all < LEAST_SECONDS {
        return Vec::new();
    }
    let share = |name: &String| {
        let lines = || costs.iter().filter(|it| it.name == *name);
        let slowest = lines().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Share {
            name: match slowest.and_then(|it| it.line.as_ref()) {
                Some(line) => format!("{name} ({line})"),
                None => name.clone(),
            },
            share: lines().map(|it| it.seconds).sum::<f64>() / all,
        }
    };
    largest_first(costs.iter().map(|it| &it.name).unique().map(share))
}

/// NVML's utilisation is the time in which a kernel ran, which leaves out copies.
fn split(best: &Outcome, data: f64, copy_seconds: Option<f64>, ips_of_rank: f64) -> StepSplit {
    let busy = best.usage.avg_gpu_util.map(|percent| percent / 100.0);
    let gpu = busy.map(|share| share.min(1.0 - data));
    let rest = 1.0 - data - gpu.unwrap_or(0.0);
    let copy = copy_seconds.map(|seconds| (seconds * ips_of_rank).min(rest));
    StepSplit {
        data,
        copy,
        gpu,
        host: rest - copy.unwrap_or(0.0),
    }
}

/// From the nearest batch size that was sampled for long enough.
fn stalls(costs: &Costs, batch_size: u32, training_share: f64) -> Vec<Share> {
    let steps = costs.steps.iter().filter(|it| it.seconds >= LEAST_SECONDS);
    let distance = |size: u32| octaves(size.max(1), batch_size);
    let Some(step) = steps.min_by(|a, b| distance(a.batch_size).total_cmp(&distance(b.batch_size)))
    else {
        return Vec::new();
    };
    largest_first(step.stalls.iter().map(|(line, seconds)| Share {
        name: line.clone(),
        share: training_share * seconds / step.seconds,
    }))
}

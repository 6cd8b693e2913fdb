//! Memory before anything runs: from a description of the model, or from a run at other batches.

mod network;
mod recipe;

use std::collections::BTreeMap;

use orchestrate_protocol::status::Cause;
use serde::Serialize;

use crate::cell::Axes;
use crate::hardware::Hardware;
use crate::memory::{Curve, Figure, Pressure, largest_batch};
use crate::outcome::Outcome;
use crate::results::Results;

pub use network::{Images, Network, Transformer};
pub use recipe::{Breakdown, Precision, Recipe};

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// The smallest batch that is this tight, and its percentage of the room.
    Tight(Tightness, u32, f64),
    /// A parameter count was given, and these activations stand in.
    AssumedShape(Transformer),
    RanOutAt(u32),
    /// With the largest measured batch.
    FarFromMeasured(u32),
    ForAxes(Axes),
    NoContext,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tightness {
    Pressure(Pressure),
    OverFree(f64),
    OverTotal,
}

/// With the GiB that their drivers show.
const COMMON_GPUS: [(&str, f64); 10] = [
    ("RTX 4060", 8.0),
    ("RTX 4070", 12.0),
    ("T4", 15.0),
    ("L4", 22.5),
    ("RTX 4090", 24.0),
    ("RTX 5090", 32.0),
    ("A100 40GB", 40.0),
    ("L40S", 45.0),
    ("H100", 79.6),
    ("H200", 140.0),
];

/// The memory that estimates are held against.
#[derive(Clone, Debug, Serialize)]
pub struct Room {
    pub name: String,
    pub total_mb: f64,
    pub free_mb: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    pub batch_size: u32,
    /// Of the estimate's `figure`.
    pub peak_mb: f64,
    pub reserved_mb: Option<f64>,
    pub allocated_mb: Option<f64>,
    pub breakdown: Option<Breakdown>,
    /// Of this machine's room.
    pub room_pct: Option<f64>,
    pub pressure: Option<Pressure>,
    pub fits: Option<bool>,
    /// The common GPUs on which it stays under 90%, smallest first.
    pub gpus_that_fit: Vec<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    pub figure: Figure,
    pub parameters: Option<u64>,
    /// Empty unless the estimate is from a run.
    pub measured_batches: Vec<u32>,
    pub predictions: Vec<Prediction>,
    pub room: Option<Room>,
    /// The largest that stays under 90% of the room.
    pub largest_batch: Option<u32>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
}

impl Estimate {
    pub fn of_recipe(recipe: &Recipe, batches: &[u32], here: &Hardware) -> Self {
        let mut estimate = Self::new(Figure::Process, batches, here, |batch| {
            recipe.at(batch).process_mb()
        });
        estimate.parameters = Some(recipe.parameters());
        for prediction in &mut estimate.predictions {
            let breakdown = recipe.at(prediction.batch_size);
            (prediction.breakdown, prediction.reserved_mb) =
                (Some(breakdown), Some(breakdown.reserved_mb()));
        }
        if let Network::Parameters {
            count,
            seq_len,
            vocab,
        } = recipe.network
        {
            let shape = Transformer::of_size(count, seq_len, vocab);
            estimate.findings.push(Finding::AssumedShape(shape));
        }
        estimate
    }

    /// `None` unless two batches of the run have a figure for memory. With no `batches`, the next two doublings.
    pub fn of_run(results: &Results, batches: Option<&[u32]>, here: &Hardware) -> Option<Self> {
        let succeeded: Vec<&Outcome> = results
            .trials()
            .map(|trial| &trial.outcome)
            .filter(|outcome| outcome.succeeded())
            .collect();
        let figure = Figure::fullest(&succeeded);
        // Only trials that differ in nothing but the batch lie on one curve. Workers take no GPU memory.
        let mut families: BTreeMap<(&Axes, u32), Vec<&Outcome>> = BTreeMap::new();
        for outcome in succeeded {
            let workers = if figure == Figure::HostRam {
                outcome.num_workers
            } else {
                0
            };
            families
                .entry((&outcome.axes, workers))
                .or_default()
                .push(outcome);
        }
        let ((axes, _), family) = families
            .into_iter()
            .max_by_key(|(_, family)| Curve::new(family, figure).batches().len())?;
        let curve = Curve::new(&family, figure);
        let measured = curve.batches();
        let &[_, .., top] = &measured[..] else {
            return None;
        };
        let further = [top.saturating_mul(2), top.saturating_mul(4)];
        let batches = batches.unwrap_or(&further);

        let mut estimate = Self::new(figure, batches, here, |batch| {
            curve.at(batch).unwrap_or(f64::INFINITY)
        });
        for prediction in &mut estimate.predictions {
            let at = |figure| Curve::new(&family, figure).at(prediction.batch_size);
            (prediction.reserved_mb, prediction.allocated_mb) =
                (at(Figure::Reserved), at(Figure::Allocated));
        }
        let is_oom =
            |outcome: &&Outcome| outcome.cause() == Some(Cause::GpuOom) && outcome.axes == *axes;
        let oom = results
            .trials()
            .map(|trial| &trial.outcome)
            .filter(is_oom)
            .map(|o| o.batch_size)
            .min();
        let findings = &mut estimate.findings;
        if let Some(oom) = oom
            && batches.iter().any(|&batch| batch >= oom)
        {
            findings.push(Finding::RanOutAt(oom));
        }
        if batches.iter().any(|&batch| batch / 8 > top) {
            findings.push(Finding::FarFromMeasured(top));
        }
        if !axes.is_empty() {
            findings.push(Finding::ForAxes(axes.clone()));
        }
        if matches!(figure, Figure::Reserved | Figure::Allocated) {
            findings.push(Finding::NoContext);
        }
        Some(Self {
            parameters: results.facts().and_then(|facts| facts.parameters),
            measured_batches: measured,
            ..estimate
        })
    }

    fn new(figure: Figure, batches: &[u32], here: &Hardware, peak_mb: impl Fn(u32) -> f64) -> Self {
        let room = match figure {
            Figure::HostRam => here.ram_mb.map(|total_mb| Room {
                name: "this machine".into(),
                total_mb,
                free_mb: None,
            }),
            _ => here.gpus.first().and_then(|gpu| {
                Some(Room {
                    name: gpu.name.clone(),
                    total_mb: gpu.total_mb?,
                    free_mb: gpu.free_mb,
                })
            }),
        };
        let is_safe =
            |mb: f64, total_mb: f64| Pressure::of(100.0 * mb / total_mb) < Pressure::Critical;
        let predict = |&batch_size: &u32| {
            let peak_mb = peak_mb(batch_size);
            let percent = room.as_ref().map(|room| 100.0 * peak_mb / room.total_mb);
            let roomy = COMMON_GPUS
                .iter()
                .filter(|(_, gib)| figure != Figure::HostRam && is_safe(peak_mb, gib * 1024.0));
            Prediction {
                batch_size,
                peak_mb,
                reserved_mb: None,
                allocated_mb: None,
                breakdown: None,
                room_pct: percent,
                pressure: percent.map(Pressure::of),
                fits: percent.map(|percent| percent <= 100.0),
                gpus_that_fit: roomy.map(|(name, _)| *name).collect(),
            }
        };
        let predictions: Vec<Prediction> = batches.iter().map(predict).collect();
        Self {
            figure,
            parameters: None,
            measured_batches: Vec::new(),
            largest_batch: room
                .as_ref()
                .and_then(|room| largest_batch(|batch| is_safe(peak_mb(batch), room.total_mb))),
            findings: room
                .as_ref()
                .map_or_else(Vec::new, |room| warnings(&predictions, room)),
            predictions,
            room,
        }
    }
}

/// One for the smallest batch that earns each.
fn warnings(predictions: &[Prediction], room: &Room) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut last = Tightness::Pressure(Pressure::Low);
    for it in predictions {
        let percent = 100.0 * it.peak_mb / room.total_mb;
        let tightness = match room.free_mb {
            _ if percent > 100.0 => Tightness::OverTotal,
            Some(free) if it.peak_mb > free => Tightness::OverFree(free),
            _ => Tightness::Pressure(Pressure::of(percent)),
        };
        if tightness != last {
            found.push(Finding::Tight(tightness, it.batch_size, percent));
        }
        last = tightness;
    }
    found
}

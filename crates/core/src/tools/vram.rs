//! The report of `vram`: memory for each batch, and the line through it.

use serde::Serialize;

use super::{BatchRow, Curve, Figure, Ladder, Verdict};
use crate::finding::{Finding, note, warning};
use crate::hardware::Hardware;
use crate::plan::Plan;
use crate::results::Results;

#[derive(Clone, Debug, Serialize)]
pub struct MemoryTable {
    pub parameters: Option<u64>,
    /// Allocated once the model is loaded.
    pub model_vram_mb: Option<f64>,
    pub steps: u64,
    pub batches: Vec<BatchRow>,
    pub untried: Vec<u32>,
    /// What the costs and the limit are of.
    pub figure: Figure,
    pub fixed_mb: Option<f64>,
    pub per_sample_mb: Option<f64>,
    /// Of those that were tried.
    pub largest_batch: Option<u32>,
    pub limit_mb: Option<f64>,
    /// The largest that would keep within `limit_mb`, unless a trial speaks against it.
    pub predicted_largest_batch: Option<u32>,
    pub findings: Vec<Finding>,
}

impl MemoryTable {
    pub fn new(results: &Results, plan: &Plan, hardware: &Hardware) -> Self {
        let ladder = Ladder::new(results, plan);
        let (fitting, batches, facts) = (ladder.fitting(), ladder.rows(), ladder.facts());
        let figure = Figure::fullest(&fitting);
        let curve = Curve::new(&fitting, figure);
        let limit_mb = match figure {
            Figure::HostRam => plan.max_ram_mb.or(plan.max_vram.of(hardware.ram_mb)),
            _ => plan
                .max_vram
                .of(fitting.iter().find_map(|outcome| outcome.total_vram_mb)),
        };
        let first_oom = batches
            .iter()
            .find(|row| row.verdict == Verdict::OutOfMemory)
            .map(|row| row.batch_size);
        let predicted = limit_mb.and_then(|limit| curve.largest_within(limit));

        let mut findings = ladder.findings();
        if let Some(cell) = ladder.next_rung() {
            let message = format!("The run is unfinished: batch {} is next.", cell.batch_size);
            findings.insert(0, warning("unfinished", message));
        }
        if figure == Figure::HostRam && !fitting.is_empty() {
            findings.push(note("host_memory", "The job showed no GPU memory, so the figures are of host memory, which is sampled and can miss a brief peak."));
        } else if !fitting.is_empty() {
            findings.push(note("short_trials", "A few steps do not meet the longest batch or an evaluation. `orchestrate validate` runs whole epochs."));
        }
        let (fixed_mb, per_sample_mb) = curve.costs().unzip();
        Self {
            parameters: facts.parameters,
            model_vram_mb: facts.model_vram_mb,
            steps: plan.warmup_steps.unwrap_or(0) + plan.measure_steps.unwrap_or(0),
            untried: ladder.untried(),
            figure,
            fixed_mb,
            per_sample_mb,
            largest_batch: ladder.top().map(|rung| rung.cell.batch_size),
            limit_mb,
            predicted_largest_batch: predicted
                .filter(|&batch| first_oom.is_none_or(|oom| batch < oom)),
            batches,
            findings,
        }
    }
}

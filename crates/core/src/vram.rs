//! `vram`: a few steps at each batch, their memory, and the line through it.

use serde::Serialize;

use crate::hardware::Hardware;
use crate::memory::{BatchRow, Curve, Figure, Ladder, LadderFinding, Verdict};
use crate::plan::Plan;
use crate::results::Results;
use crate::search::{Assignment, Search, View};

pub struct Vram;

impl Search for Vram {
    fn next(&self, view: &View) -> Option<Assignment> {
        Ladder::new(view.results, view.plan).next_trial(view, view.plan.prune)
    }

    fn trials_left(&self, view: &View) -> usize {
        self.next(view).map_or(0, |_| view.open_cells().count())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Unfinished { next_batch: u32 },
    Ladder(LadderFinding),
    HostMemoryOnly,
    ShortTrials,
}

#[derive(Clone, Debug, Serialize)]
pub struct MemoryTable {
    pub parameters: Option<u64>,
    /// Allocated once the model is loaded.
    pub model_vram_mb: Option<f64>,
    pub steps: u64,
    #[serde(skip)]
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
    #[serde(skip)]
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
            _ => plan.max_vram.of(fitting
                .iter()
                .find_map(|outcome| outcome.memory.total_vram_mb)),
        };
        let first_oom = batches
            .iter()
            .find(|row| row.verdict == Verdict::OutOfMemory)
            .map(|row| row.batch_size);
        let predicted = limit_mb.and_then(|limit| curve.largest_within(limit));

        let mut findings = Vec::new();
        if let Some(cell) = ladder.next_rung(plan.prune) {
            findings.push(Finding::Unfinished {
                next_batch: cell.batch_size,
            });
        }
        findings.extend(ladder.findings().into_iter().map(Finding::Ladder));
        if !fitting.is_empty() {
            findings.push(match figure {
                Figure::HostRam => Finding::HostMemoryOnly,
                _ => Finding::ShortTrials,
            });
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

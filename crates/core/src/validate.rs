//! `validate`: finds the largest batch that fits, trains whole epochs at it, and profiles it.

use orchestrate_protocol::profile::{Profile, Profiling};
use serde::Serialize;

use crate::cell::Cell;
use crate::failure::Failure;
use crate::measure::{Effort, Rule};
use crate::memory::{BatchRow, Figure, Ladder, LadderFinding, Verdict};
use crate::parse::Amount;
use crate::plan::Plan;
use crate::results::Results;
use crate::search::{self, Assignment, Next, Search, View};
use crate::trial::{EpochTotals, Footprint, Purpose, Task, Trial};

pub struct Validate;

impl Search for Validate {
    fn next(&self, view: &View) -> Option<Assignment> {
        let ladder = Ladder::new(view.results, view.plan);
        if let Some(short) = ladder.next_trial(view, true) {
            return Some(short);
        }
        let top = ladder.top()?;
        let Some(full) = top.full else {
            let mut rule = Rule::adaptive(Effort::THOROUGH);
            rule.task = Task::Epochs(view.plan.epochs);
            return Some(Assignment::new(top.cell.clone(), Purpose::Epochs, rule));
        };
        if top.profiled.is_some() || !full.outcome.succeeded() || !has_profiler(full) {
            return None;
        }
        let rule = profile_rule(view.plan.profiling?, full);
        Some(Assignment::new(top.cell.clone(), Purpose::Profile, rule))
    }

    fn trials_left(&self, view: &View) -> usize {
        let ladder = Ladder::new(view.results, view.plan);
        let short = ladder
            .next_rung(true)
            .map_or(0, |_| view.open_cells().count());
        let untrained = short > 0 || ladder.top().is_none_or(|top| top.full.is_none());
        short + usize::from(untrained) + usize::from(view.plan.profiling.is_some())
    }
}

fn has_profiler(trial: &Trial) -> bool {
    trial.facts.versions.contains_key("torch")
}

fn profile_rule(mut profiling: Profiling, full: &Trial) -> Rule {
    // A script may have no more steps than the full run took.
    if let Some(totals) = full.epoch_totals {
        let spare = totals.steps.saturating_sub(profiling.steps);
        profiling.skip = profiling.skip.min(spare).max(1);
    }
    // The profile is reported before the step that follows it.
    Rule {
        warmup_steps: Some(1),
        measure_steps: Some(profiling.skip + profiling.steps),
        task: Task::Profile(profiling),
        ..Rule::adaptive(Effort::SEARCH)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Unfinished(Cell, Purpose),
    Ladder(LadderFinding),
    /// This batch ran out of memory only in the full run.
    SteppedDown(u32),
    NoEpochs,
    EndedEarly {
        done: u64,
        asked: u32,
    },
    OverLimit(Amount),
    Disturbed(String),
    NoProfiler,
    ProfileFailed {
        failure: Option<Failure>,
        trial_id: String,
    },
    NoGpuProfile,
}

/// The run of whole epochs.
#[derive(Clone, Debug, Serialize)]
pub struct Training {
    pub batch_size: u32,
    pub num_workers: u32,
    #[serde(flatten)]
    pub totals: Option<EpochTotals>,
    pub wall_seconds: f64,
    pub ips: Option<f64>,
    pub final_loss: Option<f64>,
    pub avg_gpu_util: Option<f64>,
    pub avg_cpu_pct: Option<f64>,
    pub reader_ratio: Option<f64>,
    pub peak_allocated_mb: Option<f64>,
    pub peak_reserved_mb: Option<f64>,
    pub peak_process_mb: Option<f64>,
    pub peak_ram_mb: Option<f64>,
    pub machine: Footprint,
}

#[derive(Clone, Debug, Serialize)]
pub struct Validation {
    pub passed: Vec<u32>,
    pub failed: Vec<u32>,
    #[serde(skip)]
    pub batches: Vec<BatchRow>,
    pub epochs_asked: u32,
    /// `None` unless a batch came through its epochs.
    pub training: Option<Training>,
    pub profile: Option<Profile>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
}

impl Training {
    fn of(trial: &Trial) -> Self {
        let outcome = &trial.outcome;
        Self {
            batch_size: outcome.batch_size,
            num_workers: outcome.num_workers,
            totals: trial.epoch_totals,
            wall_seconds: trial.wall_seconds,
            ips: outcome.ips(),
            final_loss: outcome.final_loss,
            avg_gpu_util: outcome.usage.avg_gpu_util,
            avg_cpu_pct: outcome.usage.avg_cpu_pct,
            reader_ratio: outcome.reader_ratio(),
            peak_allocated_mb: Figure::Allocated.of(outcome),
            peak_reserved_mb: Figure::Reserved.of(outcome),
            peak_process_mb: Figure::Process.of(outcome),
            peak_ram_mb: outcome.memory.peak_ram_mb,
            machine: trial.footprint.unwrap_or_default(),
        }
    }
}

impl Validation {
    pub fn new(results: &Results, plan: &Plan) -> Self {
        let ladder = Ladder::new(results, plan);
        let batches = ladder.rows();
        let with = |passed: bool| {
            batches
                .iter()
                .filter(|row| (row.verdict == Verdict::Fits) == passed)
                .map(|row| row.batch_size)
                .collect()
        };
        let full = ladder
            .top()
            .and_then(|rung| rung.full)
            .filter(|trial| trial.outcome.succeeded());
        let profiled = ladder.top().and_then(|rung| rung.profiled);

        let mut findings = Vec::new();
        if let Next::Run(next) = search::next(&Validate, results, plan) {
            findings.push(Finding::Unfinished(next.cell, next.purpose));
        }
        findings.extend(ladder.findings().into_iter().map(Finding::Ladder));
        let is_late_oom = |row: &&BatchRow| row.in_full && row.verdict == Verdict::OutOfMemory;
        if let Some(row) = batches.iter().find(is_late_oom) {
            findings.push(Finding::SteppedDown(row.batch_size));
        }
        if let Some(full) = full {
            findings.extend(doubts(full, plan));
            if plan.profiling.is_some() {
                findings.extend(profile_gap(full, profiled));
            }
        }
        Self {
            passed: with(true),
            failed: with(false),
            epochs_asked: plan.epochs,
            training: full.map(Training::of),
            profile: profiled.and_then(|trial| trial.profile.clone()),
            batches,
            findings,
        }
    }
}

fn doubts(full: &Trial, plan: &Plan) -> Vec<Finding> {
    let (mut found, asked) = (Vec::new(), plan.epochs);
    match full.epoch_totals.and_then(|totals| totals.epochs) {
        None => found.push(Finding::NoEpochs),
        Some(done) if done < asked.into() => found.push(Finding::EndedEarly { done, asked }),
        Some(_) => {}
    }
    if plan.exceeds_vram(&full.outcome) {
        found.push(Finding::OverLimit(plan.max_vram));
    }
    found.extend(full.outcome.disturbed.clone().map(Finding::Disturbed));
    found
}

/// Why the profile is missing, or lacks the GPU.
fn profile_gap(full: &Trial, profiled: Option<&Trial>) -> Option<Finding> {
    if !has_profiler(full) {
        return Some(Finding::NoProfiler);
    }
    let trial = profiled?;
    let Some(profile) = &trial.profile else {
        let (failure, trial_id) = (trial.outcome.failure().cloned(), trial.id.clone());
        return Some(Finding::ProfileFailed { failure, trial_id });
    };
    let on_gpu = trial.facts.device.as_deref() == Some("cuda");
    (on_gpu && profile.gpu_ms.is_none()).then_some(Finding::NoGpuProfile)
}

//! The report of `validate`: which batches fit, and how whole epochs went at the largest.

use serde::{Deserialize, Serialize};

use super::{BatchRow, Figure, Ladder, Verdict};
use crate::finding::{Finding, note, warning};
use crate::measure::Course;
use crate::plan::Plan;
use crate::profile::Profile;
use crate::results::Results;
use crate::search::{self, Next};
use crate::text;
use crate::trial::Trial;

/// MiB in use before a trial started, at most while it ran, and after it had gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Levels {
    pub before_mb: Option<f64>,
    pub peak_mb: Option<f64>,
    pub after_mb: Option<f64>,
}

/// The use of the whole GPU and the whole machine, whoever's it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    pub gpu: Levels,
    pub host: Levels,
}

/// The run of whole epochs.
#[derive(Clone, Debug, Serialize)]
pub struct Training {
    pub batch_size: u32,
    pub num_workers: u32,
    #[serde(flatten)]
    pub course: Option<Course>,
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
    pub batches: Vec<BatchRow>,
    pub epochs_asked: u32,
    /// `None` unless a batch came through its epochs.
    pub training: Option<Training>,
    pub profile: Option<Profile>,
    pub findings: Vec<Finding>,
}

impl Training {
    fn of(trial: &Trial) -> Self {
        let outcome = &trial.outcome;
        Self {
            batch_size: outcome.batch_size,
            num_workers: outcome.num_workers,
            course: trial.course,
            wall_seconds: trial.wall_seconds,
            ips: outcome.ips,
            final_loss: outcome.final_loss,
            avg_gpu_util: outcome.avg_gpu_util,
            avg_cpu_pct: outcome.avg_cpu_pct,
            reader_ratio: outcome.reader_ratio,
            peak_allocated_mb: Figure::Allocated.of(outcome),
            peak_reserved_mb: Figure::Reserved.of(outcome),
            peak_process_mb: Figure::Process.of(outcome),
            peak_ram_mb: outcome.peak_ram_mb,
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

        let mut findings = ladder.findings();
        if let Next::Run(next) = search::next(results, plan) {
            let message = format!(
                "The run is unfinished: {} ({}) is next.",
                next.cell,
                next.purpose.name()
            );
            findings.insert(0, warning("unfinished", message));
        }
        if let Some(row) = batches
            .iter()
            .find(|row| row.in_full && row.verdict == Verdict::OutOfMemory)
        {
            let message = format!(
                "Batch {} came through its first steps, but ran out of memory in the full run.",
                row.batch_size
            );
            findings.push(warning("stepped_down", message));
        }
        if let Some(full) = full {
            findings.extend(doubts(full, plan).into_iter().flatten());
            findings.extend(plan.profiling.and_then(|_| profile_gap(full, profiled)));
        }
        findings.sort_by_key(|finding| finding.level);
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

fn doubts(full: &Trial, plan: &Plan) -> [Option<Finding>; 3] {
    let short = match full.course.and_then(|course| course.epochs) {
        None => Some(note(
            "no_epochs",
            "The job does not show where an epoch ends, so it ran to its own end.",
        )),
        Some(done) if done < plan.epochs.into() => Some(warning(
            "ended_early",
            format!(
                "The job ended by itself after {} of the {} asked for. Raise its own limit.",
                text::count(done, "whole epoch"),
                plan.epochs
            ),
        )),
        Some(_) => None,
    };
    let tight = plan.exceeds_vram(&full.outcome).then(|| {
        warning(
            "over_limit",
            format!(
                "It fits, but takes more GPU memory than the limit of {} (--max-vram).",
                plan.max_vram
            ),
        )
    });
    let disturbed = full.outcome.disturbed.as_ref();
    [
        short,
        tight,
        disturbed.map(|why| {
            warning(
                "disturbed",
                format!("The time and the rate are in doubt: {why}."),
            )
        }),
    ]
}

/// Why the profile is missing, or lacks the GPU.
fn profile_gap(full: &Trial, profiled: Option<&Trial>) -> Option<Finding> {
    if !full.facts.versions.contains_key("torch") {
        return Some(note(
            "no_profile",
            "There is no profile, since only PyTorch scripts and the worker have a profiler.",
        ));
    }
    let trial = profiled?;
    match &trial.profile {
        None => {
            let why = trial
                .outcome
                .error
                .as_deref()
                .unwrap_or("the trial reported none");
            Some(warning(
                "no_profile",
                format!("There is no profile: {why}. See trials/{}.log.", trial.id),
            ))
        }
        Some(Profile { gpu_ms: None, .. }) if trial.facts.device.as_deref() == Some("cuda") => {
            Some(warning(
                "no_gpu_profile",
                "The profiler saw no GPU work, so operations are ranked by CPU time. CUPTI may be missing, or in use by another profiler.",
            ))
        }
        Some(_) => None,
    }
}

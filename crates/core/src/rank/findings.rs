//! What a user should know before acting on a report.

use orchestrate_protocol::checks::{Kind, Standing};
use orchestrate_protocol::scout::Obstacle;
use orchestrate_protocol::status::Cause;

use super::drift::drift;
use super::edge::Edge;
use super::evidence::{self, Evidence};
use super::gain::Verdict;
use super::{Report, Row};
use crate::cell::Cell;
use crate::diagnosis::Cap;
use crate::fitted::Fitted;
use crate::outcome::{Caveat, Outcome, VramSource};
use crate::results::Results;
use crate::soak;
use crate::trial::{Purpose, warnings_of};

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Unfinished {
        cells: usize,
    },
    BatchChanged {
        asked: u32,
        ran: u32,
    },
    WorkersChanged {
        asked: u32,
        ran: u32,
    },
    /// The job uses no more workers than this, so no more were tried.
    WorkersLimited(u32),
    SharedBatches {
        ranks: u32,
        batches: u32,
    },
    Disturbed {
        cells: usize,
        first: String,
    },
    /// The share by which the machine's speed changed.
    Drift(f64),
    SoakFailed(Cell, Cause),
    Evidence(Evidence),
    NotScouted(Obstacle),
    /// The wider ranges to try.
    Edge {
        batch: Option<(u32, u32)>,
        workers: Option<(u32, u32)>,
    },
    Noisy {
        margin: f64,
    },
    /// Of the best cell's rate.
    Caveat(Caveat),
    VramUnknown,
    VramDeviceWide,
    /// In MiB a minute.
    VramRising(f64),
    RamRising(f64),
    AllocRetries(u64),
    EvalUnmeasured {
        batches_vary: bool,
    },
    BatchesVary,
    PageCache {
        cached_share: f64,
        dataset_mb: f64,
    },
    BaselineFailed(Cell, Cause),
    BaselineFaster(Cell),
    /// A warning in a trial's own words.
    FromTrial(String),
}

pub fn of(report: &Report, results: &Results, fitted: Option<&Fitted>) -> Vec<Finding> {
    let cells = report.cells_missing;
    let mut found = vec![
        (cells > 0).then_some(Finding::Unfinished { cells }),
        // No batch can hold more than the dataset.
        changed(report, |cell| {
            report.facts.dataset_size.map_or(cell.batch_size, |all| {
                all.min(cell.batch_size.into()) as u32
            })
        })
        .map(|(asked, ran)| Finding::BatchChanged { asked, ran }),
        changed(report, |cell| cell.num_workers)
            .map(|(asked, ran)| Finding::WorkersChanged { asked, ran })
            .or_else(|| limited_workers(report, results)),
        shared_batches(report),
        disturbed(report),
        drift(results.cells()).map(|speed| Finding::Drift(speed - 1.0)),
        failed_soak(results),
    ];
    found.extend(evidence::of(report, results).map(|it| Some(Finding::Evidence(it))));
    if let Some(best) = &report.best {
        let memory = best.outcome.memory;
        let vram_rising = memory.vram_growth_mb_per_min.map(Finding::VramRising);
        found.extend([
            fitted.and_then(|fitted| edge(report, best, fitted)),
            report.not_scouted.map(Finding::NotScouted),
            noise(report, best),
            best.outcome.caveat().map(Finding::Caveat),
            unknown_memory(report, best),
            vram_rising.or(memory.ram_growth_mb_per_min.map(Finding::RamRising)),
            memory
                .alloc_retries
                .filter(|&n| n > 0)
                .map(Finding::AllocRetries),
            unseen_memory(report, best, results),
            page_cache(report, best),
            baseline(report, results),
        ]);
    }
    let warnings = warnings_of(results.trials()).map(Finding::FromTrial);
    found.into_iter().flatten().chain(warnings).collect()
}

fn outcomes(report: &Report) -> impl Iterator<Item = &Outcome> {
    report.trials.iter().map(|row| &row.outcome)
}

/// A value that was asked for, and the other one that the job ran.
fn changed(report: &Report, value: impl Fn(Cell) -> u32) -> Option<(u32, u32)> {
    let successes = outcomes(report).filter(|it| it.succeeded());
    let mut pairs = successes.map(|it| (value(it.cell()), value(it.ran())));
    pairs.find(|(asked, ran)| asked != ran)
}

fn limited_workers(report: &Report, results: &Results) -> Option<Finding> {
    let most = results.most_workers()?;
    (*report.plan.space.workers.last()? > most).then_some(Finding::WorkersLimited(most))
}

fn shared_batches(report: &Report) -> Option<Finding> {
    let (ranks, batches) = (report.facts.world_size?, report.facts.data_ranks());
    (batches < ranks).then_some(Finding::SharedBatches { ranks, batches })
}

fn disturbed(report: &Report) -> Option<Finding> {
    let mut reasons = outcomes(report).filter_map(|it| it.disturbed.clone());
    let first = reasons.next()?;
    let cells = 1 + reasons.count();
    Some(Finding::Disturbed { cells, first })
}

fn failed_soak(results: &Results) -> Option<Finding> {
    let mut soaks = results.trials().filter(|it| it.purpose == Purpose::Soak);
    soaks.find_map(|soak| {
        Some(Finding::SoakFailed(
            soak.outcome.cell(),
            soak.outcome.cause()?,
        ))
    })
}

fn baseline(report: &Report, results: &Results) -> Option<Finding> {
    let (gain, plan) = (report.gain.as_ref()?, &report.plan);
    let cell = gain.baseline.clone()?;
    let outcome = results.get(&cell).map(|result| &result.outcome);
    let ruled_out = results.ruled_out_by(&cell).map(|_| Cause::GpuOom);
    if let Some(cause) = outcome.map_or(ruled_out, Outcome::cause) {
        return Some(Finding::BaselineFailed(cell, cause));
    }
    let wins = gain.speedup? < 1.0 - plan.tolerance && report.verdict != Some(Verdict::Switch);
    (wins && !plan.space.contains(&cell)).then_some(Finding::BaselineFaster(cell))
}

fn edge(report: &Report, best: &Row, fitted: &Fitted) -> Option<Finding> {
    let edge = Edge {
        best: &best.outcome,
        tried: outcomes(report).map(Outcome::cell).collect(),
        plan: &report.plan,
        fitted,
    };
    let cap = report
        .diagnosis
        .as_ref()
        .and_then(|it| it.loader_limit?.cap);
    let is_capped = cap.is_some_and(|cap| !matches!(cap, Cap::Waiting { .. }));
    let (batch, workers) = (
        edge.batches(report.facts.dataset_size),
        edge.workers(report.hardware.usable_cores)
            .filter(|_| !is_capped),
    );
    (batch.is_some() || workers.is_some()).then_some(Finding::Edge { batch, workers })
}

fn noise(report: &Report, best: &Row) -> Option<Finding> {
    let margin = best.outcome.ips_margin()?;
    (margin > 0.05_f64.max(2.5 * report.plan.tolerance)).then_some(Finding::Noisy { margin })
}

fn unknown_memory(report: &Report, best: &Row) -> Option<Finding> {
    let memory = best.outcome.memory;
    match memory.vram_source {
        None if report.on_gpu() && memory.vram_pct.is_none() => Some(Finding::VramUnknown),
        Some(VramSource::Device) => Some(Finding::VramDeviceWide),
        _ => None,
    }
}

fn unseen_memory(report: &Report, best: &Row, results: &Results) -> Option<Finding> {
    let is_script = report.facts.is_python();
    let evaluated =
        outcomes(report).any(|it| it.evaluated && it.batch_size >= best.outcome.batch_size);
    let is_open = |kind: Kind| {
        let mut checks = report.checks.iter();
        checks.any(|it| (it.check, it.result) == (kind, Standing::NotChecked))
    };
    let batches_vary = best.outcome.batches_vary
        && is_open(Kind::WorstBatch)
        && !soak::saw_all_data(&results.get(&best.outcome.cell())?.trials);
    // Where the checks were made, they say how the evaluation stands.
    if is_script && !evaluated && is_open(Kind::HostMemory) && !report.facts.is_inference() {
        Some(Finding::EvalUnmeasured { batches_vary })
    } else {
        batches_vary.then_some(Finding::BatchesVary)
    }
}

fn page_cache(report: &Report, best: &Row) -> Option<Finding> {
    let usage = best.outcome.usage;
    let (read, from_storage) = (
        usage.read_bytes_per_sample?,
        usage.storage_bytes_per_sample?,
    );
    let dataset_mb = read * report.facts.dataset_size? as f64 / (1024.0 * 1024.0);
    if from_storage > 0.5 * read || dataset_mb < 0.8 * report.hardware.ram_mb? {
        return None;
    }
    Some(Finding::PageCache {
        cached_share: 1.0 - from_storage / read,
        dataset_mb,
    })
}

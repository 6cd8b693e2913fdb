//! What the trials showed that a rate and a peak would hide.

use orchestrate_protocol::status::Cause;

use super::{Report, Row};
use crate::cell::Cell;
use crate::outcome::Outcome;
use crate::pool::much_slower_soak;
use crate::results::Results;
use crate::soak::Soak;

/// An allocator that keeps this share of the GPU beyond its tensors is worth a word.
const NOTABLE_SLACK: f64 = 0.1;

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    WorkersRepeat,
    /// The smallest such cell, and its line.
    PrintedOom(Cell, String),
    SoakEndedEarly {
        seconds: f64,
        asked: f64,
    },
    /// The short runs' rate, which the soak's has replaced.
    SoakSlower {
        short_ips: f64,
        ips: f64,
    },
    /// With shapes that vary, a cell's allocator kept far more than its tensors.
    Fragmented {
        batch_size: u32,
        reserved_mb: f64,
        allocated_mb: f64,
        /// What its fit is judged by, unless it ran out of memory.
        needed_mb: Option<f64>,
        can_expand: bool,
    },
}

pub fn of(report: &Report, results: &Results) -> impl Iterator<Item = Evidence> {
    let printed = results.cells().find_map(|it| {
        let line = it.outcome.printed_oom.clone()?;
        Some(Evidence::PrintedOom(it.cell.clone(), line))
    });
    let ended_early = match report.soak {
        Some(Soak::EndedEarly { seconds, asked }) => {
            Some(Evidence::SoakEndedEarly { seconds, asked })
        }
        _ => None,
    };
    let found = [
        results.workers_repeat().then_some(Evidence::WorkersRepeat),
        printed,
        ended_early,
        report
            .best
            .as_ref()
            .and_then(|best| slower_soak(best, results)),
        fragmented(report, results),
    ];
    found.into_iter().flatten()
}

fn slower_soak(best: &Row, results: &Results) -> Option<Evidence> {
    let result = results.get(&best.outcome.cell())?;
    Some(Evidence::SoakSlower {
        short_ips: result.outcome.ips()?,
        ips: much_slower_soak(&result.trials, &result.outcome)?
            .outcome
            .ips()?,
    })
}

/// Of the best cell, or else of the smallest batch that did not fit.
fn fragmented(report: &Report, results: &Results) -> Option<Evidence> {
    // Segments that expand came with torch 2.1.
    let torch = report.facts.versions.get("torch").cloned().flatten();
    let is_offered = torch.is_none_or(|version| !version.starts_with("2.0."));
    let of = |outcome: &Outcome| {
        let memory = outcome.memory;
        let (reserved_mb, allocated_mb) = memory.peak_reserved_mb.zip(memory.peak_allocated_mb)?;
        let room = memory.vram_cap_mb.or(memory.total_vram_mb)?;
        let is_notable = outcome.batches_vary && reserved_mb - allocated_mb > NOTABLE_SLACK * room;
        is_notable.then_some(Evidence::Fragmented {
            batch_size: outcome.batch_size,
            reserved_mb,
            allocated_mb,
            needed_mb: outcome.needed_vram_mb().filter(|_| outcome.succeeded()),
            // An allocator whose segments already expand counts no gaps.
            can_expand: is_offered && memory.peak_fragmented_mb? > 0.0,
        })
    };
    let cells = results.cells().map(|it| &it.outcome);
    let too_large =
        cells.filter(|it| it.cause() == Some(Cause::GpuOom) || report.plan.exceeds_vram(it));
    let best = report.best.as_ref().map(|best| &best.outcome);
    best.into_iter().chain(too_large).find_map(of)
}

//! What the recommendation does to the training, in words.

use orchestrate_core::rank::{Checkpointing, Report, Row, Verdict};
use orchestrate_core::text;

use crate::{figures, verdict};

const SCOPE: &str =
    "Only speed and memory were measured. Batch size also changes what a model learns.";

/// Empty where the user is to change nothing.
pub fn lines(report: &Report) -> Vec<String> {
    let keeps = report.verdict == Some(Verdict::Keep);
    let first = [
        effective_batch(report).filter(|_| !keeps),
        report.checkpointing.map(checkpointing),
    ];
    let first = Vec::from_iter(first.into_iter().flatten()).join(" ");
    let all = [(!first.is_empty()).then_some(first), same_batch(report)];
    all.into_iter().flatten().collect()
}

fn effective_batch(report: &Report) -> Option<String> {
    let batch = report.effective_batch?;
    let ranks = match report.facts.data_ranks() {
        1 => String::new(),
        ranks => format!(" over {ranks} ranks"),
    };
    let to = text::whole(batch.to as f64) + &ranks;
    let Some(from) = batch.from else {
        let is_the_batch = batch.to == u64::from(report.best.as_ref()?.outcome.batch_size);
        return Some(match is_the_batch {
            true => SCOPE.into(),
            false => format!("The effective batch will be {to}. {SCOPE}"),
        });
    };
    if !batch.changes() {
        return Some(format!("The effective batch stays {to}."));
    }
    let factor = batch.to as f64 / from as f64;
    Some(format!(
        "Batch size changes what a model learns. The effective batch goes from {} to {to}, so retune the learning rate: try {} times yours with SGD, or {} with Adam.",
        text::whole(from as f64),
        times(factor),
        times(factor.sqrt()),
    ))
}

/// To two digits or so, without trailing zeros.
fn times(factor: f64) -> String {
    let digits = (1.0 - factor.log10().floor()).max(0.0) as usize;
    let rounded: f64 = format!("{factor:.digits$}").parse().unwrap_or(factor);
    rounded.to_string()
}

/// The second answer.
fn same_batch(report: &Report) -> Option<String> {
    let batch = report.effective_batch.filter(|it| it.changes())?;
    let from = text::whole(batch.from? as f64);
    let (same, best) = (report.same_batch.as_ref()?, report.best.as_ref()?);
    let rate = |row: &Row| row.outcome.work_per_second();
    let accumulate = match same.accumulate {
        1 if best.accumulate == 1 => String::new(),
        batches => format!(", accumulating {batches}"),
    };
    let speedups = match report.speedups.as_ref().and_then(|it| it.in_same_batch) {
        Some(true) => ", with the speed-ups",
        Some(false) => ", without the speed-ups",
        None => "",
    };
    Some(format!(
        "To keep it at {from}, use {}{accumulate}{speedups}: {}, {} of the best.",
        verdict::named(&same.outcome.ran(), report),
        figures::rate(&same.outcome),
        figures::percent(Some(100.0 * rate(same)? / rate(best)?)),
    ))
}

fn checkpointing(tried: Checkpointing) -> String {
    let way = |on: bool| if on { "on" } else { "off" };
    match tried {
        Checkpointing::Needed => {
            "Turn activation checkpointing on: nothing fits without it.".into()
        }
        Checkpointing::Switched { on, speedup } => format!(
            "Turn activation checkpointing {}: {}{speedup:.2} times as fast as the best with it {}.",
            way(on),
            if on {
                "a larger batch then fits, and is "
            } else {
                "that is "
            },
            way(!on),
        ),
        Checkpointing::NoFaster { on } => {
            format!(
                "Turning activation checkpointing {} was no faster.",
                way(on)
            )
        }
        Checkpointing::Failed { on } => {
            format!(
                "Turning activation checkpointing {} failed, or took too much memory.",
                way(on)
            )
        }
    }
}

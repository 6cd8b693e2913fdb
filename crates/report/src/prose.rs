//! The sentences of a report, for every format that has sentences.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrate_common::files::shorten;
use orchestrate_core::rank::{Bottleneck, Report, Row, Verdict};
use orchestrate_core::text::{self, count};
use orchestrate_protocol::status::Cause;

use crate::document::Document;
use crate::{checks, diagnosis, failure, figures, training, verdict};

pub const NO_BEST: &str = "No recommendation";
/// A job that waits on its GPU keeps it at least this busy.
const BUSY_GPU_PCT: f64 = 75.0;

/// What the recommendation does not cover.
pub fn scope(report: &Report) -> &'static str {
    if report.facts.is_inference() {
        "The job was measured as inference. If it goes on to train, pass --kind training."
    } else {
        "This measures speed and memory only. Batch size also changes what a model learns."
    }
}

/// The values to use.
pub fn setting(best: &Row) -> String {
    let accumulate = if best.accumulate > 1 {
        format!(", accumulating {}", best.accumulate)
    } else {
        String::new()
    };
    let given = match best.outcome.cell().batch_size {
        given if given == best.outcome.batch_size => String::new(),
        given => format!(" (given a batch of {given})"),
    };
    format!("{}{given}{accumulate}", best.outcome.ran())
}

pub fn headline(best: &Row) -> String {
    let memory =
        figures::memory(&best.outcome).map_or(String::new(), |memory| format!(", {memory}"));
    format!(
        "{}: {}{memory}",
        setting(best),
        figures::rate(&best.outcome)
    )
}

pub fn title(report: &Report) -> String {
    report
        .best
        .as_ref()
        .map_or(NO_BEST.into(), |best| format!("Best: {}", headline(best)))
}

/// Why the best cell is best, what it waits on, what it gains, and what it does to the training.
pub fn reasons(document: &Document) -> Vec<String> {
    let report = &document.report;
    let mut why = diagnosis::lines(report);
    if why.is_empty() {
        why.extend(bottleneck(report));
    }
    [document.reason.clone()]
        .into_iter()
        .chain(why)
        .chain(gain(report))
        .chain(checks::line(report))
        .chain(training::sentences(report))
        .collect()
}

fn bottleneck(report: &Report) -> Option<String> {
    let best = &report.best.as_ref()?.outcome;
    let share = figures::percent(best.reader_ratio().map(|ratio| 100.0 * ratio));
    let gpu_idles = report.on_gpu()
        && best
            .usage
            .avg_gpu_util
            .is_some_and(|percent| percent < BUSY_GPU_PCT);
    let device = if report.on_gpu() {
        "the GPU"
    } else {
        "the model's computation"
    };
    Some(match report.bottleneck? {
        Bottleneck::Loader => {
            format!(
                "It waits on the loader for {share} of each step, so faster loading would speed it up."
            )
        }
        Bottleneck::Compute if gpu_idles => format!(
            "The loader keeps up ({share} of each step), but the GPU is busy only {} of the time, so the training loop's own work on the CPU holds it back.",
            figures::percent(best.usage.avg_gpu_util)
        ),
        Bottleneck::Compute => {
            format!("It waits on {device}; the loader keeps up ({share} of each step).")
        }
    })
}

fn gain(report: &Report) -> Option<String> {
    let gain = report.gain.as_ref()?;
    let is_level = report.verdict != Some(Verdict::Switch);
    let before = |value: Option<String>| match value {
        Some(value) if !is_level => format!(" instead of {value}"),
        _ => String::new(),
    };
    let money = |cost: f64| {
        if cost < 0.1 {
            format!("{cost:.4}")
        } else {
            format!("{cost:.2}")
        }
    };
    let mut sentences = Vec::from_iter(verdict::words(report));
    if let Some(seconds) = gain.epoch_seconds
        && (!sentences.is_empty() || gain.epoch_cost.is_some())
    {
        let time =
            text::duration(seconds) + &before(gain.baseline_epoch_seconds.map(text::duration));
        let cost = gain.epoch_cost.map_or(String::new(), |cost| {
            format!(
                ", and costs {}{}",
                money(cost),
                before(gain.baseline_epoch_cost.map(money))
            )
        });
        sentences.push(format!("An epoch takes {time}{cost}."));
    } else if let Some(cost) = gain.cost_per_million_samples {
        sentences.push(format!("A million samples cost {}.", money(cost)));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// The cells that failed or were skipped for one cause, told by the first of them.
pub struct Trouble {
    pub title: String,
    pub error: String,
    pub log: Option<String>,
    pub advice: &'static str,
}

pub fn troubles(report: &Report) -> Vec<Trouble> {
    let mut by_cause: BTreeMap<Cause, Vec<&Row>> = BTreeMap::new();
    for row in &report.trials {
        if let Some(cause) = row.outcome.cause() {
            by_cause.entry(cause).or_default().push(row);
        }
    }
    let tell = |(cause, rows): (Cause, Vec<&Row>)| {
        let first = &rows[0].outcome;
        let others = if rows.len() > 1 {
            format!(" and {}", count(rows.len() - 1, "other cell"))
        } else {
            String::new()
        };
        Trouble {
            title: format!("{} ({}) at {}{others}", cause.status(), cause, first.cell()),
            error: first.failure().map(failure::line).unwrap_or_default(),
            log: first.log.as_ref().map(|log| shorten(Path::new(log))),
            advice: first.failure().map_or("", failure::advice),
        }
    };
    by_cause.into_iter().map(tell).collect()
}

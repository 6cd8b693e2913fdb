//! Each trial's step times, with the warm-up shaded. Only so much of the events files is read.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use maud::{Markup, html};
use orchestrate_core::stats::{largest, mean};
use orchestrate_core::text;
use orchestrate_core::trial::Trial;
use orchestrate_protocol::events::Event;

use super::plot::{Axis, Plot, key, percent};
use crate::document::Document;
use crate::{figures, sanitize};

const MOST_TRIALS: usize = 150;
/// The rest are folded away.
const OPEN_TRIALS: usize = 8;
const MOST_POINTS: usize = 100;
const MOST_BYTES: u64 = 24 << 20;
const MOST_BYTES_A_TRIAL: u64 = 4 << 20;

struct Steps {
    /// The first rank's, in seconds and without pauses.
    times: Vec<f64>,
    /// Whether the file holds more that count.
    is_cut: bool,
}

/// Reads up to `most` steps, and takes the bytes that it read from `allowance`.
fn read(path: &Path, most: u64, allowance: &mut u64) -> Option<Steps> {
    let mut lines = BufReader::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?)
        .take(*allowance);
    let (mut line, mut times, mut clock) = (Vec::new(), Vec::new(), 0.0);
    while (times.len() as u64) < most
        && lines
            .read_until(b'\n', &mut line)
            .is_ok_and(|bytes| bytes > 0)
    {
        if let Some(Event::Step(step)) = Event::parse(&line)
            && step.rank.unwrap_or(0.0) == 0.0
        {
            let t = step.t?.max(clock);
            times.push((t - clock - step.paused.unwrap_or(0.0)).max(0.0));
            clock = t;
        }
        line.clear();
    }
    *allowance = lines.limit();
    (times.len() > 1).then_some(Steps {
        times,
        is_cut: *allowance == 0,
    })
}

fn step_time(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{} ms", text::figure(1000.0 * seconds))
    } else {
        format!("{} s", text::figure(seconds))
    }
}

fn chart(trial: &Trial, Steps { times, is_cut }: &Steps) -> Markup {
    let it = &trial.outcome;
    let warmup = (it.warmup_steps.unwrap_or(0) as usize).min(times.len());
    // The first step holds the start-up, and would flatten all the others.
    let scaled = &times[warmup.clamp(1, times.len() - 1)..];
    let usual = mean(scaled.iter().copied()).unwrap_or(0.0);
    let top = (1.1 * largest(scaled.iter().copied()).unwrap_or(0.0))
        .min(10.0 * usual)
        .max(1.6 * usual)
        .max(1e-9);
    let axis = |to| Axis {
        title: "",
        from: 0.0,
        to,
        ticks: Vec::new(),
    };
    let plot = Plot {
        x: axis(times.len() as f64),
        y: axis(top),
    };
    let each = times.len().div_ceil(MOST_POINTS);
    let outline = |of: fn(&[f64]) -> f64| {
        let middle = move |at: usize, chunk: &[f64]| (at * each) as f64 + chunk.len() as f64 / 2.0;
        times
            .chunks(each)
            .enumerate()
            .map(move |(at, chunk)| (middle(at, chunk), of(chunk)))
    };
    let (shortest, longest) = (
        outline(|chunk| chunk.iter().copied().fold(f64::MAX, f64::min)),
        outline(|chunk| chunk.iter().copied().fold(0.0, f64::max)),
    );
    let result = it
        .cause()
        .map_or_else(|| figures::rate(it), |cause| cause.to_string());
    html! {
        figure {
            figcaption { b { (sanitize::line(&it.ran().to_string())) } span { (trial.purpose) ", " (result) } }
            svg role="img" aria-label="The time of each step" {
                rect.warmup width=(percent(plot.place((warmup as f64, 0.0)).0)) height="100%" {}
                @if each > 1 { (plot.line("band", longest.chain(shortest.rev()))) }
                (plot.line("trace", outline(|chunk| chunk.iter().sum::<f64>() / chunk.len() as f64)))
                @if let Some(cost) = it.speed().and_then(|speed| speed.avg_batch_cost) {
                    (plot.segment("mean", (warmup as f64, cost), (times.len() as f64, cost)))
                }
            }
            p {
                span { "0 to " (step_time(top)) }
                span { @if *is_cut { "first " } (text::whole(times.len() as f64)) " steps" }
            }
        }
    }
}

pub fn section(document: &Document) -> Markup {
    let report = &document.report;
    // After the recommendation come the cells in their ranking's order.
    let best = report.best.as_ref().map(|best| best.outcome.cell());
    let others = report
        .trials
        .iter()
        .map(|row| row.outcome.cell())
        .filter(|cell| Some(cell) != best.as_ref());
    let cells = best
        .clone()
        .into_iter()
        .chain(others)
        .filter_map(|cell| document.results.get(&cell));
    let trials: Vec<&Trial> = cells
        .flat_map(|result| &result.trials)
        .take(MOST_TRIALS)
        .collect();
    let mut left = MOST_BYTES;
    let mut charts = Vec::new();
    for (done, trial) in trials.iter().enumerate() {
        // Most trials need far less than an even share, so each may take two.
        let share = (2 * left / (trials.len() - done + 1) as u64).min(MOST_BYTES_A_TRIAL);
        let it = &trial.outcome;
        let most = match it.warmup_steps.zip(it.measure_steps) {
            Some((warmup, measured)) if it.succeeded() => warmup.saturating_add(measured),
            _ => u64::MAX,
        };
        let mut unused = share;
        let steps = read(
            &document.folder.trial_path(&trial.id, "events.jsonl"),
            most,
            &mut unused,
        );
        left -= share - unused;
        charts.extend(steps.map(|steps| chart(trial, &steps)));
    }
    let (open, folded) = charts.split_at(charts.len().min(OPEN_TRIALS));
    html! {
        @if !charts.is_empty() {
            section #steps {
                h2 { "Step times" }
                ul.legend {
                    (key("series0", html! { line.trace x1="-9" x2="9" {} }, "step time"))
                    (key("", html! { rect.warmup x="-8" y="-8" width="16" height="16" {} }, "warm-up, not counted"))
                    (key("", html! { line.mean x1="-9" x2="9" {} }, "measured mean"))
                }
                div.multiples.series0 { @for chart in open { (chart) } }
                @if !folded.is_empty() {
                    details {
                        summary { (text::count(folded.len(), "more run")) }
                        div.multiples.series0 { @for chart in folded { (chart) } }
                    }
                }
                @if trials.len() == MOST_TRIALS { p.aside { "Only the runs of the fastest settings are drawn." } }
            }
        }
    }
}

//! Throughput against memory, with the cells that no other beats on both.

use maud::{Markup, html};
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::stats::largest;
use orchestrate_core::text;

use super::plot::{Axis, Plot, key, marker, ring};
use super::tooltip;
use crate::matrix::Matrix;
use crate::sanitize;

const MOST_POINTS: usize = 400;

/// A cell at (MiB, samples a second).
type Point<'a> = ((f64, f64), &'a Row);

/// Splits off the best trade-offs, by rising memory.
fn split(mut points: Vec<Point>) -> (Vec<Point>, Vec<Point>) {
    points.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let mut record = 0.0;
    points.into_iter().partition(|&((_, ips), _)| {
        let beats = ips > record;
        record = ips.max(record);
        beats
    })
}

fn thinned<'a, 'b>(points: &'a [Point<'b>]) -> impl Iterator<Item = &'a Point<'b>> {
    points
        .iter()
        .step_by(points.len().div_ceil(MOST_POINTS).max(1))
}

fn thriftiest(report: &Report) -> Option<String> {
    let rated = report.trials.iter().filter(|row| row.within_limits);
    let rated = rated.filter_map(|row| Some((row.outcome.speed()?.samples_per_joule?, row)));
    let (samples, row) = rated.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "The least energy is used at {}: {} samples per joule.",
        row.outcome.ran(),
        text::figure(samples)
    ))
}

pub fn chart(matrix: &Matrix, report: &Report) -> Markup {
    let place = |row: &Row| matrix.memory_of(&row.outcome).zip(row.outcome.ips());
    let points: Vec<Point> = report
        .trials
        .iter()
        .filter_map(|row| Some((place(row)?, row)))
        .collect();
    let Some((most_mb, most_ips)) =
        largest(points.iter().map(|it| it.0.0)).zip(largest(points.iter().map(|it| it.0.1)))
    else {
        return html! { p.aside { "The job's memory could not be measured." } };
    };
    let total = report
        .trials
        .iter()
        .find_map(|row| row.outcome.memory.total_vram_mb);
    let limit = if matrix.shows_vram {
        report.plan.max_vram.of(total)
    } else {
        report.plan.max_ram_mb
    };
    // A far limit would squeeze the cells into a corner.
    let limit = limit.filter(|&mb| mb < 1.5 * most_mb);
    let (unit, title) = match (most_mb >= 2048.0, matrix.shows_vram) {
        (true, true) => (1024.0, "peak VRAM, GiB"),
        (true, false) => (1024.0, "peak host RAM, GiB"),
        (false, true) => (1.0, "peak VRAM, MiB"),
        (false, false) => (1.0, "peak host RAM, MiB"),
    };
    let plot = Plot {
        x: Axis::up_to(title, most_mb.max(limit.unwrap_or(0.0)) / unit),
        y: Axis::up_to("samples/s", most_ips),
    };
    let scaled = |(mb, ips): (f64, f64)| (mb / unit, ips);
    let (front, others) = split(points);
    let content = html! {
        @if let Some(mb) = limit { (plot.segment("limit", (mb / unit, 0.0), (mb / unit, plot.y.to))) }
        g.other { @for (point, row) in thinned(&others) { (plot.at(scaled(*point), html! { (tooltip(row)) (marker(0)) })) } }
        g.front.series0 {
            (plot.line("trace", thinned(&front).map(|it| scaled(it.0))))
            @for (point, row) in thinned(&front) { (plot.at(scaled(*point), html! { (tooltip(row)) (marker(3)) })) }
        }
        @if let Some(point) = report.best.as_ref().and_then(place) { (plot.at(scaled(point), ring())) }
    };
    html! {
        (plot.frame("Samples a second against peak memory, for each setting", content))
        ul.legend {
            (key("series0", marker(3), "best trade-offs"))
            (key("other", marker(0), "other settings"))
            @if report.best.is_some() { (key("", ring(), "recommended")) }
            @if limit.is_some() { (key("", html! { line.limit y1="-9" y2="9" {} }, "memory limit")) }
        }
        p.aside {
            "A best trade-off is faster than every setting that takes less memory. "
            (sanitize::line(&thriftiest(report).unwrap_or_default()))
            @if front.len().max(others.len()) > MOST_POINTS { " An even sample of the settings is drawn." }
        }
    }
}

//! Throughput against workers in one plane: a line for each batch size, with its intervals.

use maud::{Markup, html};
use orchestrate_core::cell::describe_axes;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::stats::largest;

use super::plot::{Axis, MOST_SERIES, Plot, key, marker, ring};
use super::tooltip;
use crate::matrix::Matrix;
use crate::sanitize;

/// The cells of one batch size that have a rate, each at (workers, samples a second).
fn series<'a>(matrix: &Matrix<'a>, batch: u32) -> Vec<((f64, f64), &'a Row)> {
    let point = |&workers: &u32| {
        let row = matrix.get(batch, workers)?;
        Some(((workers.into(), row.outcome.ips()?), row))
    };
    matrix.workers.iter().filter_map(point).collect()
}

/// Leaves in `matrix` only the batch sizes that are drawn.
pub fn chart(matrix: &mut Matrix, report: &Report, explains: bool) -> Markup {
    matrix.batches = matrix
        .batches
        .iter()
        .copied()
        .filter(|&batch| !series(matrix, batch).is_empty())
        .collect();
    let cropped = matrix.crop(MOST_SERIES, usize::MAX);
    if matrix.workers.is_empty() || matrix.batches.is_empty() {
        return html! {};
    }
    let ticks = matrix.workers.iter().map(|&n| (n.into(), n.to_string()));
    // All planes share one scale, which no single wide interval may stretch.
    let top = |row: &Row| Some(row.outcome.ips_bounds()?.1.min(1.25 * row.outcome.ips()?));
    let plot = Plot {
        x: Axis::through("workers", ticks.collect()),
        y: Axis::up_to(
            "samples/s",
            largest(report.trials.iter().filter_map(top)).unwrap_or(1.0),
        ),
    };
    let content = html! {
        @for (number, &batch) in matrix.batches.iter().enumerate() {
            @let points = series(matrix, batch);
            g class={ "series" (number) } {
                (plot.line("trace", points.iter().map(|it| it.0)))
                @for (point, row) in points {
                    @if let Some((low, high)) = row.outcome.interval() {
                        (plot.segment("interval", (point.0, low), (point.0, high)))
                    }
                    (plot.at(point, html! { (tooltip(row)) (marker(number)) @if matrix.is_best(row) { (ring()) } }))
                }
            }
        }
    };
    html! {
        h2 { "Throughput against workers" " " small { (sanitize::line(&describe_axes(matrix.axes))) } }
        (plot.frame("Samples a second against workers, for each batch size", content))
        ul.legend { @for (number, batch) in matrix.batches.iter().enumerate() {
            (key(&format!("series{number}"), marker(number), &format!("batch {batch}")))
        } }
        @if explains { p.aside {
            "Upright bars are 95% intervals. Where a line goes flat, more workers do not help."
            @if cropped { " Only the batch sizes around the best are drawn." }
        } }
    }
}

//! What the scout measured of the step, the loader and the memory, each by itself.

use maud::{Markup, html};
use orchestrate_core::rank::{Curves, Report};
use orchestrate_core::stats::largest;
use orchestrate_core::text;

use super::plot::{Axis, Plot, key, marker, ring};
use crate::outlook;

/// Beyond this many times the measured values, a level would squeeze them against the axis.
const FAR: f64 = 4.0;

/// One chart: measured points, and a level to hold them against.
struct Curve<'a> {
    id: &'static str,
    title: &'static str,
    colour: &'static str,
    x: Axis,
    unit: &'static str,
    points: &'a [(u32, f64)],
    /// A line to draw in place of the one through the points.
    fitted: Option<&'a [(u32, f64)]>,
    level: Option<(f64, String)>,
    best: Option<u32>,
    /// Where a batch or a worker count lies on the axis, and its name.
    place: fn(u32) -> (f64, String),
    explanation: String,
}

fn batch_place(batch: u32) -> (f64, String) {
    (f64::from(batch).log2(), format!("batch {batch}"))
}

fn workers_place(workers: u32) -> (f64, String) {
    (workers.into(), text::count(workers, "worker"))
}

fn batch_axis(points: &[(u32, f64)]) -> Axis {
    let ticks = points
        .iter()
        .map(|it| (batch_place(it.0).0, it.0.to_string()));
    Axis::through("batch", ticks.collect())
}

fn chart(curve: Curve) -> Markup {
    let Curve {
        points,
        place,
        unit,
        best,
        ..
    } = curve;
    let line = curve.fitted.unwrap_or(points);
    let most = largest(points.iter().chain(line).map(|it| it.1)).unwrap_or(1.0);
    let (level, far) = match curve.level {
        Some((value, name)) if value > FAR * most => (None, Some((value, name))),
        level => (level, None),
    };
    let plot = Plot {
        x: curve.x,
        y: Axis::up_to(unit, level.as_ref().map_or(most, |it| most.max(it.0))),
    };
    let at = |&(x, y): &(u32, f64)| (place(x).0, y);
    let chosen = points.iter().chain(line).find(|it| Some(it.0) == best);
    let content = html! {
        @if let Some((value, _)) = level { (plot.segment("limit", (plot.x.from, value), (plot.x.to, value))) }
        g.(curve.colour) {
            (plot.line("trace", line.iter().map(at)))
            @for point in points {
                (plot.at(at(point), html! { title { (place(point.0).1) ": " (text::figure(point.1)) " " (unit) } (marker(0)) }))
            }
        }
        @if let Some(point) = chosen { (plot.at(at(point), ring())) }
    };
    html! {
        section id=(curve.id) {
            h3 { (curve.title) }
            (plot.frame(curve.title, content))
            ul.legend {
                (key(curve.colour, marker(0), "measured"))
                @if curve.fitted.is_some() { (key(curve.colour, html! { line.trace x1="-9" x2="9" {} }, "fitted")) }
                @if chosen.is_some() { (key("", ring(), "best")) }
                @if let Some((_, name)) = &level { (key("", html! { line.limit x1="-9" x2="9" {} }, name)) }
            }
            p.aside {
                (curve.explanation)
                @if let Some((value, name)) = far { " Far above the chart is " (name) ": " (text::figure(value)) " " (unit) "." }
            }
        }
    }
}

fn step(curves: &Curves, best: Option<u32>) -> Option<Markup> {
    (curves.step.len() > 1).then(|| {
        chart(Curve {
            id: "step-curve",
            title: "The step, by batch",
            colour: "series0",
            x: batch_axis(&curves.step),
            unit: "samples/s",
            points: &curves.step,
            fitted: None,
            level: None,
            best,
            place: batch_place,
            explanation: "One batch was used again and again, so no loading is in it. Where the line goes flat, a larger batch does not help.".into(),
        })
    })
}

fn loader(curves: &Curves, best: Option<u32>) -> Option<Markup> {
    let all = curves.loader.iter().chain(&curves.fitted_loader);
    let mut ticks = Vec::from_iter(all.map(|it| (workers_place(it.0).0, it.0.to_string())));
    ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
    ticks.dedup();
    (!curves.loader.is_empty() && ticks.len() > 1).then(|| {
        chart(Curve {
            id: "loader-curve",
            title: "The loader, by workers",
            colour: "series1",
            x: Axis::through("workers", ticks),
            unit: "samples/s",
            points: &curves.loader,
            fitted: Some(&curves.fitted_loader),
            level: Some((curves.demand, "what the step can take".into())),
            best,
            place: workers_place,
            explanation: "What the workers deliver if they never rest. While that is less than the step can take, the job waits for data.".into(),
        })
    })
}

fn memory(curves: &Curves, best: Option<u32>) -> Option<Markup> {
    let gib = |mb: f64| mb / 1024.0;
    let points = Vec::from_iter(curves.vram.iter().map(|&(batch, mb)| (batch, gib(mb))));
    (points.len() > 1).then(|| {
        chart(Curve {
            id: "memory-curve",
            title: "GPU memory, by batch",
            colour: "series3",
            x: batch_axis(&points),
            unit: "GiB",
            points: &points,
            fitted: None,
            level: curves
                .limit_mb
                .map(|mb| (gib(mb), "the memory limit".into())),
            best,
            place: batch_place,
            explanation: "The most that torch reserved at each batch.".into(),
        })
    })
}

pub fn section(report: &Report) -> Markup {
    let Some(curves) = &report.curves else {
        return html! {};
    };
    let best = outlook::scouted_best(report);
    let (batch, workers) = best.map(|it| (it.batch, it.workers)).unzip();
    let charts = [
        step(curves, batch),
        loader(curves, workers),
        memory(curves, batch),
    ];
    html! {
        @if charts.iter().any(Option::is_some) {
            section #curves {
                h2 { "What each part can do" (outlook::plane(report)) }
                div.curves { @for chart in charts.iter().flatten() { (chart) } }
            }
        }
    }
}

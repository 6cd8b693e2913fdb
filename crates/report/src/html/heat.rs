//! The heat map of one plane. Lightness gives the rate, and every state has a sign or a word as well.

use std::collections::BTreeSet;

use maud::{Markup, html};
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::stats::largest;
use orchestrate_core::text;
use orchestrate_protocol::status::Status;

use super::plot::percent;
use super::tooltip;
use crate::compared::{Compared, Mark, Spot};
use crate::matrix::{Matrix, label};

/// `page.css` has a colour for each.
const SHADES: usize = 8;
const MOST_SIDE: usize = 33;
const ROW_PIXELS: usize = 40;

fn fastest(report: &Report) -> Option<f64> {
    largest(report.trials.iter().filter_map(|row| row.outcome.ips()))
}

fn class(row: &Row, fastest: f64) -> String {
    match (row.outcome.status(), row.outcome.ips()) {
        (Status::Skipped, _) => "skipped".into(),
        (Status::Success, ips) => {
            let shade = (ips.unwrap_or(0.0) / fastest * SHADES as f64) as usize;
            format!(
                "shade{}{}",
                shade.min(SHADES - 1),
                if row.tied { " tied" } else { "" }
            )
        }
        _ => "failed".into(),
    }
}

pub fn chart(matrix: &Matrix, report: &Report) -> Markup {
    let fastest = fastest(report).unwrap_or(1.0);
    let width = 100.0 / matrix.workers.len().max(1) as f64;
    let rows = matrix
        .batches
        .iter()
        .flat_map(|&batch| matrix.workers.iter().map(move |&n| (batch, n)));
    let widest = rows
        .filter_map(|(batch, n)| matrix.get(batch, n))
        .map(|row| label(&row.outcome).len())
        .max();
    let size = format!(
        "--columns:{};--letters:{};--height:{}px",
        matrix.workers.len(),
        widest.unwrap_or(0).max(4),
        matrix.batches.len() * ROW_PIXELS
    );
    let tile = |row: Option<&Row>| {
        let Some(row) = row else {
            return html! { text.tick.middle x="50%" y="25" { "·" } };
        };
        let best = if matrix.is_best(row) { " best" } else { "" };
        html! {
            g class={ "tile " (class(row, fastest)) (best) } {
                (tooltip(row))
                rect width="100%" height="100%" {}
                text.middle x="50%" y="25" { (label(&row.outcome)) }
                @if let Some((sign, _)) = matrix.mark(row) {
                    text.sign.end x="100%" dx="-5" y="14" { (shown(sign)) }
                }
            }
        }
    };
    html! {
        div.scroll { div.heat style=(size) {
            svg role="img" aria-label="Heat map of samples a second, by batch size and workers" {
                text.tick.middle x="50%" y="-26" { "workers" }
                text.tick.end x="-8" y="-8" { "batch" }
                @for (column, workers) in matrix.workers.iter().enumerate() {
                    text.middle x=(percent((column as f64 + 0.5) * width)) y="-8" { (workers) }
                }
                @for (line, &batch) in matrix.batches.iter().enumerate() {
                    @let (top, memory) = (line * ROW_PIXELS, matrix.memory(batch));
                    text.end x="-8" y=(top + if memory.is_some() { 18 } else { 25 }) { (batch) }
                    @if let Some(mb) = memory { text.tick.small.end x="-8" y=(top + 31) { (text::memory(mb)) } }
                    @for (column, &workers) in matrix.workers.iter().enumerate() {
                        svg x=(percent(column as f64 * width)) y=(top) width=(percent(width)) height=(ROW_PIXELS) {
                            (tile(matrix.get(batch, workers)))
                        }
                    }
                }
            }
        } }
    }
}

/// The grid of a scout, whose rates are shares of the best one.
pub fn shares(mut compared: Compared) -> Markup {
    compared.crop(MOST_SIDE, MOST_SIDE);
    let tile = |spot: &Spot| {
        let shade = |share: f64| ((share * SHADES as f64) as usize).min(SHADES - 1);
        let class = spot
            .share
            .map_or("failed".into(), |it| format!("shade{}", shade(it)));
        html! { td.(class).best[spot.mark == Some(Mark::Best)] { (spot.words) sup { (shown(spot.sign())) } } }
    };
    html! {
        section #heat {
            h2 { (compared.title()) }
            div.scroll tabindex="0" { table.shares {
                tr { td {} th.aside colspan=(compared.workers.len()) { "workers" } }
                tr { th.aside { "batch" } @for workers in &compared.workers { th scope="col" { (workers) } } }
                @for &batch in &compared.batches { tr {
                    th scope="row" { (batch) @if compared.shows_vram() { small { (compared.vram(batch)) } } }
                    @for &workers in &compared.workers {
                        (compared.get(batch, workers).map_or(html! { td.aside { "·" } }, tile))
                    }
                } }
            } }
            ul.legend { @for (sign, meaning) in compared.legend() { li { b { (shown(sign)) } (meaning) } } }
        }
    }
}

fn shown(sign: char) -> char {
    if sign == '*' { '★' } else { sign }
}

pub fn legend(planes: &[Matrix], report: &Report) -> Markup {
    let marks: BTreeSet<_> = planes.iter().flat_map(Matrix::marks).collect();
    let any = |test: fn(Status) -> bool| report.trials.iter().any(|row| test(row.outcome.status()));
    html! {
        ul.legend {
            @if let Some(fastest) = fastest(report) {
                li { "0" span.ramp { @for shade in 0..SHADES { i class={ "shade" (shade) } {} } } (text::figure(fastest)) " samples/s" }
            }
            @for (sign, meaning) in marks { li { b { (shown(sign)) } (meaning) } }
            @if any(|status| !matches!(status, Status::Success | Status::Skipped)) { li { i.failed {} "failed" } }
            @if any(|status| status == Status::Skipped) { li { i.skipped {} "skipped" } }
        }
    }
}

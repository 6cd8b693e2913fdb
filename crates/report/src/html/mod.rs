//! The report as one HTML page that needs no network. Its size is bounded, whatever the grid's.
//!
//! `maud` escapes all that is spliced in, and the page's own policy forbids it to load anything.

mod heat;
mod plot;
mod steps;
mod time;
mod trade_off;
mod workers;

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use orchestrate_core::cell::describe_axes;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text;

use crate::document::Document;
use crate::matrix::Matrix;
use crate::message::{Level, Message};
use crate::table::{self, Table};
use crate::{figures, outlook, prose, protection, sanitize};

pub const MOST_ROWS: usize = 500;
const MOST_PLANES: usize = 64;
/// The cells of all heat maps together.
const MOST_TILES: usize = 3000;
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// Each part is made as it is needed, so that the page is in memory only once.
pub fn page(title: &str, parts: &[&dyn Fn() -> Markup]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (sanitize::line(title)) " · orchestrate" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main { @for part in parts { (part()) } }
                footer { (orchestrate_store::PAGE_FOOTER) (env!("CARGO_PKG_VERSION")) }
                script { (PreEscaped(include_str!("sort.js"))) }
            }
        }
        "\n"
    };
    page.into_string()
}

/// A table that sorts by the column whose title is clicked.
pub fn table(table: &Table) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table.sortable {
                thead { tr { @for column in &table.columns {
                    th.number[column.is_numeric] scope="col" { button type="button" { (column.title) } }
                } } }
                tbody { @for (stands_out, row) in &table.rows {
                    tr.best[*stands_out] { @for (entry, column) in row.iter().zip(&table.columns) {
                        td.number[column.is_numeric] data-value=[entry.number] { (sanitize::line(&entry.words)) }
                    } }
                } }
            }
        }
        @if let Some(words) = table.omission() { p.aside { (words) } }
    }
}

pub fn finding(finding: &Message) -> Markup {
    let warns = finding.level == Level::Warning;
    html! { p.finding.warning[warns] { b { @if warns { "Warning" } @else { "Note" } } " " (sanitize::line(&finding.message)) } }
}

/// What a pointer that rests on a cell is told.
fn tooltip(row: &Row) -> Markup {
    let it = &row.outcome;
    let memory = figures::memory(it).map_or(String::new(), |memory| format!(", {memory}"));
    let result = it
        .cause()
        .map_or_else(|| figures::rate(it), |cause| cause.to_string());
    html! { title { (sanitize::line(&format!("{}: {result}{memory}", it.cell()))) } }
}

fn key_figures(report: &Report, best: &Row) -> Markup {
    let it = &best.outcome;
    let share = it.memory.vram_pct.map_or(String::new(), |percent| {
        format!(", {percent:.0}% of the GPU")
    });
    let vram = it
        .memory
        .peak_vram_mb
        .map(|mb| (text::memory(mb), format!("VRAM{share}")));
    let speedup = report.gain.as_ref().and_then(|gain| gain.speedup);
    let tiles = [
        it.tokens_per_second()
            .map(|rate| (text::figure(rate), "tokens/s".into())),
        it.padding_share()
            .map(|share| (figures::share(Some(share)), "padding".into())),
        it.ips().map(|ips| {
            (
                text::figure(ips),
                format!("samples/s {}", figures::margin(it).unwrap_or_default()),
            )
        }),
        speedup.map(|times| {
            (
                format!("{times:.*}×", if times < 1.5 { 2 } else { 1 }),
                "your current setting".into(),
            )
        }),
        vram.or_else(|| {
            it.memory
                .peak_ram_mb
                .map(|mb| (text::memory(mb), "host RAM".into()))
        }),
        it.reader_ratio().map(|ratio| {
            (
                figures::percent(Some(100.0 * ratio)),
                "waiting for data".into(),
            )
        }),
        it.usage
            .avg_gpu_util
            .map(|percent| (figures::percent(Some(percent)), "GPU utilisation".into())),
        it.speed()
            .and_then(|speed| speed.samples_per_joule)
            .map(|samples| (text::figure(samples), "samples per joule".into())),
    ];
    html! { ul.figures { @for (value, name) in tiles.iter().flatten() { li { b { (value) } " " (name) } } } }
}

fn lead(document: &Document, title: &str) -> Markup {
    let report = &document.report;
    html! {
        header #recommendation {
            p.eyebrow { @if report.best.is_some() { "Recommended on " } @else { "Measured on " } (sanitize::line(&machine(report))) }
            h1 { (sanitize::line(title)) }
            p.reason { @for words in prose::reasons(document) { (sanitize::line(&words)) " " } }
            @if let Some(best) = &report.best { (key_figures(report, best)) }
            @if let Some(paste) = document.to_use() { pre.paste { (sanitize::whole(paste)) } }
            @for it in &document.findings { (finding(it)) }
            @if report.best.is_some() { p.aside { (prose::scope(report)) } }
        }
    }
}

fn machine(report: &Report) -> String {
    let hardware = &report.hardware;
    if hardware.gpus.is_empty() {
        hardware.cpu_model()
    } else {
        hardware.gpu_model()
    }
}

/// The best cell's plane, then the others in the order of their fastest cells. Also how many there are.
fn planes(report: &Report) -> (Vec<Matrix<'_>>, usize) {
    let mut seen = BTreeSet::new();
    let rows = report.best.iter().chain(&report.trials);
    let all: Vec<_> = rows
        .map(|row| &row.outcome.axes)
        .filter(|axes| seen.insert(*axes))
        .collect();
    (
        all.iter()
            .take(MOST_PLANES)
            .map(|axes| Matrix::plane(report, axes))
            .collect(),
        all.len(),
    )
}

fn plane_title(matrix: &Matrix) -> Markup {
    html! { @if !matrix.axes.is_empty() { h3 { (sanitize::line(&describe_axes(matrix.axes))) } } }
}

fn charts(report: &Report) -> Markup {
    let (mut planes, all) = planes(report);
    let side = (MOST_TILES / planes.len().max(1)).isqrt().min(33);
    let cropped = planes
        .iter_mut()
        .fold(false, |any, plane| plane.crop(side, side) | any);
    let Some(first) = planes.first() else {
        return html! {};
    };
    let trade_off = trade_off::chart(first, report);
    html! {
        section #heat {
            h2 { "Throughput by batch and workers" }
            @for plane in &planes { (plane_title(plane)) (heat::chart(plane, report)) }
            (heat::legend(&planes, report))
            @if cropped { p.aside { "The grid is too large to draw whole, so this is the part around the best cell." } }
            @if all > planes.len() { p.aside { "These are the best " (planes.len()) " of " (all) " planes." } }
        }
        @if report.trials.iter().any(|row| row.outcome.ips().is_some()) {
            div.pair {
                section #memory { h2 { "Throughput against memory" } (trade_off) }
                @for (place, plane) in planes.iter_mut().enumerate() {
                    section.workers { (workers::chart(plane, report, place == 0)) }
                }
            }
        }
    }
}

fn failures(report: &Report) -> Markup {
    let troubles = prose::troubles(report);
    html! {
        @if !troubles.is_empty() {
            section #failures {
                h2 { "Failed and skipped cells" }
                @for trouble in troubles {
                    article {
                        h3 { (sanitize::line(&trouble.title)) }
                        pre { (sanitize::line(&trouble.error)) }
                        p { b { "Next: " } (trouble.advice) }
                        @if let Some(log) = trouble.log { p.aside { "Log: " (sanitize::line(&log)) } }
                    }
                }
            }
        }
    }
}

fn cells(report: &Report) -> Markup {
    html! {
        @if let Some(matrix) = Matrix::of(report) {
            section #cells {
                h2 { "All cells " small { (text::whole(report.trials.len() as f64)) "; click a title to sort" } }
                (table(&Table::ranking(&matrix, report, MOST_ROWS)))
            }
        }
    }
}

fn beside_the_cells(report: &Report) -> Markup {
    html! {
        @for it in outlook::tables(report, 33, 17) {
            section { h2 { (it.title) } (table(&it.table)) }
        }
    }
}

fn hardware(document: &Document) -> Markup {
    let report = &document.report;
    html! {
        section #hardware {
            h2 { "Job, hardware and versions" }
            pre { (sanitize::whole(&document.job)) }
            p.aside { (table::effort(report)) ". " (sanitize::line(&protection::diverted(report).unwrap_or_default())) }
            dl { @for (name, value) in table::surroundings(report) {
                div { dt { (sanitize::line(&name)) } dd { (sanitize::line(&value)) } }
            } }
        }
    }
}

pub fn render(document: &Document) -> String {
    let report = &document.report;
    let title = report.best.as_ref().map_or(prose::NO_BEST.into(), |best| {
        format!("Use {}", prose::setting(best))
    });
    page(
        &title,
        &[
            &|| lead(document, &title),
            &|| time::section(report),
            &|| charts(report),
            &|| steps::section(document),
            &|| cells(report),
            &|| beside_the_cells(report),
            &|| failures(report),
            &|| hardware(document),
        ],
    )
}

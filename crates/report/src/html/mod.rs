//! The report as one HTML page that needs no network. Its size is bounded, whatever the grid's.
//!
//! `maud` escapes all that is spliced in, and the page's own policy forbids it to load anything.

mod curves;
mod heat;
mod lead;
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

use crate::answer::{Answer, Extent};
use crate::compared::Compared;
use crate::document::Document;
use crate::matrix::Matrix;
use crate::message::{Level, Message};
use crate::table::{self, Table};
use crate::{checks, figures, outlook, sanitize, troubles};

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
            @if cropped { p.aside { "The grid is too large to draw whole, so this is the part around the best setting." } }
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
    let troubles = troubles::of(report);
    html! {
        @if !troubles.is_empty() {
            section #failures {
                h2 { "Failed and skipped settings" }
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
                h2 { @if report.scouted.is_empty() { "All settings " } @else { "Settings that had a start of their own " } @if report.trials.len() > 1 { small { (text::whole(report.trials.len() as f64)) "; click a title to sort" } } }
                (table(&Table::ranking(&matrix, report, MOST_ROWS)))
            }
        }
    }
}

fn checks(report: &Report) -> Markup {
    html! {
        @if let Some(table) = checks::table(report) {
            section #checks {
                h2 { "Checks" small { "what only a long run meets, tried on the best setting" } }
                ul.checks { @for (_, row) in &table.rows {
                    li data-result=(row[1].words) { b { (row[0].words) } span { (row[1].words) } p { (sanitize::line(&row[2].words)) } }
                } }
            }
        }
    }
}

fn beside_the_cells(report: &Report) -> Markup {
    html! {
        @for it in outlook::tables(report, 33, 9) {
            section.outlook { h2 { (it.title) } (table(&it.table)) }
        }
    }
}

fn hardware(document: &Document) -> Markup {
    let report = &document.report;
    html! {
        section #hardware {
            h2 { "Job, hardware and versions" }
            pre { (sanitize::whole(&document.job)) }
            p.aside { (table::effort(report)) "." }
            dl { @for (name, value) in table::surroundings(report) {
                div { dt { (sanitize::line(&name)) } dd { (sanitize::line(&value)) } }
            } }
        }
    }
}

pub fn render(document: &Document) -> String {
    let report = &document.report;
    let answer = Answer::of(document, Extent::Details);
    page(
        &answer.headline.action,
        &[
            &|| lead::header(document, &answer),
            &|| Compared::of(report).map_or_else(|| charts(report), heat::shares),
            &|| time::section(report),
            &|| curves::section(report),
            &|| checks(report),
            &|| beside_the_cells(report),
            &|| cells(report),
            &|| steps::section(document),
            &|| failures(report),
            &|| hardware(document),
        ],
    )
}

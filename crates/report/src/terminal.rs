//! The report for a terminal: the answer, what to know before acting on it, and the grid.

use console::style;
use itertools::Itertools;
use orchestrate_core::cell::describe_axes;
use orchestrate_core::plan::Mode;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text;
use orchestrate_protocol::status::{Cause, Status};

use crate::answer::{Answer, Extent, Part, shows_search};
use crate::compared::{Compared, Mark};
use crate::document::Document;
use crate::matrix::{Matrix, label};
use crate::message::{Level, Message, note};
use crate::outlook;
use crate::page::{self, columns, hang, wrap};
use crate::table::{Entry, Titled};
use crate::troubles::{self, Trouble};
use crate::{checks, figures, sanitize};

/// A grid of `tune` shrinks to fit the screen, but not below so many batches.
const FEWEST_BATCHES: usize = 3;
const MOST_BATCHES: usize = 12;
/// A screen's lines, where the output goes to none.
const USUAL_HEIGHT: usize = 30;
/// The line that names the page, and the prompt.
const LINES_AFTER: usize = 2;
const TOP: usize = 5;
/// Notes on one screen. Warnings are always shown.
const MOST_NOTES: usize = 3;
/// Rows of a table of `--details`. `--format csv` has any number.
const MOST_ROWS: usize = 200;

type Block = Vec<String>;

pub fn render(document: &Document, extent: Extent) -> String {
    let report = &document.report;
    let answer = Answer::of(document, extent);
    let (notes, unshown) = notes(document, extent);
    let (lead, parts) = (lead(&answer), parts(&answer));
    let more = Vec::from_iter(more(document, unshown));
    let troubles = troubles::of(report).iter().flat_map(trouble).collect();
    let search = |ranks| {
        let ranking = Matrix::of(report).map(|matrix| top(&matrix, report, ranks));
        [
            plane(report, MOST_ROWS, extent),
            ranking.unwrap_or_default(),
        ]
    };
    let mut blocks = vec![lead, parts, notes];
    match (extent, report.plan.mode) {
        (Extent::Details, _) => {
            blocks.extend(search(MOST_ROWS));
            blocks.push(troubles);
            blocks.extend(details(report));
        }
        (_, Mode::Tune) if report.best.is_none() => blocks.insert(2, troubles),
        (_, Mode::Tune) => {
            blocks.push(more);
            blocks.insert(3, plane_that_fits(report, &page::join(&blocks)));
        }
        _ => {
            blocks.extend(search(TOP));
            blocks.extend([troubles, more]);
        }
    }
    page::join(&blocks)
}

/// The grid in the room that the `rest` leaves. On a screen, it gives way rather than push the verdict off the top.
fn plane_that_fits(report: &Report, rest: &str) -> Block {
    let room = page::height()
        .unwrap_or(USUAL_HEIGHT)
        .saturating_sub(LINES_AFTER);
    let fits = |grid: &Block| page::lines_taken(&format!("{rest}\n{}", grid.join("\n"))) <= room;
    let sized = |batches| plane(report, batches, Extent::OneScreen);
    let largest = (FEWEST_BATCHES..=MOST_BATCHES).rev().map(sized).find(fits);
    largest.unwrap_or_else(|| match page::height() {
        Some(_) => Block::new(),
        None => sized(FEWEST_BATCHES),
    })
}

/// The scout's grid or else the measured one, with at most so many batches.
fn plane(report: &Report, batches: usize, extent: Extent) -> Block {
    let width = match extent {
        Extent::OneScreen => page::width(),
        Extent::Details => usize::MAX,
    };
    match (Compared::of(report), Matrix::of(report)) {
        (Some(compared), _) => shares(compared, batches, width),
        (None, Some(mut matrix)) => grid(&mut matrix, report, batches, width),
        (None, None) => Block::new(),
    }
}

/// The rows in columns. The header says what its numbers are, where there is room.
fn by_workers(rows: &[Vec<String>]) -> Block {
    let mut lines = columns(rows, " ");
    let labelled = format!("{} workers", lines[0]);
    if labelled.len() <= page::width() {
        lines[0] = labelled;
    }
    lines
}

fn lead(answer: &Answer) -> Vec<String> {
    let edit = answer.edit.map(|paste| {
        // A diff is copied as it stands.
        let indent = if paste.contains("\n@@ ") {
            "\n"
        } else {
            "\n     "
        };
        let lines = sanitize::whole(paste).replace('\n', indent);
        format!("Use: {}", style(lines).green().bold())
    });
    let headline = page::title(&answer.headline.to_string());
    let additions = answer.additions.as_ref().map(|code| {
        let line = |it: &str| match it.starts_with('#') {
            true => style(it).dim().to_string(),
            false => style(it).green().bold().to_string(),
        };
        format!(
            "Add: {}",
            sanitize::whole(code).lines().map(line).join("\n     ")
        )
    });
    [headline]
        .into_iter()
        .chain(edit)
        .chain(additions)
        .collect()
}

fn parts(answer: &Answer) -> Vec<String> {
    let widest = answer.parts.iter().map(|part| part.label.len()).max();
    let indent = " ".repeat(widest.unwrap_or(0) + 2);
    let lines = |part: &Part| {
        let label = format!("{}:", part.label);
        let text = part
            .lines
            .iter()
            .map(|it| hang(it, &indent, &indent))
            .join("\n");
        format!("{}{}", style(&label).bold(), &text[label.len()..])
    };
    answer.parts.iter().map(lines).collect()
}

/// A failure in one line. The grid shows where memory ran out, and a search skips by design.
fn in_brief(trouble: &Trouble) -> Option<Message> {
    let is_expected = trouble.cause == Cause::GpuOom || trouble.cause.status() == Status::Skipped;
    let words = format!("{}: {}.", trouble.title, trouble.advice);
    (!is_expected).then(|| note("failed", words))
}

/// Those that are shown, and how many are not.
fn notes(document: &Document, extent: Extent) -> (Vec<String>, usize) {
    let (report, mut all) = (&document.report, document.notes());
    if !shows_search(report, extent) {
        let warnings = all.partition_point(|it| it.level == Level::Warning);
        all.splice(
            warnings..warnings,
            troubles::of(report).iter().filter_map(in_brief),
        );
    }
    let count = all.len();
    if !shows_search(report, extent) {
        all.retain(|it| !it.is_background);
        all.truncate(all.partition_point(|it| it.level == Level::Warning) + MOST_NOTES);
    }
    (all.iter().map(page::finding).collect(), count - all.len())
}

fn trouble(trouble: &Trouble) -> Vec<String> {
    let error = console::truncate_str(&trouble.error, 2 * page::width() - 20, "…");
    let log = trouble.log.as_ref();
    let lines = [
        Some(style(text::plain(&trouble.title)).red().to_string()),
        Some(wrap(&error, "  ")),
        log.map(|log| format!("  log: {}", text::plain(log))),
        Some(wrap(trouble.advice, "  hint: ")),
    ];
    lines.into_iter().flatten().collect()
}

/// Where the rest is, if there is any.
fn more(document: &Document, unshown: usize) -> Option<String> {
    let report = &document.report;
    let ranked = report.trials.iter().filter_map(|row| row.outcome.ips());
    let has_more = !shows_search(report, Extent::OneScreen) || ranked.count() > TOP;
    let notes = match unshown {
        0 => String::new(),
        notes => format!(", with {}", text::count(notes, "more note")),
    };
    let words = [
        "orchestrate",
        "report",
        &document.folder.shown(),
        "--details",
    ];
    let command = sanitize::line(&text::shell_line(&words.map(str::to_owned)));
    has_more.then(|| {
        style(format!("The whole report{notes}: {command}"))
            .dim()
            .to_string()
    })
}

fn details(report: &Report) -> Vec<Vec<String>> {
    let rates = report.predictions.iter().map(|it| text::figure(it.ips));
    let widest = rates.map(|rate| rate.len()).max().unwrap_or(0);
    let tables = outlook::tables(report, MOST_ROWS, (page::width() - 17) / (widest + 3));
    let checks = checks::table(report).map(|table| {
        let line = |(_, row): &(bool, Vec<Entry>)| {
            let first = format!("{:17}{:13}", row[0].words, row[1].words);
            hang(&row[2].words, &first, &" ".repeat(first.len()))
        };
        table.rows.iter().map(line).collect()
    });
    checks
        .into_iter()
        .chain(tables.iter().map(titled))
        .collect()
}

fn legend(signs: impl IntoIterator<Item = (char, &'static str)>) -> Option<String> {
    let words = signs
        .into_iter()
        .map(|(sign, meaning)| format!("{sign} {meaning}"))
        .join("  ");
    (!words.is_empty()).then(|| style(hang(&words, "", "")).dim().to_string())
}

fn shares(mut compared: Compared, batches: usize, width: usize) -> Vec<String> {
    compared.crop(batches, (width - 16) / 7);
    let spot = |batch: u32, workers: u32| {
        let Some(spot) = compared.get(batch, workers) else {
            return style("· ").dim().to_string();
        };
        let words = style(format!("{:>5}{}", spot.words, spot.sign()));
        let words = match spot.mark {
            Some(Mark::Best) => words.green().bold(),
            Some(Mark::Yours) => words.bold(),
            Some(Mark::RuledOut) => words.yellow(),
            None if spot.share.is_none() => words.red(),
            None => words,
        };
        words.to_string()
    };
    let mut header = vec!["batch".to_owned()];
    header.extend(compared.shows_vram().then(|| "VRAM".into()));
    header.extend(compared.workers.iter().map(|workers| format!("{workers} ")));
    let mut rows = vec![header];
    for &batch in &compared.batches {
        let mut row = vec![batch.to_string()];
        row.extend(compared.shows_vram().then(|| compared.vram(batch)));
        row.extend(compared.workers.iter().map(|&workers| spot(batch, workers)));
        rows.push(row);
    }
    let mut lines = by_workers(&rows);
    lines.insert(0, compared.title());
    lines.extend(legend(compared.legend()));
    lines
}

fn titled(Titled { title, table }: &Titled) -> Vec<String> {
    // As in the other tables, only an abbreviation has capitals.
    let header = table
        .columns
        .iter()
        .map(|column| match column.title.as_str() {
            "VRAM" => column.title.clone(),
            title => title.to_lowercase(),
        });
    let mut rows = vec![header.collect()];
    rows.extend(
        table
            .rows
            .iter()
            .map(|(_, row)| row.iter().map(|entry| entry.words.clone()).collect()),
    );
    [title.clone()]
        .into_iter()
        .chain(columns(&rows, "  "))
        .collect()
}

fn memory_title(matrix: &Matrix) -> String {
    if matrix.shows_vram {
        "VRAM".into()
    } else {
        "host RAM".into()
    }
}

fn grid(matrix: &mut Matrix, report: &Report, batches: usize, width: usize) -> Vec<String> {
    let widest = report
        .trials
        .iter()
        .map(|row| label(&row.outcome).len())
        .max()
        .unwrap_or(0)
        .max(4);
    let cropped = matrix.crop(batches, (width - 15) / (widest + 2));
    let cell = |row: Option<&Row>| {
        let Some(row) = row else {
            return style("· ".to_owned()).dim().to_string();
        };
        let sign = matrix.mark(row).map_or(' ', |(sign, _)| sign);
        let words = style(format!("{:>widest$}{sign}", label(&row.outcome)));
        let words = match sign {
            '*' => words.green().bold(),
            '=' => words.green(),
            '!' | '?' => words.yellow(),
            '~' => words.dim(),
            _ if row.outcome.succeeded() => words,
            _ => words.red(),
        };
        words.to_string()
    };
    let mut rows = vec![
        ["batch".into(), memory_title(matrix)]
            .into_iter()
            .chain(matrix.workers.iter().map(|workers| format!("{workers} ")))
            .collect(),
    ];
    for &batch in &matrix.batches {
        let lead = [
            batch.to_string(),
            matrix.memory(batch).map_or("-".into(), text::memory),
        ];
        rows.push(
            lead.into_iter()
                .chain(
                    matrix
                        .workers
                        .iter()
                        .map(|&workers| cell(matrix.get(batch, workers))),
                )
                .collect(),
        );
    }
    let plane = if matrix.axes.is_empty() {
        String::new()
    } else {
        text::plain(&format!(", at {}", describe_axes(matrix.axes)))
    };
    let part = if cropped { ", around the best" } else { "" };
    let has_gaps = matrix.batches.iter().any(|&batch| {
        matrix
            .workers
            .iter()
            .any(|&workers| matrix.get(batch, workers).is_none())
    });
    let gaps = has_gaps.then_some(('·', "not tried"));
    let mut lines = vec![format!("Samples/s by batch and workers{plane}{part}")];
    lines.extend(by_workers(&rows));
    lines.extend(legend(matrix.marks().into_iter().chain(gaps)));
    lines
}

fn top(matrix: &Matrix, report: &Report, most: usize) -> Vec<String> {
    if report.best.is_none() {
        return Vec::new();
    }
    let mut header = [
        "rank",
        "batch",
        "workers",
        "samples/s",
        "",
        &memory_title(matrix),
        "data wait",
        "GPU",
        "CPU",
    ]
    .map(str::to_owned)
    .to_vec();
    let is_text = report
        .trials
        .iter()
        .any(|row| row.outcome.tokens_per_second().is_some());
    if is_text {
        header.splice(3..3, ["tokens/s".into(), "padding".into()]);
    }
    header.extend(matrix.axes.keys().cloned());
    let ranked = report
        .trials
        .iter()
        .filter(|row| row.outcome.ips().is_some())
        .enumerate();
    let mut rows = vec![header];
    for (place, row) in ranked.filter(|(place, row)| *place < most || matrix.is_best(row)) {
        let outcome = &row.outcome;
        let mut cells = vec![
            format!(
                "{}{}",
                place + 1,
                matrix.mark(row).map_or(' ', |(sign, _)| sign)
            ),
            outcome.batch_size.to_string(),
            outcome.num_workers.to_string(),
            label(outcome),
            figures::margin(outcome).unwrap_or_default(),
            matrix.memory_of(outcome).map_or("-".into(), text::memory),
        ];
        if is_text {
            let tokens = figures::or_dash(outcome.tokens_per_second().map(text::figure));
            cells.splice(3..3, [tokens, figures::share(outcome.padding_share())]);
        }
        cells.extend(
            [
                outcome.reader_ratio().map(|ratio| 100.0 * ratio),
                outcome.usage.avg_gpu_util,
                outcome.usage.avg_cpu_pct,
            ]
            .map(figures::percent),
        );
        cells.extend(
            matrix
                .axes
                .keys()
                .map(|name| text::plain(outcome.axes.get(name).map_or("-", String::as_str))),
        );
        rows.push(cells);
    }
    columns(&without_blank_columns(&rows), "  ")
}

/// Leaves out what was not measured for any row, such as the GPU's use on a machine with none.
fn without_blank_columns(rows: &[Vec<String>]) -> Vec<Vec<String>> {
    let has_figure = |column: usize| rows[1..].iter().any(|row| row[column] != "-");
    let kept = (0..rows[0].len())
        .filter(|&column| has_figure(column))
        .collect_vec();
    let cut = |row: &Vec<String>| kept.iter().map(|&column| row[column].clone()).collect();
    rows.iter().map(cut).collect()
}

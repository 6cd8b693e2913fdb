//! The report for a terminal. It fits one screen, whatever the size of the grid.

use console::style;
use orchestrate_core::cell::describe_axes;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text;

use crate::document::Document;
use crate::matrix::{Matrix, label};
use crate::outlook::{self, Titled};
use crate::page::{self, columns, wrap};
use crate::{figures, prose, protection, sanitize};

const MOST_BATCHES: usize = 12;
const TOP: usize = 5;

pub fn render(document: &Document) -> String {
    let report = &document.report;
    let width = page::width();
    let mut lead = vec![style(text::plain(&prose::title(report))).bold().to_string()];
    lead.extend(
        prose::reasons(document)
            .iter()
            .map(|words| wrap(words, "  ")),
    );

    let mut troubles = Vec::new();
    for trouble in prose::troubles(report) {
        troubles.push(style(text::plain(&trouble.title)).red().to_string());
        troubles.push(wrap(
            &console::truncate_str(&trouble.error, 2 * width - 20, "…"),
            "  ",
        ));
        troubles.extend(
            trouble
                .log
                .map(|log| format!("  log: {}", text::plain(&log))),
        );
        troubles.push(wrap(trouble.advice, "  hint: "));
    }
    let mut notes: Vec<String> = document.findings.iter().map(page::finding).collect();
    notes.extend(protection::diverted(report).map(|words| wrap(&words, "note: ")));
    if let Some(paste) = document.to_use() {
        notes.push(wrap(prose::scope(report), "note: "));
        // A diff is copied as it stands.
        let indent = if paste.contains("\n@@ ") {
            "\n"
        } else {
            "\n     "
        };
        let lines = sanitize::whole(&paste.replace("\r\n", "\n")).replace('\n', indent);
        notes.push(format!("Use: {}", style(lines).bold()));
    }

    let (grid, top) = Matrix::of(report)
        .map(|mut matrix| (grid(&mut matrix, report, width), top(&matrix, report)))
        .unwrap_or_default();
    // One measured cell makes no grid, where the scout's table says more.
    let has_grid = report.scouted.is_empty()
        || report
            .trials
            .iter()
            .filter(|row| row.outcome.ips().is_some())
            .count()
            > 1;
    let mut parts = vec![lead];
    parts.extend(has_grid.then_some(grid));
    parts.push(top);
    let widest = report
        .predictions
        .iter()
        .map(|it| text::figure(it.ips).len())
        .max();
    let side_by_side = (width - 17) / (widest.unwrap_or(0) + 3);
    parts.extend(
        outlook::tables(report, TOP, side_by_side)
            .iter()
            .map(titled),
    );
    parts.extend([troubles, notes]);
    page::join(&parts)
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

fn grid(matrix: &mut Matrix, report: &Report, width: usize) -> Vec<String> {
    let widest = report
        .trials
        .iter()
        .map(|row| label(&row.outcome).len())
        .max()
        .unwrap_or(0)
        .max(4);
    let cropped = matrix.crop(MOST_BATCHES, (width - 15) / (widest + 2));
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
    let part = if cropped {
        ", around the best cell"
    } else {
        ""
    };
    let mut signs: Vec<String> = matrix
        .marks()
        .into_iter()
        .map(|(sign, meaning)| format!("{sign} {meaning}"))
        .collect();
    let has_gaps = matrix.batches.iter().any(|&batch| {
        matrix
            .workers
            .iter()
            .any(|&workers| matrix.get(batch, workers).is_none())
    });
    signs.extend(has_gaps.then(|| "· not measured".into()));
    let mut lines = vec![format!("Samples/s by batch and workers{plane}{part}")];
    lines.extend(columns(&rows, " "));
    lines.extend((!signs.is_empty()).then(|| style(signs.join("  ")).dim().to_string()));
    lines
}

fn top(matrix: &Matrix, report: &Report) -> Vec<String> {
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
    for (place, row) in ranked.filter(|(place, row)| *place < TOP || matrix.is_best(row)) {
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
    columns(&rows, "  ")
}

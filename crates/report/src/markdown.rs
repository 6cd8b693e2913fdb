//! The report as GitHub's Markdown, short enough for a pull request. Other programs' text makes no markup.

use itertools::Itertools;
use orchestrate_core::cell::describe_axes;
use orchestrate_core::rank::Row;
use orchestrate_core::text;

use crate::document::Document;
use crate::matrix::{Matrix, label};
use crate::message::Level;
use crate::table::{self, Table};
use crate::{outlook, prose, protection, sanitize};

pub const MOST_ROWS: usize = 200;
const MOST_BATCHES: usize = 16;
const MOST_WORKERS: usize = 17;

/// For use within a line, never at its start.
pub fn escape(words: &str) -> String {
    let chars: Vec<char> = sanitize::line(words).chars().collect();
    let mut out = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let next = chars.get(at + 1);
        let in_word =
            out.ends_with(char::is_alphanumeric) && next.is_some_and(|c| c.is_alphanumeric());
        let starts_link = c == ':' && next == Some(&'/') || c == '.' && out.ends_with("www");
        match c {
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '&' => out.push_str("&amp;"),
            '_' if in_word => out.push(c),
            _ if starts_link || "\\`*_[]|~#$@".contains(c) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

/// A block whose fence is longer than any run of backticks within it.
fn code(words: &str) -> String {
    let longest = words.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", sanitize::whole(words))
}

fn line(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |", cells.into_iter().join(" | "))
}

pub fn table(table: &Table) -> String {
    let mut lines = vec![
        line(table.columns.iter().map(|column| escape(&column.title))),
        line(
            table
                .columns
                .iter()
                .map(|column| if column.is_numeric { "--:" } else { "---" }.into()),
        ),
    ];
    for (stands_out, row) in &table.rows {
        let cell = |words: String| match words.trim() {
            words if *stands_out && !words.is_empty() => format!("**{words}**"),
            _ => words,
        };
        lines.push(line(row.iter().map(|entry| cell(escape(&entry.words)))));
    }
    lines.extend(table.omission().map(|words| format!("\n{words}")));
    lines.join("\n")
}

fn grid(matrix: &mut Matrix) -> String {
    let part = if matrix.crop(MOST_BATCHES, MOST_WORKERS) {
        ", around the best cell"
    } else {
        ""
    };
    let plane = if matrix.axes.is_empty() {
        String::new()
    } else {
        format!(", at {}", describe_axes(matrix.axes))
    };
    let cell = |row: &Row| {
        let sign = matrix
            .mark(row)
            .map_or(String::new(), |(sign, _)| format!(" {sign}"));
        escape(&(label(&row.outcome) + &sign))
    };
    let mut lines = vec![
        format!(
            "## Samples/s by batch and workers{}{part}\n",
            escape(&plane)
        ),
        line(
            ["Batch".into()]
                .into_iter()
                .chain(matrix.workers.iter().map(|n| text::count(n, "worker"))),
        ),
        line((0..=matrix.workers.len()).map(|_| "--:".into())),
    ];
    for &batch in &matrix.batches {
        let cells = matrix
            .workers
            .iter()
            .map(|&workers| matrix.get(batch, workers).map_or("·".into(), cell));
        lines.push(line([batch.to_string()].into_iter().chain(cells)));
    }
    let signs: Vec<String> = matrix
        .marks()
        .iter()
        .map(|(sign, meaning)| format!("`{sign}` {meaning}"))
        .collect();
    lines.extend((!signs.is_empty()).then(|| format!("\n{}", signs.join(", "))));
    lines.join("\n")
}

fn notes(document: &Document) -> String {
    let report = &document.report;
    let findings = document.findings.iter().map(|finding| {
        let level = if finding.level == Level::Warning {
            "**Warning:**"
        } else {
            "Note:"
        };
        format!("- {level} {}", escape(&finding.message))
    });
    let notes = protection::diverted(report)
        .into_iter()
        .chain(report.best.as_ref().map(|_| prose::scope(report).into()));
    findings
        .chain(notes.map(|words| format!("- Note: {}", escape(&words))))
        .join("\n")
}

pub fn render(document: &Document) -> String {
    let report = &document.report;
    let mut parts = vec![
        format!("# {}", escape(&prose::title(report))),
        prose::reasons(document)
            .iter()
            .map(|words| escape(words))
            .join(" "),
    ];
    parts.extend(document.to_use().map(code));
    parts.push(notes(document));
    if let Some(mut matrix) = Matrix::of(report) {
        parts.extend([
            grid(&mut matrix),
            "## Ranking".into(),
            table(&Table::ranking(&matrix, report, MOST_ROWS)),
        ]);
    }
    for it in outlook::tables(report, MOST_BATCHES, MOST_WORKERS) {
        parts.extend([format!("## {}", escape(&it.title)), table(&it.table)]);
    }
    let troubles = prose::troubles(report);
    parts.extend((!troubles.is_empty()).then(|| "## Failures".into()));
    for trouble in troubles {
        let log = trouble
            .log
            .map_or(String::new(), |log| format!("\n- Log: {}", escape(&log)));
        let (title, error, advice) = (
            escape(&trouble.title),
            escape(&trouble.error),
            escape(trouble.advice),
        );
        parts.push(format!(
            "### {title}\n\n- Error: {error}{log}\n- Next: {advice}"
        ));
    }
    let facts = table::surroundings(report);
    let mut facts = facts
        .iter()
        .map(|(name, value)| line([escape(name), escape(value)]));
    parts.extend([
        "## Job and hardware".into(),
        code(&document.job),
        format!("{}.", table::effort(report)),
    ]);
    parts.push(format!(
        "| Fact | Value |\n| --- | --- |\n{}",
        facts.join("\n")
    ));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

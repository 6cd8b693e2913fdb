//! The report as GitHub's Markdown, short enough for a pull request. Other programs' text makes no markup.

use itertools::Itertools;
use orchestrate_core::cell::describe_axes;
use orchestrate_core::rank::Row;
use orchestrate_core::text;

use crate::answer::{Answer, Extent, Part};
use crate::compared::Compared;
use crate::document::Document;
use crate::matrix::{Matrix, label};
use crate::message::{Level, Message};
use crate::table::{self, Table};
use crate::{checks, outlook, sanitize, troubles};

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
        ", around the best"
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
    lines.extend(legend(matrix.marks()));
    lines.join("\n")
}

fn legend(signs: impl IntoIterator<Item = (char, &'static str)>) -> Option<String> {
    let mut signs = signs
        .into_iter()
        .map(|(sign, meaning)| format!("`{sign}` {meaning}"));
    Some(format!("\n{}", signs.join(", "))).filter(|line| line.len() > 1)
}

fn shares(mut compared: Compared) -> String {
    compared.crop(MOST_BATCHES, MOST_WORKERS);
    let mut header = vec!["Batch".to_owned()];
    header.extend(compared.shows_vram().then(|| "VRAM".into()));
    header.extend(compared.workers.iter().map(|n| text::count(n, "worker")));
    let rule = line(header.iter().map(|_| "--:".into()));
    let mut lines = vec![format!("## {}\n", compared.title()), line(header), rule];
    for &batch in &compared.batches {
        let spot = |&workers: &u32| match compared.get(batch, workers) {
            Some(spot) => escape(&format!("{} {}", spot.words, spot.sign())),
            None => "·".into(),
        };
        let mut row = vec![batch.to_string()];
        row.extend(compared.shows_vram().then(|| compared.vram(batch)));
        row.extend(compared.workers.iter().map(spot));
        lines.push(line(row));
    }
    lines.extend(legend(compared.legend()));
    lines.join("\n")
}

fn part(part: &Part) -> String {
    format!(
        "- **{}:** {}",
        part.label,
        part.lines.iter().map(|it| escape(it)).join(" ")
    )
}

fn finding(finding: &Message) -> String {
    let level = match finding.level {
        Level::Warning => "**Warning:**",
        Level::Note => "Note:",
    };
    format!("- {level} {}", escape(&finding.message))
}

pub fn render(document: &Document) -> String {
    let report = &document.report;
    let answer = Answer::of(document, Extent::Details);
    let mut parts = vec![format!("# {}", escape(&answer.headline.to_string()))];
    parts.extend(answer.edit.map(code));
    parts.extend(answer.additions.as_deref().map(code));
    let notes = document.notes();
    parts.push(
        answer
            .parts
            .iter()
            .map(part)
            .chain(notes.iter().map(finding))
            .join("\n"),
    );
    let mut matrix = Matrix::of(report);
    parts.extend(match Compared::of(report) {
        Some(compared) => Some(shares(compared)),
        None => matrix.as_mut().map(grid),
    });
    if let Some(checks) = checks::table(report) {
        parts.extend(["## Checks".into(), table(&checks)]);
    }
    if let Some(matrix) = &matrix {
        let ranking = Table::ranking(matrix, report, MOST_ROWS);
        parts.extend(["## Ranking".into(), table(&ranking)]);
    }
    for it in outlook::tables(report, MOST_BATCHES, MOST_WORKERS) {
        parts.extend([format!("## {}", escape(&it.title)), table(&it.table)]);
    }
    let troubles = troubles::of(report);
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

//! What every page for a terminal needs: wrapped prose, columns, findings, and a way out.

use std::io::Write;

use console::{Alignment, Term, measure_text_width, pad_str, style};
use itertools::Itertools;
use orchestrate_common::error::Result;
use orchestrate_core::text;
use orchestrate_core::trial::FORMAT_VERSION;
use serde::Serialize;

use crate::message::{Level, Message};
use crate::sanitize;

pub fn width() -> usize {
    Term::stdout()
        .size_checked()
        .map_or(100, |(_, columns)| usize::from(columns))
        .clamp(60, 120)
}

/// `None` where the output goes to no screen.
pub fn height() -> Option<usize> {
    Term::stdout()
        .size_checked()
        .map(|(rows, _)| usize::from(rows))
}

/// With those that the screen wraps.
pub fn lines_taken(page: &str) -> usize {
    let columns = Term::stdout()
        .size_checked()
        .map_or(usize::MAX, |(_, columns)| usize::from(columns));
    page.lines()
        .map(|line| measure_text_width(line).div_ceil(columns).max(1))
        .sum()
}

/// A paragraph whose first line starts with `first`.
pub fn wrap(words: &str, first: &str) -> String {
    hang(words, first, "  ")
}

/// The same, with `indent` before each further line.
pub fn hang(words: &str, first: &str, indent: &str) -> String {
    let options = textwrap::Options::new(width())
        .initial_indent(first)
        .subsequent_indent(indent);
    textwrap::fill(
        &sanitize::line(words),
        options
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}

pub fn finding(finding: &Message) -> String {
    match finding.level {
        Level::Warning => style(wrap(&finding.message, "warning: "))
            .yellow()
            .to_string(),
        Level::Note => wrap(&finding.message, "note: "),
    }
}

/// Blocks of lines, with a blank line between those that have any.
pub fn join(parts: &[Vec<String>]) -> String {
    let parts: Vec<String> = parts
        .iter()
        .filter(|part| !part.is_empty())
        .map(|part| part.join("\n"))
        .collect();
    parts.join("\n\n") + "\n"
}

pub fn print(page: &str) -> Result<()> {
    crate::stdout::to_stdout(|out| out.write_all(page.as_bytes()))
}

/// Right-aligned columns.
pub fn columns(rows: &[Vec<String>], gap: &str) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| measure_text_width(cell))
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, &width)| pad_str(cell, width, Alignment::Right, None).into_owned())
            .join(gap)
    };
    rows.iter()
        .map(|row| line(row).trim_end().to_owned())
        .collect()
}

pub fn title(words: &str) -> String {
    console::style(text::plain(words)).bold().to_string()
}

/// Names on the left, and their values beside them.
pub fn labelled(rows: &[(String, String)]) -> Vec<String> {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    rows.iter()
        .map(|(name, value)| format!("{name:width$}  {}", text::plain(value)))
        .collect()
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    format_version: u32,
    #[serde(flatten)]
    report: &'a T,
}

/// A report that is a table, or the same value as JSON.
pub trait Page: Serialize + Sized {
    /// The table's blocks of lines, without the findings.
    fn blocks(&self) -> Vec<Vec<String>>;

    fn findings(&self) -> &[Message];

    fn text(&self, json: bool) -> String {
        if json {
            let versioned = Versioned {
                format_version: FORMAT_VERSION,
                report: self,
            };
            return serde_json::to_string_pretty(&versioned).expect("a report is plain values")
                + "\n";
        }
        let mut blocks = self.blocks();
        blocks.push(self.findings().iter().map(finding).collect());
        join(&blocks)
    }

    fn print(&self, json: bool) -> Result<()> {
        print(&self.text(json))
    }
}

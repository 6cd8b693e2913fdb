//! What every page for a terminal needs: its width, wrapped prose, findings, and a way out.

use std::io::Write;

use console::{Term, style};
use orchestrate_core::finding::{Finding, Level};
use orchestrate_core::text;

use crate::error::Result;

pub fn width() -> usize {
    Term::stdout()
        .size_checked()
        .map_or(100, |(_, columns)| usize::from(columns))
        .clamp(60, 120)
}

/// A paragraph whose first line starts with `first`.
pub fn wrap(words: &str, first: &str) -> String {
    let options = textwrap::Options::new(width())
        .initial_indent(first)
        .subsequent_indent("  ");
    textwrap::fill(
        &text::plain(words),
        options
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}

pub fn finding(finding: &Finding) -> String {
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
    super::to_stdout(|out| out.write_all(page.as_bytes()))
}

//! Prints the report of `grid` or `tune` in any format.

use std::io::Write;

use orchestrate_common::error::Result;
use orchestrate_common::files::{shorten, write_atomically};
use orchestrate_common::say;

use crate::document::Document;
use crate::message::Message;
use crate::stdout::{to_stdout, write_json};
use crate::{Format, csv, html, markdown, terminal};

pub fn print(document: &Document, format: Format) -> Result<()> {
    let printed = to_stdout(|out| match format {
        Format::Table => out.write_all(terminal::render(document).as_bytes()),
        Format::Json => write_json(out, &document.with_cells()),
        Format::Csv => csv::write(out, &document.report),
        Format::Md => out.write_all(markdown::render(document).as_bytes()),
        Format::Html => out.write_all(html::render(document).as_bytes()),
    });
    if format != Format::Table {
        document.findings.iter().for_each(Message::say);
    }
    printed
}

/// Leaves the HTML page in the run folder. A run has not failed for want of it.
pub fn save_page(document: &Document) {
    let path = document.folder.page_path();
    match write_atomically(&path, html::render(document).as_bytes()) {
        Ok(()) => say::status(&format!("Report: {}", shorten(&path))),
        Err(cause) => say::warning(&format!(
            "could not write {}: {cause}. `orchestrate report --format html` prints the page.",
            shorten(&path)
        )),
    }
}

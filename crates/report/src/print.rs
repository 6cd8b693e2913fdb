//! Prints the report of `grid` or `tune` in any format.

use std::io::Write;

use orchestrate_common::error::{Error, Result};
use orchestrate_common::files::shorten;
use orchestrate_common::say;

use crate::document::Document;
use crate::message::Message;
use crate::sanitize::SecretAxes;
use crate::stdout::to_stdout;
use crate::{Extent, Format, csv, html, markdown, terminal};

pub fn print(document: &Document, format: Format, extent: Extent) -> Result<()> {
    let axes = SecretAxes::of(&[&document.report.plan]);
    let printed = to_stdout(|out| match format {
        Format::Table => out.write_all(axes.mask(terminal::render(document, extent)).as_bytes()),
        Format::Json => axes.write_json(out, &document.with_cells()),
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
    match document.folder.save_page(&html::render(document)) {
        Ok(path) => say::status(&format!("Report: {}", shorten(&path))),
        Err(Error { message, .. }) => say::warning(&format!(
            "{message}. `orchestrate report --format html` prints the page."
        )),
    }
}

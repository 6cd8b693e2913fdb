//! Shows a report. Every format is made from the same [`Document`].

pub mod comparison;
mod csv;
mod figures;
mod foreign;
mod html;
mod markdown;
mod matrix;
pub mod page;
mod paste;
pub mod progress;
mod prose;
pub mod say;
mod sheet;
mod table;
pub mod tools;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use orchestrate_core::rank::{Report, Scope};
use orchestrate_core::results::Results;
use orchestrate_core::trial::FORMAT_VERSION;
use serde::Serialize;

use crate::error::{NO_RECOMMENDATION, OnFile, Result, is_out_of_room};
use crate::files::write_atomically;
use crate::settings::Format;
use crate::store::{Folder, Manifest, shorten};

/// A report, and what its run folder adds. As JSON, it is the output of `--format json`.
#[derive(Serialize)]
pub struct Document<'a> {
    format_version: u32,
    run_dir: &'a Path,
    job: String,
    /// What to paste: a command, or the DataLoader's arguments.
    paste: Option<String>,
    #[serde(flatten)]
    report: Report,
    #[serde(skip)]
    folder: &'a Folder,
    #[serde(skip)]
    results: &'a Results,
}

impl<'a> Document<'a> {
    pub fn new(
        folder: &'a Folder,
        manifest: &Manifest,
        results: &'a Results,
        whole_folder: bool,
    ) -> Self {
        let report = report(folder, manifest, results, whole_folder);
        let paste = report
            .best
            .as_ref()
            .map(|best| paste::lines(&manifest.job, best, &report));
        Self {
            format_version: FORMAT_VERSION,
            run_dir: &folder.path,
            job: manifest.job.describe(),
            paste,
            report,
            folder,
            results,
        }
    }

    pub fn exit_code(&self) -> u8 {
        if self.report.best.is_some() {
            0
        } else {
            NO_RECOMMENDATION
        }
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let printed = to_stdout(|out| match format {
            Format::Table => out.write_all(table::render(self).as_bytes()),
            Format::Json => write_json(out, self),
            Format::Csv => csv::write(out, &self.report),
            Format::Md => out.write_all(markdown::render(self).as_bytes()),
            Format::Html => out.write_all(html::render(self).as_bytes()),
        });
        if format != Format::Table {
            self.report.findings.iter().for_each(say::finding);
        }
        printed
    }

    /// Leaves the HTML page in the run folder. A run has not failed for want of it.
    pub fn save_page(&self) {
        let path = self.folder.page_path();
        match write_atomically(&path, html::render(self).as_bytes()) {
            Ok(()) => say::status(&format!("Report: {}", shorten(&path))),
            Err(cause) => say::warning(&format!(
                "could not write {}: {cause}. `orchestrate report --format html` prints the page.",
                shorten(&path)
            )),
        }
    }
}

/// The ranking, with what only the folder knows: where the logs are, and what the job takes.
pub fn report(
    folder: &Folder,
    manifest: &Manifest,
    results: &Results,
    whole_folder: bool,
) -> Report {
    let scope = Scope {
        whole_folder,
        out_of_budget: manifest.out_of_budget,
    };
    let mut report = Report::new(results, &manifest.plan, &manifest.hardware, scope);
    for log in report
        .trials
        .iter_mut()
        .chain(&mut report.best)
        .filter_map(|row| row.outcome.log.as_mut())
    {
        *log = folder.path.join(&log).to_string_lossy().into_owned();
    }
    if let Some(warning) = paste::unmeasured_accumulation(&manifest.job, &report) {
        report.findings.insert(0, warning);
    }
    report
}

fn write_json(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)
}

/// A reader that has gone away is no error: the results are in the folder.
fn to_stdout(write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if is_out_of_room(&error) => Err(error).on("write", Path::new("the report")),
        _ => Ok(()),
    }
}

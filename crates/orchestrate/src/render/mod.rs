//! Shows a report. Every format is made from the same [`Document`].

mod figures;
mod matrix;
pub mod progress;
mod prose;
pub mod say;
mod table;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use orchestrate_core::rank::{Level, Report, Scope};
use orchestrate_core::results::Results;
use orchestrate_core::trial::FORMAT_VERSION;
use serde::Serialize;

use crate::error::{NO_RECOMMENDATION, OnFile, Result};
use crate::settings::Format;
use crate::store::{Folder, Manifest};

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
}

impl<'a> Document<'a> {
    pub fn new(folder: &'a Folder, manifest: &Manifest, results: &Results, whole_folder: bool) -> Self {
        let scope = Scope { whole_folder, out_of_budget: manifest.out_of_budget };
        let mut report = Report::new(results, &manifest.plan, &manifest.hardware, scope);
        for log in report.trials.iter_mut().chain(&mut report.best).filter_map(|row| row.outcome.log.as_mut())
        {
            *log = folder.path.join(&log).to_string_lossy().into_owned();
        }
        let paste = report.best.as_ref().map(|best| prose::paste(&manifest.job, best, &report));
        Self {
            format_version: FORMAT_VERSION,
            run_dir: &folder.path,
            job: manifest.job.describe(),
            paste,
            report,
        }
    }

    pub fn exit_code(&self) -> u8 {
        if self.report.best.is_some() { 0 } else { NO_RECOMMENDATION }
    }

    /// Writes to stdout. A reader that has gone away is no error: the results are in the folder.
    pub fn print(&self, format: Format) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let written = match format {
            Format::Table => out.write_all(table::render(self).as_bytes()),
            Format::Json => serde_json::to_writer_pretty(&mut out, self)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(out)),
        };
        let written = written.and_then(|()| out.flush());
        for finding in self.report.findings.iter().filter(|_| format != Format::Table) {
            match finding.level {
                Level::Warning => say::warning(&finding.message),
                Level::Note => say::note(&finding.message),
            }
        }
        match written {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                Err(error).on("write", Path::new("the report"))
            }
            _ => Ok(()),
        }
    }
}

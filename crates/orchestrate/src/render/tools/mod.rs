//! Shows the reports of the commands around a grid. Each is a table, or the same value as JSON.

mod batches;
mod doctor;
mod estimate;
mod monitor;
mod validate;
mod vram;

use std::path::Path;

pub use doctor::DoctorReport;
pub use estimate::EstimateReport;
pub use monitor::{LiveView, MonitorReport, Watched};
use orchestrate_core::finding::Finding;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::Mode;
use orchestrate_core::results::Results;
use orchestrate_core::text;
use orchestrate_core::tools::{Ladder, MemoryTable, Validation};
use orchestrate_core::trial::{FORMAT_VERSION, Facts};
use serde::Serialize;

use super::page;
use crate::error::{NO_RECOMMENDATION, Result};
use crate::settings::{Format, is_json};
use crate::store::{Folder, Manifest};

#[derive(Serialize)]
struct Versioned<'a, T> {
    format_version: u32,
    #[serde(flatten)]
    report: &'a T,
}

pub trait ToolReport: Serialize + Sized {
    /// The table's blocks of lines, without the findings.
    fn blocks(&self) -> Vec<Vec<String>>;

    fn findings(&self) -> &[Finding];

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
        blocks.push(self.findings().iter().map(page::finding).collect());
        page::join(&blocks)
    }

    fn print(&self, json: bool) -> Result<()> {
        page::print(&self.text(json))
    }
}

/// A tool's report, and what its run folder adds.
#[derive(Serialize)]
struct Stored<'a, T> {
    mode: Mode,
    run_dir: &'a Path,
    #[serde(skip)]
    folder: &'a Folder,
    job: String,
    #[serde(flatten)]
    report: T,
    facts: Facts,
    hardware: &'a Hardware,
}

impl<'a, T> Stored<'a, T> {
    fn new(folder: &'a Folder, manifest: &'a Manifest, results: &Results, report: T) -> Self {
        Self {
            mode: manifest.plan.mode,
            run_dir: &folder.path,
            folder,
            job: manifest.job.describe(),
            report,
            facts: Ladder::new(results, &manifest.plan).facts(),
            hardware: &manifest.hardware,
        }
    }
}

/// Prints a run of `vram` or `validate`, and returns its exit code.
pub fn print_run(
    folder: &Folder,
    manifest: &Manifest,
    results: &Results,
    format: Format,
) -> Result<u8> {
    let (json, Manifest { plan, hardware, .. }) = (is_json(format)?, manifest);
    let has_answer = if plan.mode == Mode::Vram {
        let stored = Stored::new(
            folder,
            manifest,
            results,
            MemoryTable::new(results, plan, hardware),
        );
        stored.print(json)?;
        stored.report.largest_batch.is_some()
    } else {
        let stored = Stored::new(folder, manifest, results, Validation::new(results, plan));
        stored.print(json)?;
        stored.report.training.is_some()
    };
    Ok(if has_answer { 0 } else { NO_RECOMMENDATION })
}

fn title(words: &str) -> String {
    console::style(text::plain(words)).bold().to_string()
}

fn or_dash(value: Option<String>) -> String {
    value.unwrap_or_else(|| "-".into())
}

fn mib(mb: Option<f64>) -> String {
    or_dash(mb.map(text::whole))
}

fn memory(mb: Option<f64>) -> String {
    or_dash(mb.map(text::memory))
}

fn list(batches: &[u32]) -> String {
    batches
        .iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Names on the left, and their values beside them.
fn labelled(rows: &[(String, String)]) -> Vec<String> {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    rows.iter()
        .map(|(name, value)| format!("{name:width$}  {}", text::plain(value)))
        .collect()
}

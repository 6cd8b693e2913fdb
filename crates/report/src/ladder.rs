//! What `vram` and `validate` share: the batches that they tried, and why some did not run.

use std::io::Write;
use std::path::Path;

use console::style;
use orchestrate_common::error::Result;
use orchestrate_common::files::shorten;
use orchestrate_common::secrets;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::memory::{BatchRow, Ladder, LadderFinding, Verdict};
use orchestrate_core::plan::Mode;
use orchestrate_core::text;
use orchestrate_protocol::facts::Facts;
use orchestrate_store::{Folder, StoredRun};
use serde::Serialize;

use crate::message::{Message, warning};
use crate::page::Page;
use crate::sheet::{Section, Sheet};
use crate::stdout::to_stdout;
use crate::table::{Entry, Table};
use crate::{Format, csv, failure, figures, page};

const CSV_KEYS: &str = "batch_size verdict status cause in_full peak_allocated_mb peak_reserved_mb peak_process_mb vram_pct peak_ram_mb error advice trial_id";

/// A command's report, and what its run folder and its words add.
#[derive(Serialize)]
pub struct LadderReport<'a, T> {
    mode: Mode,
    run_dir: &'a Path,
    #[serde(skip)]
    folder: &'a Folder,
    pub job: String,
    #[serde(flatten)]
    pub report: T,
    pub batches: Vec<WordedRow>,
    pub findings: Vec<Message>,
    facts: Facts,
    hardware: &'a Hardware,
}

#[derive(Serialize)]
pub struct WordedRow {
    #[serde(flatten)]
    row: BatchRow,
    error: Option<String>,
    advice: Option<&'static str>,
}

impl WordedRow {
    fn new(row: BatchRow) -> Self {
        let failure = row.failure.as_ref();
        let error = match (row.verdict, row.dataset_size) {
            (Verdict::TooLittleData, Some(samples)) => Some(format!(
                "the dataset has {samples} samples, too few for the steps of this batch"
            )),
            (Verdict::OtherBatch, _) => Some(format!("the job ran batch {}", row.ran_batch)),
            _ => failure.map(failure::line),
        };
        let advice = match row.verdict {
            Verdict::TooLittleData => None,
            _ => failure.map(failure::advice),
        };
        Self { row, error, advice }
    }
}

impl<'a, T> LadderReport<'a, T> {
    pub fn new(run: StoredRun<'a>, findings: Vec<Message>, report: T) -> Self {
        let StoredRun {
            folder,
            manifest,
            results,
        } = run;
        let ladder = Ladder::new(results, &manifest.plan);
        Self {
            mode: manifest.plan.mode,
            run_dir: &folder.path,
            folder,
            job: secrets::mask(&manifest.job.describe()),
            report,
            batches: ladder.rows().into_iter().map(WordedRow::new).collect(),
            findings,
            facts: ladder.facts(),
            hardware: &manifest.hardware,
        }
    }

    /// `sheet` is for Markdown and HTML. CSV has a line for each batch.
    pub fn print_as(&self, format: Format, sheet: &Sheet) -> Result<()>
    where
        Self: Page,
    {
        let keys: Vec<String> = CSV_KEYS.split(' ').map(str::to_owned).collect();
        let rows = self.batches.iter().map(serde_json::to_value);
        let printed = match format {
            Format::Table | Format::Json => return self.print(format == Format::Json),
            Format::Csv => to_stdout(|out| csv::write_objects(out, &keys, rows)),
            Format::Md => to_stdout(|out| out.write_all(sheet.markdown().as_bytes())),
            Format::Html => to_stdout(|out| out.write_all(sheet.html().as_bytes())),
        };
        self.findings.iter().for_each(Message::say);
        printed
    }

    pub fn batch_section(&self) -> Section {
        let titles = [
            "Batch",
            "Result",
            "Allocated",
            "Reserved",
            "Process",
            "Of GPU",
            "Host RAM",
            "Error",
            "Next step",
        ];
        let entries = |WordedRow { row, error, advice }: &WordedRow| {
            let mib = |mb| Entry::number(mb, text::whole);
            let entries = vec![
                Entry::whole(row.batch_size),
                Entry::words(verdict(row)),
                mib(row.peak_allocated_mb),
                mib(row.peak_reserved_mb),
                mib(row.peak_process_mb),
                Entry::number(row.vram_pct, |it| figures::percent(Some(it))),
                mib(row.peak_ram_mb),
                Entry::words(error.as_deref().unwrap_or_default()),
                Entry::words(advice.unwrap_or_default()),
            ];
            (false, entries)
        };
        let rows = self.batches.iter().map(entries).collect();
        let table = Table::new(&titles, rows, self.batches.len());
        Section::new("batches", "Peak MiB of each batch", table)
    }

    /// The first batch of each kind that did not fit, with its next step.
    pub fn troubles(&self) -> Vec<String> {
        let mut rows = Vec::from_iter(
            self.batches
                .iter()
                .filter(|it| it.row.verdict != Verdict::Fits),
        );
        rows.dedup_by_key(|it| (it.row.verdict, it.row.cause));
        let mut lines = Vec::new();
        for WordedRow { row, error, advice } in rows {
            let title = format!("Batch {}: {}", row.batch_size, verdict(row));
            lines.push(style(title).red().to_string());
            if let Some(error) = error {
                lines.push(page::wrap(&console::truncate_str(error, 180, "…"), "  "));
            }
            if let Some(advice) = advice {
                let log = shorten(&self.folder.trial_path(&row.trial_id, "log"));
                lines.push(format!("  log: {}", text::plain(&log)));
                lines.push(page::wrap(advice, "  hint: "));
            }
        }
        lines
    }
}

pub fn message(finding: &LadderFinding) -> Message {
    match finding {
        LadderFinding::Crowded { batch, disturbed } => warning(
            "disturbed",
            format!(
                "Batch {batch} ran out of memory while {disturbed}. Resume on a quiet GPU to measure it again."
            ),
        ),
        LadderFinding::BatchChanged => warning(
            "batch_changed",
            "The job ignored or changed the batch size. Pass {batch} to the option that really sets it.",
        ),
        LadderFinding::FromTrial(words) => warning("trial", words),
    }
}

pub fn verdict(row: &BatchRow) -> String {
    let cause = row.cause.map_or("failed".into(), |cause| cause.to_string());
    let words = match row.verdict {
        Verdict::Fits => "fits".into(),
        Verdict::OutOfMemory => format!("OOM ({cause})"),
        Verdict::TooLittleData => "too little data".into(),
        Verdict::OtherBatch => "ran another batch".into(),
        Verdict::Failed => format!("{} ({cause})", row.status),
    };
    if row.in_full && row.verdict != Verdict::Fits {
        words + " in the full run"
    } else {
        words
    }
}

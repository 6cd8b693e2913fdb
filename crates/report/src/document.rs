//! The report of `grid` and `tune`, with its words. Every format is made from the same [`Document`].

use std::path::Path;

use orchestrate_common::secrets;
use orchestrate_core::rank::{Report, Row, Scope};
use orchestrate_core::results::Results;
use orchestrate_core::speedups;
use orchestrate_core::trial::FORMAT_VERSION;
use orchestrate_core::tryout::Speedup;
use orchestrate_store::{Folder, Manifest, StoredRun};
use serde::Serialize;

use crate::changes::{Change, Means};
use crate::message::{Message, note};
use crate::{checks, diagnosis, failure, findings, paste, protection, rationale};

const AS_INFERENCE: &str =
    "The job was measured as inference. If it goes on to train, pass --kind training.";

#[derive(Serialize)]
pub struct Document<'a> {
    format_version: u32,
    run_dir: &'a Path,
    pub job: String,
    /// What to paste: a diff, a command, or the DataLoader's arguments.
    pub paste: Option<String>,
    pub changes: Vec<Change>,
    /// Why `best` is what it is, or why there is none.
    pub reason: String,
    pub findings: Vec<Message>,
    checks: Vec<checks::Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    speedups: Option<Vec<Speedup>>,
    #[serde(flatten)]
    pub report: Report,
    #[serde(skip)]
    pub folder: &'a Folder,
    #[serde(skip)]
    pub results: &'a Results,
}

/// A row as JSON and CSV give it.
#[derive(Serialize)]
pub struct AdvisedRow<'a> {
    #[serde(flatten)]
    pub row: &'a Row,
    advice: Option<&'static str>,
}

/// The output of `--format json`.
#[derive(Serialize)]
pub struct WithCells<'a> {
    best: Option<AdvisedRow<'a>>,
    same_batch: Option<AdvisedRow<'a>>,
    #[serde(flatten)]
    document: &'a Document<'a>,
    trials: Vec<AdvisedRow<'a>>,
}

impl<'a> AdvisedRow<'a> {
    pub fn new(row: &'a Row) -> Self {
        let advice = row.outcome.failure().map(failure::advice);
        Self { row, advice }
    }
}

impl<'a> Document<'a> {
    pub fn new(run: StoredRun<'a>, whole_folder: bool) -> Self {
        let StoredRun {
            folder,
            manifest,
            results,
        } = run;
        let Manifest {
            job,
            plan,
            hardware,
            ..
        } = manifest;
        let scope = Scope {
            whole_folder,
            out_of_budget: manifest.out_of_budget,
        };
        let (mut report, results) = speedups::report(results, plan, hardware, scope);
        for Row { outcome, .. } in report
            .trials
            .iter_mut()
            .chain(&mut report.best)
            .chain(&mut report.same_batch)
        {
            failure::put_into_words(outcome);
            if let Some(log) = &mut outcome.log {
                *log = folder.path.join(&log).to_string_lossy().into_owned();
            }
        }
        let found = report
            .findings
            .iter()
            .map(|it| findings::message(it, &report, job));
        let means = Means::of(job, &report, results);
        let unmeasured = paste::unmeasured_accumulation(&means, &report);
        Self {
            format_version: FORMAT_VERSION,
            run_dir: &folder.path,
            job: secrets::mask(&job.describe()),
            paste: report
                .best
                .as_ref()
                .map(|best| secrets::mask(&paste::lines(&means, best, &report))),
            changes: means.changes(&report),
            reason: rationale::words(&report),
            findings: Message::sorted(
                unmeasured
                    .into_iter()
                    .chain(found)
                    .chain(means.notes(&report))
                    .chain(checks::findings(&report))
                    .chain(diagnosis::warning(&report)),
            ),
            checks: checks::entries(&report),
            speedups: report.speedups.as_ref().map(|it| it.list.clone()),
            report,
            folder,
            results,
        }
    }

    /// What to paste, unless there is nothing to change.
    pub fn to_use(&self) -> Option<&str> {
        self.paste.as_deref().filter(|_| !self.changes.is_empty())
    }

    /// The findings, and the notes that JSON gives as facts.
    pub fn notes(&self) -> Vec<Message> {
        let report = &self.report;
        let is_inference = report.best.is_some() && report.facts.is_inference();
        let kind = is_inference.then(|| note("inference", AS_INFERENCE));
        let diverted = protection::diverted(report).map(|words| note("diverted", words));
        self.findings
            .iter()
            .cloned()
            .chain(kind)
            .chain(diverted)
            .collect()
    }

    pub fn with_cells(&self) -> WithCells<'_> {
        WithCells {
            best: self.report.best.as_ref().map(AdvisedRow::new),
            same_batch: self.report.same_batch.as_ref().map(AdvisedRow::new),
            document: self,
            trials: self.report.trials.iter().map(AdvisedRow::new).collect(),
        }
    }
}

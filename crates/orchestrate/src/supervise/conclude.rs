//! Puts an ended trial's record, steps, samples and output together into its result.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use orchestrate_core::failure::{End, Evidence, classify};
use orchestrate_core::record::Record;
use orchestrate_core::trial::{FORMAT_VERSION, Outcome, Trial};

use super::Supervisor;
use crate::error::{Error, Result};
use crate::launch::secrets;

const MAX_RECORD_BYTES: u64 = 1024 * 1024;

/// `None` if the trial wrote none.
fn read_record(path: &Path) -> Option<std::result::Result<Record, String>> {
    let mut bytes = Vec::new();
    File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(MAX_RECORD_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(Record::parse(&secrets::redact(bytes)))
}

fn is_full(folder: &Path) -> bool {
    nix::sys::statvfs::statvfs(folder)
        .is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_available() == 0)
}

impl Supervisor<'_> {
    pub(super) async fn conclude(
        mut self,
        end: End,
        oom_killed: bool,
        forked: bool,
    ) -> Result<Trial> {
        let files = self.files;
        self.events.finish(&mut self.meter)?;
        let record = read_record(&files.record).transpose();
        let mut outcome = Outcome::of(&self.orders.assignment.cell);
        if let Ok(Some(record)) = &record {
            record.fill(&mut outcome);
        }
        let measured = self.meter.fill(&mut outcome);
        let (exit_code, signal) = match end {
            End::Exited(code) => (Some(code), None),
            End::Signalled(signal) => (None, Some(signal)),
            End::Measured | End::Stopped(..) => (None, None),
        };
        let failure = classify(&Evidence {
            end,
            output: &self.log.text(),
            record: record.as_ref().ok().and_then(Option::as_ref),
            record_error: record.as_ref().err().map(String::as_str),
            steps: self.meter.steps(),
            measured,
            non_finite_since: self.meter.non_finite_since(),
            oom_killed,
            is_worker: self.launcher.job.is_worker(),
        });
        if let Some((cause, error)) = failure {
            // It could not report, and that is no fault of the cell's.
            if is_full(&files.run_dir) {
                return Err(Error::file(
                    "write to",
                    &files.run_dir,
                    &io::ErrorKind::StorageFull.into(),
                ));
            }
            outcome.fail(cause, error);
        }
        self.launcher
            .account_for_missing_loader(&self.meter.facts, &mut outcome);
        outcome.log = files
            .log
            .strip_prefix(&files.run_dir)
            .ok()
            .map(|path| path.to_string_lossy().into_owned());

        let elapsed = self.began.elapsed();
        let mut trial = Trial {
            format_version: FORMAT_VERSION,
            id: files.id.clone(),
            purpose: self.orders.assignment.purpose,
            outcome,
            forked,
            started_at: format!("{:.3}", jiff::Timestamp::now() - elapsed),
            wall_seconds: elapsed.as_secs_f64(),
            startup_seconds: self.startup_seconds,
            exit_code,
            signal,
            task: self.orders.assignment.rule.task,
            course: self.meter.course(),
            profile: self.meter.profile,
            facts: self.meter.facts,
            diverted: self.meter.diverted.into_iter().collect(),
            warnings: self.meter.warnings.into_iter().collect(),
            ..Trial::default()
        };
        self.sampler.fill(&mut trial);
        if !self.sampler.await_release().await {
            trial.warnings.push("The GPU's memory was not back 10 s after a trial ended. Look for its holder with nvidia-smi.".into());
        }
        trial.footprint = self.sampler.footprint(trial.gpu_uuid.as_deref());
        Ok(trial)
    }
}

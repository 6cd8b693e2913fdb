//! Names and makes the files that a trial writes while it runs, and clears them away.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use orchestrate_common::error::{OnFile, Result};
use orchestrate_common::files::{PARTIAL, digest};
use orchestrate_common::secrets;
use orchestrate_core::cell::Cell;
use orchestrate_sandbox::remove_scratch;

use crate::folder::Folder;
use crate::names::{SCRATCH, TRIALS};

/// Where one trial writes.
#[derive(Clone, Debug)]
pub struct TrialFiles {
    pub id: String,
    pub run_dir: PathBuf,
    pub log: PathBuf,
    pub events: PathBuf,
    /// Holds the record too, and is removed after the trial.
    pub scratch: PathBuf,
    pub record: PathBuf,
}

impl TrialFiles {
    pub fn seed(&self) -> u32 {
        u32::from_str_radix(
            &digest(self.scratch.as_os_str().as_encoded_bytes())[..7],
            16,
        )
        .unwrap_or_default()
    }

    pub fn remove_scratch(&self) {
        remove_scratch(&self.scratch);
        let _ = fs::remove_dir(self.run_dir.join(SCRATCH));
    }

    /// Leaves no trace of a trial that was interrupted.
    pub fn discard(&self) {
        self.remove_scratch();
        let _ = fs::remove_file(&self.log).and(fs::remove_file(&self.events));
    }
}

/// `b32-w4`, with the further axes as far as they make a safe and short name.
fn cell_name(cell: &Cell) -> String {
    let name = format!("b{}-w{}", cell.batch_size, cell.num_workers);
    let axes: String = cell
        .axes
        .iter()
        .map(|(name, value)| format!("-{name}={value}"))
        .collect();
    let is_safe = axes.len() <= 100
        && secrets::mask(&axes) == axes
        && axes
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_=.".contains(c));
    if is_safe {
        name + &axes
    } else {
        format!("{name}-{}", digest(axes.as_bytes()))
    }
}

impl Folder {
    pub fn trial_path(&self, id: &str, ending: &str) -> PathBuf {
        self.path.join(TRIALS).join(format!("{id}.{ending}"))
    }

    /// Takes the cell's next free attempt number, so that nothing of an earlier attempt is overwritten.
    pub fn begin_trial(&self, cell: &Cell) -> Result<TrialFiles> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let id = format!("{}-t{attempt}", cell_name(cell));
            let (log, events) = (
                self.trial_path(&id, "log"),
                self.trial_path(&id, "events.jsonl"),
            );
            let scratch = self.path.join(SCRATCH).join(&id);
            // The log first: NFS would remember that another job's result was missing.
            if log.exists() || self.trial_path(&id, "json").exists() || scratch.exists() {
                continue;
            }
            match File::create_new(&log) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                created => created.on("create", &log)?,
            };
            File::create(&events).on("create", &events)?;
            let record = scratch.join("record.json");
            // Another job that ends a trial just now may remove the parent, which it finds empty.
            fs::create_dir_all(&scratch)
                .or_else(|_| fs::create_dir_all(&scratch))
                .on("create", &scratch)?;
            return Ok(TrialFiles {
                id,
                run_dir: self.path.clone(),
                log,
                events,
                scratch,
                record,
            });
        }
    }

    /// Removes what a killed run left half done: scratch folders without a result, and partial writes.
    pub fn tidy(&self) {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        for scratch in entries(self.path.join(SCRATCH)) {
            let id = scratch.file_name().to_string_lossy().into_owned();
            if self.trial_path(&id, "log").exists() && !self.trial_path(&id, "json").exists() {
                remove_scratch(&scratch.path());
            }
        }
        let is_partial = |name: &str| name.starts_with('.') && name.ends_with(PARTIAL);
        for partial in entries(self.path.join(TRIALS))
            .chain(entries(self.path.clone()))
            .filter(|entry| entry.file_name().to_str().is_some_and(is_partial))
        {
            let _ = fs::remove_file(partial.path());
        }
    }
}

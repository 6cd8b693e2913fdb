//! Writes and reads the results of trials.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use orchestrate_common::error::{OnFile, Result};
use orchestrate_common::files::shorten;
use orchestrate_common::say;
use orchestrate_core::trial::Trial;

use crate::folder::Folder;
use crate::json::{read_versioned, write_json};
use crate::names::TRIALS;

/// No trial file comes near this size.
const MAX_BYTES: u64 = 1024 * 1024;

/// A file, and what is wrong with it.
type Damaged = (PathBuf, String);

impl Folder {
    pub fn save_trial(&self, trial: &Trial) -> Result<()> {
        write_json(&self.trial_path(&trial.id, "json"), trial)
    }

    /// Every whole trial, in the order in which they ran. A damaged one gives a warning.
    pub fn trials(&self) -> Result<Vec<Trial>> {
        let (trials, damaged) = self.read_trials(&BTreeSet::new())?;
        for (path, damage) in damaged
            .iter()
            .filter(|(path, _)| !self.is_made_up_for(path, &trials))
            .take(20)
        {
            say::warning(&format!(
                "{} is damaged ({damage}) and does not count; resuming runs it again",
                shorten(path)
            ));
        }
        Ok(trials)
    }

    /// The whole trials whose ids are not yet known. The others' files are not opened.
    pub fn further_trials(&self, known: &BTreeSet<String>) -> Result<Vec<Trial>> {
        self.read_trials(known).map(|(trials, _)| trials)
    }

    fn read_trials(&self, known: &BTreeSet<String>) -> Result<(Vec<Trial>, Vec<Damaged>)> {
        let folder = self.path.join(TRIALS);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Default::default()),
            entries => entries.on("list", &folder)?,
        };
        let mut ids = Vec::new();
        for entry in entries {
            let name = entry.on("list", &folder)?.file_name();
            if let Some(id) = name.to_str().and_then(|name| name.strip_suffix(".json"))
                && !id.starts_with('.')
                && !known.contains(id)
            {
                ids.push(id.to_owned());
            }
        }
        let found = Mutex::new((Vec::with_capacity(ids.len()), Vec::new()));
        let read_all = |ids: &[String]| {
            ids.iter().try_for_each(|id| {
                let path = self.trial_path(id, "json");
                let trial = read_trial(&path)?;
                let (trials, damaged) = &mut *found.lock().expect("no reader panics");
                match trial {
                    Ok(trial) => trials.push(Trial {
                        id: id.clone(),
                        ..trial
                    }),
                    Err(damage) => damaged.push((path, damage)),
                }
                Ok(())
            })
        };
        // Parsing is most of the time that a large folder takes to open, so two threads share it.
        let (first, second) = ids.split_at(ids.len() / 2);
        thread::scope(|scope| -> Result<()> {
            let other = scope.spawn(|| read_all(second));
            read_all(first).and(other.join().expect("no reader panics"))
        })?;
        let (mut trials, mut damaged) = found.into_inner().expect("no reader panics");
        damaged.sort();
        trials.sort_unstable_by(|a, b| (a.sequence, &a.id).cmp(&(b.sequence, &b.id)));
        Ok((trials, damaged))
    }

    /// Whether the damaged file's cell has been run since.
    fn is_made_up_for(&self, damaged: &Path, trials: &[Trial]) -> bool {
        let changed = |path: &Path| path.metadata().and_then(|meta| meta.modified()).ok();
        let cell_of = |id: &'_ str| id.rsplit_once("-t").map(|(cell, _)| cell.to_owned());
        let cell = damaged.file_stem().and_then(|id| cell_of(id.to_str()?));
        let of_cell = trials.iter().filter(|trial| {
            cell.as_ref().is_some_and(|cell| trial.id.starts_with(cell))
                && cell_of(&trial.id) == cell
        });
        of_cell
            .map(|trial| changed(&self.trial_path(&trial.id, "json")))
            .max()
            .flatten()
            > changed(damaged)
    }
}

fn read_trial(path: &Path) -> Result<std::result::Result<Trial, String>> {
    let bytes = match path.metadata() {
        Ok(meta) if meta.is_file() && meta.len() <= MAX_BYTES => fs::read(path).on("read", path)?,
        _ => return Ok(Err("it is not a trial file".into())),
    };
    Ok(
        match read_versioned(path, &bytes, |trial: &Trial| trial.format_version)? {
            Ok(trial) if trial.outcome.batch_size == 0 => Err("its batch size is 0".into()),
            parsed => parsed,
        },
    )
}

//! The files of each trial: its result, its log and its events.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::{PARTIAL, digest, shorten};
use orchestrate_common::{say, secrets};
use orchestrate_core::cell::Cell;
use orchestrate_core::trial::Trial;
use orchestrate_sandbox::remove_tree;

use crate::{Folder, SCRATCH, TRIALS, read_versioned, write_json};
use std::sync::Mutex;
use std::thread;

/// No trial file comes near this size.
const MAX_BYTES: u64 = 1024 * 1024;

/// A file, and what is wrong with it.
type Damaged = (PathBuf, String);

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

/// Links are not followed: the probe fills the folder with links to the user's files.
fn remove_scratch(scratch: &Path) {
    // A killed run leaves its sandbox's layers and its folder on the local disk. Two links prove whose that is.
    let link = scratch.join("tmp-folders");
    if let Some(local) = fs::read_link(&link)
        .ok()
        .filter(|local| fs::read_link(local.join(".trial")).is_ok_and(|back| back == link))
    {
        remove_tree(&local);
    }
    let mut layers = scratch.as_os_str().to_owned();
    layers.push(".layers");
    remove_tree(layers.as_ref());
    remove_tree(scratch);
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

fn read_trial(path: &Path) -> Result<std::result::Result<Trial, String>> {
    let bytes = match path.metadata() {
        Ok(meta) if meta.is_file() && meta.len() <= MAX_BYTES => {
            fs::read(path).map_err(|cause| Error::file("read", path, &cause))?
        }
        _ => return Ok(Err("it is not a trial file".into())),
    };
    Ok(
        match read_versioned(path, &bytes, |trial: &Trial| trial.format_version)? {
            Ok(trial) if trial.outcome.batch_size == 0 => Err("its batch size is 0".into()),
            parsed => parsed,
        },
    )
}

//! Which run folder the user means when they name none.

use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, Result};
use orchestrate_common::files::digest;
use orchestrate_common::{say, secrets};
use orchestrate_core::job::Job;
use orchestrate_store::Folder;

use super::{config, paths};

const RUNS: &str = "runs";

/// Where a new run of the job goes.
pub fn usual_folder(cwd: &Path, job: &Job) -> PathBuf {
    let mut job = job.clone();
    job.command = job
        .command
        .iter()
        .map(|word| secrets::refer_to_all(word))
        .collect();
    cwd.join(RUNS).join(folder_name(&job))
}

/// The script or model, and a few digits that tell its variants apart.
fn folder_name(job: &Job) -> String {
    let script = job
        .command
        .iter()
        .find(|word| word.ends_with(".py") || word.ends_with(".sh"));
    let module = job
        .command
        .windows(2)
        .find(|pair| pair[0] == "-m")
        .map(|pair| &pair[1]);
    let named = script
        .or(module)
        .or(job.command.first())
        .or(job.worker.get("model"));
    let stem = named
        .and_then(|name| Path::new(name).file_stem()?.to_str())
        .unwrap_or("worker");
    let stem: String = stem
        .chars()
        .filter(|c| c.is_alphanumeric() || "-_".contains(*c))
        .take(40)
        .collect();
    format!("{stem}-{}", &digest(job.describe().as_bytes())[..6])
}

/// The run that the user named, or else the working directory, the config file's, or the latest.
pub fn find_run(named: Option<&Path>) -> Result<Folder> {
    if let Some(path) = named {
        return Folder::existing(path);
    }
    let is_run = |path: &PathBuf| Folder::last_used(path).is_some();
    let configured = || {
        config::read(&paths::config_path(None).ok()??)
            .ok()?
            .options
            .out
    };
    if let Some(path) = Some(".".into())
        .filter(is_run)
        .or_else(|| configured().filter(is_run))
    {
        return Folder::existing(&path);
    }
    let entries = std::fs::read_dir(RUNS).into_iter().flatten().flatten();
    let runs: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_run).collect();
    let Some(latest) = runs.iter().max_by_key(|run| Folder::last_used(run)) else {
        return Err(Error::input(
            format!("there is no run under {RUNS}/ here"),
            "name the run's folder, or start one with `orchestrate grid`",
        ));
    };
    if let count @ 2.. = runs.len() {
        say::note(&format!(
            "using {}, the latest of {count} runs",
            latest.display()
        ));
    }
    Folder::existing(latest)
}

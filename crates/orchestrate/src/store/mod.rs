//! The run folder, which is the only state. A reader never sees half a file, and a trial file is
//! written once and never changed.

mod identity;
mod lock;
mod manifest;
mod trials;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub use identity::Identity;
pub use lock::Lock;
pub use manifest::Manifest;
use orchestrate_core::trial::FORMAT_VERSION;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use trials::TrialFiles;

use crate::error::{Error, OnFile, Result};
use crate::files::write_atomically;
use crate::render::say;
use crate::settings::{self, RUNS_FOLDER};

const MANIFEST: &str = "run.json";
const PAGE: &str = "report.html";
const TRIALS: &str = "trials";
const SCRATCH: &str = "scratch";

#[derive(Clone, Debug)]
pub struct Folder {
    /// Absolute.
    pub path: PathBuf,
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut bytes = serde_json::to_vec_pretty(value)
        .map_err(io::Error::other)
        .on("write", path)?;
    bytes.push(b'\n');
    write_atomically(path, &crate::launch::secrets::redact(bytes)).on("write", path)
}

/// The outer error is a format that is too new. The inner one is damage.
fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    bytes: &[u8],
    version_of: fn(&T) -> u32,
) -> Result<std::result::Result<T, String>> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u64,
    }
    let parsed = serde_json::from_slice::<T>(bytes).map_err(|error| error.to_string());
    let version = match &parsed {
        Ok(value) => Some(u64::from(version_of(value))),
        Err(_) => serde_json::from_slice::<Versioned>(bytes)
            .ok()
            .map(|only| only.format_version),
    };
    match version {
        Some(newer) if newer > u64::from(FORMAT_VERSION) => Err(Error::input(
            format!(
                "{} has format version {newer}, which is newer than the {FORMAT_VERSION} that this orchestrate reads",
                path.display()
            ),
            "upgrade orchestrate, or choose another folder with --out",
        )),
        Some(0) => Ok(Err("it has no format version".into())),
        _ => Ok(parsed),
    }
}

impl Folder {
    /// Makes the folder if need be, and takes its lock.
    pub fn claim(path: &Path) -> Result<(Self, Lock)> {
        fs::create_dir_all(path.join(TRIALS)).on("create", path)?;
        let folder = Self {
            path: path.canonicalize().on("open", path)?,
        };
        let lock = Lock::take(&folder.path)?;
        Ok((folder, lock))
    }

    /// The run that the user named, or else the one that they most likely mean.
    pub fn existing(named: Option<&Path>) -> Result<Self> {
        let is_run = |path: &PathBuf| path.join(MANIFEST).is_file();
        let unnamed = || {
            let here = Some(PathBuf::from(".")).filter(is_run);
            here.or_else(|| settings::configured_out().filter(is_run))
                .or_else(|| {
                    let runs: Vec<PathBuf> = fs::read_dir(RUNS_FOLDER)
                        .ok()?
                        .filter_map(|entry| Some(entry.ok()?.path()))
                        .filter(is_run)
                        .collect();
                    let latest = runs.iter().max_by_key(|run| {
                        run.join(MANIFEST)
                            .metadata()
                            .and_then(|meta| meta.modified())
                            .ok()
                    })?;
                    if runs.len() > 1 {
                        say::note(&format!(
                            "using {}, the latest of {} runs",
                            latest.display(),
                            runs.len()
                        ));
                    }
                    Some(latest.clone())
                })
        };
        let path = named.map(Path::to_owned).or_else(unnamed).ok_or_else(|| {
            Error::input(
                format!("there is no run under {RUNS_FOLDER}/ here"),
                "name the run's folder, or start one with `orchestrate grid`",
            )
        })?;
        if !is_run(&path) {
            let hint = "name the folder that `orchestrate grid` printed; if its run.json is lost, give that command again";
            return Err(Error::input(
                format!(
                    "{} is not a run folder: it has no {MANIFEST}",
                    path.display()
                ),
                hint,
            ));
        }
        Ok(Self {
            path: path.canonicalize().on("open", &path)?,
        })
    }

    /// The path as short as it can be from the working directory.
    pub fn shown(&self) -> String {
        shorten(&self.path)
    }

    pub fn page_path(&self) -> PathBuf {
        self.path.join(PAGE)
    }

    /// Moves the whole run into `earlier/`, and returns its new place.
    pub fn put_away(&self) -> Result<PathBuf> {
        let free = (1..)
            .map(|n| self.path.join("earlier").join(n.to_string()))
            .find(|path| !path.join(TRIALS).exists());
        let place = free.unwrap_or_default();
        fs::create_dir_all(&place).on("create", &place)?;
        // The manifest goes last: without it, trials left behind would pass for the next job's.
        for name in [PAGE, TRIALS, MANIFEST] {
            if self.path.join(name).exists() {
                fs::rename(self.path.join(name), place.join(name))
                    .on("move the results to", &place)?;
            }
        }
        fs::create_dir(self.path.join(TRIALS)).on("create", &self.path)?;
        Ok(place)
    }
}

pub fn shorten(path: &Path) -> String {
    let relative = std::env::current_dir()
        .ok()
        .and_then(|here| Some(path.strip_prefix(here).ok()?.to_owned()));
    relative
        .filter(|relative| !relative.as_os_str().is_empty())
        .as_deref()
        .unwrap_or(path)
        .display()
        .to_string()
}

//! The run folder, which is the only state. A reader never sees half a file, and a trial file is
//! written once and never changed.

mod lock;
mod manifest;
mod ownership;
mod trial_files;
mod trials;

use std::path::{Path, PathBuf};
use std::{fs, io};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::{decode, shorten, write_atomically};
use orchestrate_core::trial::FORMAT_VERSION;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use lock::Lock;
pub use manifest::{Manifest, StoredRun};
pub use ownership::PAGE_FOOTER;
pub use trial_files::TrialFiles;

const MANIFEST: &str = "run.json";
const LOCK: &str = "lock";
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
    write_atomically(path, &bytes).on("write", path)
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
    let Some(text) = decode(bytes) else {
        return Ok(Err("it is not text".into()));
    };
    let parsed = serde_json::from_str::<T>(&text).map_err(|error| error.to_string());
    let version = match &parsed {
        Ok(value) => Some(u64::from(version_of(value))),
        Err(_) => serde_json::from_str::<Versioned>(&text)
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
        ownership::check(path)?;
        fs::create_dir_all(path.join(TRIALS)).on("create", path)?;
        let folder = Self {
            path: path.canonicalize().on("open", path)?,
        };
        let lock = Lock::take(&folder.path)?;
        Ok((folder, lock))
    }

    /// When the run in this folder was last taken up. `None` if it holds no run.
    pub fn last_used(path: &Path) -> Option<std::time::SystemTime> {
        let meta = path.join(MANIFEST).metadata().ok()?;
        meta.modified().ok()
    }

    pub fn existing(path: &Path) -> Result<Self> {
        if !path.join(MANIFEST).is_file() {
            let hint = "name the folder that `orchestrate grid` printed; if its run.json is lost, give that command again";
            return Err(Error::input(
                format!(
                    "{} is not a run folder: it has no {MANIFEST}",
                    path.display()
                ),
                hint,
            ));
        }
        let path = path.canonicalize().on("open", path)?;
        Ok(Self { path })
    }

    /// The path as short as it can be from the working directory.
    pub fn shown(&self) -> String {
        shorten(&self.path)
    }

    /// Returns the page's path.
    pub fn save_page(&self, html: &str) -> Result<PathBuf> {
        ownership::check(&self.path)?;
        let path = self.path.join(PAGE);
        write_atomically(&path, html.as_bytes()).on("write", shorten(&path).as_ref())?;
        Ok(path)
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

//! Opens a run folder, and puts its run away.

use std::fs;
use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::{shorten, write_atomically};

use crate::lock::Lock;
use crate::names::{MANIFEST, PAGE, TRIALS};
use crate::ownership;

#[derive(Clone, Debug)]
pub struct Folder {
    /// Absolute.
    pub path: PathBuf,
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

//! Paths as the user types them, and as a run stores them.

use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, OnFile, Result};

const DEFAULT_CONFIG: &str = "orchestrate.toml";

pub fn current_dir() -> Result<PathBuf> {
    let here = std::env::current_dir().on("find", Path::new("the working directory"))?;
    absolute(&here, Path::new(""))
}

/// `path` as seen from `base`. Paths are stored as JSON text, so they must be Unicode.
pub fn absolute(base: &Path, path: &Path) -> Result<PathBuf> {
    let in_home = path
        .strip_prefix("~")
        .ok()
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path: PathBuf = in_home
        .unwrap_or_else(|| base.join(path))
        .components()
        .collect();
    match path.to_str() {
        Some(_) => Ok(path),
        None => Err(Error::input(
            format!("the path {} is not valid UTF-8", path.display()),
            "rename it, or work from another folder",
        )),
    }
}

/// The config file that the user named, or else the usual one if it is there.
pub fn config_path(named: Option<&Path>) -> Result<Option<PathBuf>> {
    let usual = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
    named
        .or(usual)
        .map(|path| absolute(&current_dir()?, path))
        .transpose()
}

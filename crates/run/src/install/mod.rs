//! What `setup-worker` keeps in the user's cache: a libtorch, and a worker built on this machine.

pub mod build;
pub mod libtorch;
pub mod worker;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::say;

use crate::embedded::cache_dir;

/// The command, as hints name it.
pub const SETUP: &str = "`orchestrate setup-worker`";

pub fn home() -> Option<PathBuf> {
    Some(cache_dir()?.join("worker"))
}

/// Waits for any other set-up, since jobs that share a home folder often start together.
pub fn lock(home: &Path) -> Result<File> {
    std::fs::create_dir_all(home).map_err(|cause| {
        Error::input(
            format!("could not create {}: {cause}", home.display()),
            "set XDG_CACHE_HOME to a folder that you can write to",
        )
    })?;
    let path = home.join("lock");
    let file = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .on("open", &path)?;
    // A file system with no locks gives another error, and is no reason to stop.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        say::status("Waiting for another setup-worker to finish");
        file.lock().on("lock", &path)?;
    }
    Ok(file)
}

/// Runs another tool, with all that it says on stderr.
fn step(failure: &str, command: &mut Command, hint: &str) -> Result<()> {
    let ending = match command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()
    {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(cause) => cause.to_string(),
    };
    Err(Error::input(format!("{failure} ({ending})"), hint))
}

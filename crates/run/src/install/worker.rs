//! Finds `orchestrate-worker`, and makes sure that it can load its libraries.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use orchestrate_common::error::{Error, Result};
use orchestrate_core::text;

use super::build::{self, NAME};
use super::{SETUP, libtorch};
use crate::search_path::prepended;

pub const VARIABLE: &str = "ORCHESTRATE_WORKER";

#[derive(Clone, Debug)]
pub struct Worker {
    pub path: PathBuf,
    /// `LD_LIBRARY_PATH`, unless the worker finds its libraries by itself.
    pub library_path: Option<OsString>,
    /// The version of its libtorch, where we chose that.
    pub libtorch: Option<String>,
}

impl Worker {
    pub fn new(path: PathBuf, torch: Option<&Path>) -> Self {
        let library_path = torch.map(|torch| prepended("LD_LIBRARY_PATH", &torch.join("lib")));
        Self {
            path,
            library_path,
            libtorch: torch.and_then(libtorch::version),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg("--version").stdin(Stdio::null());
        command.envs(
            self.library_path
                .iter()
                .map(|path| ("LD_LIBRARY_PATH", path)),
        );
        command
    }

    /// A library or a version of one that is missing. Only the loader runs, so this takes milliseconds.
    fn missing_library(&self) -> Option<String> {
        let output = self
            .command()
            .env("LD_TRACE_LOADED_OBJECTS", "1")
            .output()
            .ok()?;
        let listing = [output.stderr, output.stdout].concat();
        let listing = String::from_utf8_lossy(&listing);
        listing
            .lines()
            .find(|line| line.contains("not found"))
            .map(|line| text::plain(line.trim()))
    }

    /// Why it does not start, by a real start.
    pub fn complaint(&self) -> Option<String> {
        match self.command().output() {
            Ok(output) if output.status.success() => None,
            Ok(output) if output.stderr.is_empty() => Some(output.status.to_string()),
            Ok(output) => Some(text::plain(String::from_utf8_lossy(&output.stderr).trim())),
            Err(cause) => Some(cause.to_string()),
        }
    }
}

/// `None` if there is none. The error is of one that cannot start.
pub fn find() -> Result<Option<Worker>> {
    binary()?.map(checked).transpose()
}

pub fn missing() -> Error {
    Error::input(
        format!("{NAME} is neither beside orchestrate nor on PATH"),
        format!(
            "to tune your own script, put its command after `--`; to get the worker, run {SETUP}"
        ),
    )
}

fn checked(path: PathBuf) -> Result<Worker> {
    let python = Path::new("python3");
    let torch = libtorch::find(Some(&path), python)?;
    let worker = Worker::new(path, torch.as_deref());
    let hint = format!("run {SETUP}, which leaves your own torch as it is");
    if torch.is_some() {
        return match worker.missing_library() {
            Some(line) => Err(Error::input(
                format!("the worker cannot start on this system: {line}"),
                hint,
            )),
            None => Ok(worker),
        };
    }
    // The worker may still know of a libtorch, from its build or from LD_LIBRARY_PATH.
    let about_libraries = |said: &String| {
        ["shared lib", "symbol", "not found"]
            .iter()
            .any(|sign| said.contains(sign))
    };
    let Some(complaint) = worker.complaint().filter(about_libraries) else {
        return Ok(worker);
    };
    Err(match libtorch::of_python(python) {
        Some(torch) => libtorch::mismatch(&torch, "Python's torch", &hint),
        None => Error::input(
            format!(
                "the worker cannot load libtorch {}: {complaint}",
                libtorch::RELEASE
            ),
            hint,
        ),
    })
}

/// The one that the user names, the one that `setup-worker` built, the one beside us, or one on `PATH`.
pub fn binary() -> Result<Option<PathBuf>> {
    if let Some(named) = std::env::var_os(VARIABLE) {
        let missing = |_| {
            Error::input(
                format!("{VARIABLE} names {}, which is no program", named.display()),
                "correct it, or unset it",
            )
        };
        return which::which(&named).map(Some).map_err(missing);
    }
    let built = super::home().map(|home| build::destination(&home));
    let beside = std::env::current_exe()
        .ok()
        .map(|own| own.with_file_name(NAME));
    Ok(built
        .into_iter()
        .chain(beside)
        .find(|path| path.is_file())
        .or_else(|| which::which(NAME).ok()))
}

//! `setup-worker`: gets whatever the built-in worker lacks, and nothing that is there already.

use std::path::{Path, PathBuf};

use clap::Args;
use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::say;
use orchestrate_run::install::worker::{self, Worker};
use orchestrate_run::install::{self, build, libtorch};

#[derive(Debug, Args)]
pub struct SetupWorkerArgs {
    /// The Python to ask for a suitable torch, and to download one with if there is none
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
}

pub fn run(args: &SetupWorkerArgs) -> Result<u8> {
    let home = install::home().ok_or_else(|| {
        Error::input(
            "there is no cache folder to install into",
            "set HOME or XDG_CACHE_HOME",
        )
    })?;
    let _lock = install::lock(&home)?;
    let present = worker::binary()?;
    if present.is_none() {
        // Better to learn this before a download of gigabytes.
        build::check_tools()?;
    }
    let torch = match libtorch::find(present.as_deref(), &args.python)? {
        Some(found) => std::path::absolute(&found).on("find", &found)?,
        None => libtorch::download(&home, &args.python)?,
    };
    libtorch::remember(&home, &torch)?;
    let worker = working(present, &home, &torch)?;
    say::status(&format!("libtorch: {}", torch.display()));
    say::status(&format!("worker:   {}", worker.display()));
    say::status("Ready. Try: orchestrate grid --batch 8..256 --workers 0..8");
    Ok(0)
}

/// The worker that is present if it starts, and otherwise a new one.
fn working(present: Option<PathBuf>, home: &Path, torch: &Path) -> Result<PathBuf> {
    let failure = |path: &Path| {
        let complaint = Worker::new(path.to_owned(), Some(torch)).complaint()?;
        Some(format!("{} does not start: {complaint}", path.display()))
    };
    if let Some(path) = present {
        match failure(&path) {
            None => return Ok(path),
            Some(why) if std::env::var_os(worker::VARIABLE).is_some() => {
                return Err(Error::input(
                    why,
                    format!("correct {}, or unset it", worker::VARIABLE),
                ));
            }
            Some(why) => say::note(&why),
        }
    }
    let built = build::run(home, torch)?;
    let hint = format!(
        "point LIBTORCH at the `torch` folder of another torch {} install",
        libtorch::RELEASE
    );
    failure(&built).map_or(Ok(built), |why| Err(Error::input(why, hint)))
}

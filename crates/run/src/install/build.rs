//! Builds the worker from the sources that this binary embeds, so that the two always match.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::digest;
use orchestrate_common::say;

use super::step;
use crate::embedded::{self, WorkerSources};

pub const NAME: &str = "orchestrate-worker";
const WORKSPACE: &str = include_str!("../../../../Cargo.toml");
const LOCKFILE: &str = include_str!("../../../../Cargo.lock");

/// Named for the sources, so that an upgrade never runs the worker of an earlier release.
pub fn destination(home: &Path) -> PathBuf {
    let sources = [
        &embedded::hashes::<WorkerSources>(),
        WORKSPACE.as_bytes(),
        LOCKFILE.as_bytes(),
    ];
    home.join(digest(&sources.concat())).join(NAME)
}

pub fn check_tools() -> Result<()> {
    if which::which("cargo").is_err() {
        return Err(Error::input(
            "the worker must be built on this machine, but cargo is not on PATH",
            format!(
                "install Rust {} or later, or a wheel that scripts/build-wheel made on a system no newer than this one",
                env!("CARGO_PKG_RUST_VERSION")
            ),
        ));
    }
    if std::env::var_os("CXX").is_none() && which::which("c++").is_err() {
        return Err(Error::input(
            "the worker must be built on this machine, but there is no C++ compiler",
            "install g++, or name a compiler with CXX",
        ));
    }
    Ok(())
}

/// Lays out a workspace of just the worker and the protocol.
fn unpack(folder: &Path) -> std::io::Result<()> {
    let mut manifest: toml::Table = WORKSPACE.parse().map_err(std::io::Error::other)?;
    if let Some(workspace) = manifest
        .get_mut("workspace")
        .and_then(toml::Value::as_table_mut)
    {
        workspace.remove("default-members");
    }
    embedded::unpack::<WorkerSources>(&folder.join("crates"))?;
    fs::write(folder.join("Cargo.toml"), manifest.to_string())?;
    fs::write(folder.join("Cargo.lock"), LOCKFILE)
}

/// Returns the new worker. A failed build keeps its folder, so the next attempt goes on from there.
pub fn run(home: &Path, torch: &Path) -> Result<PathBuf> {
    check_tools()?;
    say::status("Building the worker, which takes several minutes");
    let folder = home.join("build");
    let sources = folder.join("sources");
    let _ = fs::remove_dir_all(&sources);
    unpack(&sources).on("unpack the worker's sources into", &sources)?;
    let shared =
        std::env::var_os("CARGO_TARGET_DIR").and_then(|named| std::path::absolute(named).ok());
    let target = shared.unwrap_or_else(|| folder.join("target"));
    // Not --locked: cargo keeps the locked versions, but must drop the crates that only the parent needs.
    let mut cargo = Command::new("cargo");
    cargo
        .args(["build", "--release", "--bin", NAME])
        .current_dir(&sources);
    cargo
        .env("LIBTORCH", torch)
        .env("CARGO_TARGET_DIR", &target)
        .env_remove("CARGO_BUILD_TARGET");
    let hint = format!(
        "see cargo's message above; it takes Rust {} or later, a C++17 compiler, and access to cargo's registry",
        env!("CARGO_PKG_RUST_VERSION")
    );
    step("could not build the worker", &mut cargo, &hint)?;

    let (built, worker) = (target.join("release").join(NAME), destination(home));
    let draft = folder.join(NAME);
    fs::copy(&built, &draft).on("copy", &built)?;
    fs::create_dir_all(worker.parent().unwrap_or(home))
        .and_then(|()| fs::rename(draft, &worker))
        .on("write", &worker)?;
    fs::remove_dir_all(&folder).on("remove", &folder)?;
    Ok(worker)
}

//! The sources that are embedded in the binary, and the user's cache, into which they are unpacked.

use std::path::{Path, PathBuf};
use std::{fs, io};

use etcetera::BaseStrategy;
use orchestrate_common::files::write_atomically;
use rust_embed::Embed;

#[derive(Embed)]
#[folder = "../../python/probe"]
#[include = "*.py"]
pub struct ProbeSources;

#[derive(Embed)]
#[folder = ".."]
#[include = "{worker,protocol}/*.{rs,cpp,h,toml}"]
pub struct WorkerSources;

pub fn cache_dir() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    Some(folders.cache_dir().join("orchestrate"))
}

/// The hashes of all the files, one after another.
pub fn hashes<Sources: Embed>() -> Vec<u8> {
    let files = Sources::iter().filter_map(|name| Sources::get(&name));
    files.flat_map(|file| file.metadata.sha256_hash()).collect()
}

pub fn unpack<Sources: Embed>(folder: &Path) -> io::Result<()> {
    for name in Sources::iter() {
        let file = Sources::get(&name).ok_or(io::ErrorKind::NotFound)?;
        place(&folder.join(&*name), &file.data)?;
    }
    Ok(())
}

/// Writes a file that is missing or differs. Several processes may do so at once.
pub fn place(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).ok().as_deref() == Some(contents) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    write_atomically(path, contents)
}

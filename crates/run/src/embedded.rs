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

/// Writes the files that are missing or differ. Several processes may do so at once.
pub fn unpack<Sources: Embed>(folder: &Path) -> io::Result<()> {
    for name in Sources::iter() {
        let path = folder.join(&*name);
        let file = Sources::get(&name).ok_or(io::ErrorKind::NotFound)?;
        if fs::read(&path).ok().as_deref() != Some(&file.data) {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            write_atomically(&path, &file.data)?;
        }
    }
    Ok(())
}

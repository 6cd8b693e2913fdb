//! The sources that the binary carries, and the user's cache, into which they are unpacked.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::files::write_atomically;

/// Files, as (relative path, contents). `build.rs` lists them.
pub struct Carried(&'static [(&'static str, &'static [u8])]);

pub static PROBE: Carried = Carried(&include!(concat!(env!("OUT_DIR"), "/probe.rs")));
pub static WORKER: Carried = Carried(&include!(concat!(env!("OUT_DIR"), "/worker.rs")));

pub fn cache_dir() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        configured
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("orchestrate"),
    )
}

impl Carried {
    /// Of all the files, one after another.
    pub fn contents(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|(_, contents)| *contents)
            .copied()
            .collect()
    }

    /// Writes the files that are missing or differ. Several processes may do so at once.
    pub fn unpack(&self, folder: &Path) -> io::Result<()> {
        for (name, contents) in self.0 {
            let path = folder.join(name);
            if fs::read(&path).ok().as_deref() != Some(contents) {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                write_atomically(&path, contents)?;
            }
        }
        Ok(())
    }
}

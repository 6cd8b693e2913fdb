//! Writes the folder's JSON files, and reads them with regard to their format version.

use std::io;
use std::path::Path;

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::{decode, write_atomically};
use orchestrate_core::trial::FORMAT_VERSION;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut bytes = serde_json::to_vec_pretty(value)
        .map_err(io::Error::other)
        .on("write", path)?;
    bytes.push(b'\n');
    write_atomically(path, &bytes).on("write", path)
}

/// The outer error is a format that is too new. The inner one is damage.
pub fn read_versioned<T: DeserializeOwned>(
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

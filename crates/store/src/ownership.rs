//! Tells a run's own files from someone else's of the same name, which are never overwritten.

use std::fs;
use std::path::Path;

use orchestrate_common::error::{Error, Result};
use orchestrate_common::files::{decode, shorten};
use serde_json::{Map, Value};

use crate::names::{LOCK, MANIFEST, PAGE, TRIALS};

/// Every page has this, and the version after it.
pub const PAGE_FOOTER: &str = "Made by orchestrate ";

pub fn check(folder: &Path) -> Result<()> {
    // `None` if there is no file to overwrite. What is there but is no text is nothing of ours.
    let read = |name: &str| {
        let path = folder.join(name);
        if path.symlink_metadata().ok()?.is_dir() {
            return None;
        }
        let bytes = if path.is_file() {
            fs::read(path).ok()
        } else {
            None
        };
        Some(bytes.as_deref().and_then(decode).map(String::from))
    };
    let is_lock = |text: &str| text.starts_with("pid ") && text.contains(", since ");
    // A torn file cannot speak for itself, so the files around it do.
    let was_run = read(LOCK).flatten().is_some_and(|text| is_lock(&text)) || has_trials(folder);
    let is_manifest = |text: &str| match serde_json::from_str::<Map<String, Value>>(text) {
        Ok(keys) if !keys.is_empty() => {
            keys.contains_key("format_version") && (was_run || keys.contains_key("identity"))
        }
        _ => was_run,
    };
    for name in [MANIFEST, PAGE, LOCK] {
        let is_ours = |text: String| match name {
            MANIFEST => is_manifest(&text),
            PAGE => text.contains(PAGE_FOOTER) || text.is_empty() && was_run,
            _ => text.is_empty() || was_run,
        };
        if read(name).is_some_and(|text| !text.is_some_and(is_ours)) {
            let path = shorten(&folder.join(name));
            return Err(Error::input(
                format!("{path} is not a file of this orchestrate run, and would be overwritten"),
                "choose another folder with --out, or move the file away",
            ));
        }
    }
    Ok(())
}

fn has_trials(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder.join(TRIALS))
        .into_iter()
        .flatten()
        .flatten();
    entries.any(|entry| {
        entry
            .file_name()
            .to_string_lossy()
            .ends_with(".events.jsonl")
    })
}

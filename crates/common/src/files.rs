//! What every part that keeps files needs: short names, and a write that is never half done.

use std::borrow::Cow;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::secrets;

/// The ending of a file that is still being written. Its name starts with a dot.
pub const PARTIAL: &str = ".partial";

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A file as text, or `None` if it is none. Windows tools write UTF-16, or put a byte order mark first.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
    (!is_garbled).then_some(text)
}

/// Writes beside the file, syncs, and then renames. A file that holds a secret is for its owner only.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mode = if secrets::holds_any(bytes) {
        0o600
    } else {
        0o666
    };
    let mut builder = tempfile::Builder::new();
    let mut file = builder
        .prefix(".")
        .suffix(PARTIAL)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|failed| failed.error)
}

/// The path as short as it can be from the working directory.
pub fn shorten(path: &Path) -> String {
    match path.strip_prefix(std::env::current_dir().unwrap_or_default()) {
        Ok(relative) if relative != Path::new("") => relative.display().to_string(),
        _ => path.display().to_string(),
    }
}

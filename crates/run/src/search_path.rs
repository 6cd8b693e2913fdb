//! Variables that list folders, as `PATH` does.

use std::ffi::OsString;
use std::path::Path;

/// `folder`, and then whatever the variable holds now.
pub fn prepended(variable: &str, folder: &Path) -> OsString {
    let mut value = folder.as_os_str().to_owned();
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        value.extend([":".as_ref(), rest.as_os_str()]);
    }
    value
}

/// Whatever the variable holds now, and then `path`.
pub fn appended(variable: &str, path: &Path) -> OsString {
    let mut value = std::env::var_os(variable).unwrap_or_default();
    if !value.is_empty() {
        value.push(":");
    }
    value.push(path);
    value
}

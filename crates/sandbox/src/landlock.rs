//! Where no overlay can be had, has the kernel refuse writes. It cannot divert them: the Python guard does that.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use nix::unistd::{User, getuid};

use crate::disk;
use crate::places::Places;

/// The rules under which only `writable` can be changed. An error means that this kernel has no Landlock.
pub fn ruleset(writable: &[PathBuf]) -> io::Result<OwnedFd> {
    let writes = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default()
        .handle_access(writes)
        .and_then(Ruleset::create)
        .and_then(|ruleset| ruleset.add_rules(path_beneath_rules(writable, writes)))
        .map_err(io::Error::other)?;
    Option::from(ruleset).ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// What programs must be able to write, wherever the job lives.
pub struct Needs {
    pub writable: Vec<PathBuf>,
    pub variables: Vec<(&'static str, OsString)>,
}

/// `own` is the trial's temporary folder. It replaces the usual one if that holds the user's work.
pub fn needs(places: &Places, mut caches: Vec<PathBuf>, own: &Path) -> Needs {
    let holds_work = |folder: &Path| places.named.iter().any(|place| place.starts_with(folder));
    let usual = disk::resolve(&env::temp_dir());
    // `uv run` would stop at its lock file, which it could not write.
    let mut variables = vec![("UV_NO_SYNC", "1".into())];
    if holds_work(&usual) {
        variables.push(("TMPDIR", own.into()));
        // Inductor's cache would move with it.
        if let (None, Ok(Some(user))) = (
            env::var_os("TORCHINDUCTOR_CACHE_DIR"),
            User::from_uid(getuid()),
        ) {
            let cache = usual.join(format!("torchinductor_{}", user.name));
            variables.push(("TORCHINDUCTOR_CACHE_DIR", cache.clone().into()));
            caches.push(cache);
        }
    }
    // A rule can only be about a folder that exists.
    caches.retain(|cache| fs::create_dir_all(cache).is_ok());
    let mut writable = vec![usual, "/tmp".into()];
    writable.retain(|folder| !holds_work(folder));
    writable.extend(["/dev", "/proc", "/sys"].map(PathBuf::from));
    writable.push(own.to_owned());
    writable.extend(caches);
    Needs {
        writable,
        variables,
    }
}

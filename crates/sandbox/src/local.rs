//! A trial's folder on a local disk, for its temporary files, and for its layers if the run's disk cannot hold them.
//!
//! It and the scratch folder link to each other, which proves whose it is after a run was killed.

use std::env;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::disk;

const PREFIX: &str = "orchestrate-";
/// The link in the scratch folder, and the one back.
pub const LINK: &str = "tmp-folders";
const LINK_BACK: &str = ".trial";
/// A socket's path has at most 107 bytes, and must fit below the folder.
const MAX_PARENT_BYTES: usize = 40;

pub fn usual_parent() -> PathBuf {
    let usual = env::temp_dir();
    let fits = usual.as_os_str().len() <= MAX_PARENT_BYTES && disk::may_write(&usual);
    if fits { usual } else { "/tmp".into() }
}

pub fn make(parent: &Path, scratch: &Path) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(PREFIX)
        .permissions(Permissions::from_mode(0o700));
    let local = builder
        .tempdir_in(parent)
        .or_else(|_| builder.tempdir_in(scratch))?;
    let link = std::path::absolute(scratch)?.join(LINK);
    // Some file systems have no links.
    let _ =
        symlink(&link, local.path().join(LINK_BACK)).and_then(|()| symlink(local.path(), &link));
    Ok(local)
}

/// The trial's folder, if the two links agree.
pub fn of(scratch: &Path) -> Option<PathBuf> {
    let link = scratch.join(LINK);
    let local = link.read_link().ok()?;
    (local.join(LINK_BACK).read_link().ok()? == link).then_some(local)
}

/// Removes this user's folders whose scratch folder is gone.
pub fn sweep(parent: &Path) {
    for folder in disk::children(parent) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_own = |meta: std::fs::Metadata| meta.is_dir() && meta.uid() == geteuid().as_raw();
        let is_orphan = |link: PathBuf| {
            link.ends_with(LINK)
                && link
                    .with_file_name("")
                    .try_exists()
                    .is_ok_and(|exists| !exists)
        };
        if name.starts_with(PREFIX)
            && folder.symlink_metadata().is_ok_and(is_own)
            && folder.join(LINK_BACK).read_link().is_ok_and(is_orphan)
        {
            disk::remove_tree(&folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_the_folder_of_a_vanished_trial_is_swept() {
        let base = tempfile::tempdir().unwrap();
        let [live, gone, other] =
            ["live", "gone", "orchestrate-mine"].map(|name| base.path().join(name));
        for folder in [&live, &gone, &other] {
            fs::create_dir(folder).unwrap();
        }
        let locals = [&live, &gone].map(|scratch| make(base.path(), scratch).unwrap());
        fs::remove_dir_all(gone).unwrap();

        sweep(base.path());

        assert_eq!(
            locals.each_ref().map(|it| it.path().exists()),
            [true, false]
        );
        assert!(other.exists());
    }
}

//! Small operations on the real disk.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

pub fn may_write(path: &Path) -> bool {
    access(path, AccessFlags::W_OK).is_ok()
}

/// What a folder holds, or nothing if it cannot be listed.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Whether `path` is a folder, and no link to one.
pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|meta| meta.is_dir())
}

/// Where the absolute `path` lies in a tree that starts at `root`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// `path` with the links resolved in as much of it as exists.
pub fn resolve(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    }
}

/// Copies a link, or a file with its mode and time.
pub fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let meta = source.symlink_metadata()?;
    if meta.is_symlink() {
        return symlink(fs::read_link(source)?, target);
    }
    let mut file = fs::File::create_new(target)?;
    io::copy(&mut fs::File::open(source)?.take(meta.len()), &mut file)?;
    file.set_modified(meta.modified()?)?;
    file.set_permissions(meta.permissions())
}

/// Lets the owner list and empty every folder of a tree. Links are not followed.
pub fn unlock(folder: &Path) {
    if is_folder(folder) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
        children(folder).for_each(|child| unlock(&child));
    }
}

/// Read-only folders too, which only root can otherwise empty.
pub fn remove_tree(folder: &Path) {
    unlock(folder);
    let _ = fs::remove_dir_all(folder);
}

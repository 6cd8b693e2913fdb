//! Fills a layer's upper folder before it is mounted.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, SFlag, mknod};

use super::foreign::is_foreign;
use crate::changes::Layer;
use crate::disk;

/// Makes an empty folder with the real one's owner if that can be done, and else with the user's rights to it.
pub fn mirror_folder(real: &Path, copy: &Path) -> io::Result<()> {
    fs::create_dir(copy)?;
    let meta = real.metadata()?;
    let _ = lchown(copy, Some(meta.uid()), Some(meta.gid()));
    let is_locked = is_foreign(&meta) && !disk::may_write(real);
    let mode = meta.mode() & if is_locked { 0o7555 } else { 0o7777 };
    fs::set_permissions(copy, Permissions::from_mode(mode))
}

/// Copies a real file or folder, without the folder's content.
pub fn seed(layer: &mut Layer, real: &Path) -> io::Result<()> {
    let copy = make_way(layer, real)?;
    if real.is_dir() {
        return mirror_folder(real, &copy);
    }
    disk::copy(real, &copy)?;
    layer.note_prepared(copy)
}

/// Marks a real entry as deleted.
pub fn hide(layer: &Layer, real: &Path) -> io::Result<()> {
    Ok(mknod(
        &make_way(layer, real)?,
        SFlag::S_IFCHR,
        Mode::empty(),
        0,
    )?)
}

/// Mirrors the folders above `real`, and returns its place in the layer.
fn make_way(layer: &Layer, real: &Path) -> io::Result<PathBuf> {
    let (mut above, mut copy) = (layer.over.clone(), layer.upper.clone());
    for name in real.strip_prefix(&layer.over).map_err(io::Error::other)? {
        if !copy.exists() {
            mirror_folder(&above, &copy)?;
        }
        above.push(name);
        copy.push(name);
    }
    Ok(copy)
}

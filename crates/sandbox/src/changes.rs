//! Reads what a trial changed from the folders that took its changes.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::disk;

/// From this size, a copy that was made for nothing is worth a warning.
const LARGE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Write,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub path: PathBuf,
    pub action: Action,
    /// Whether the user has something at this path.
    pub existed: bool,
    pub bytes: u64,
    /// When the trial last changed it.
    pub time: SystemTime,
    /// The trial's version.
    pub(crate) copy: PathBuf,
}

#[derive(Debug, Default)]
pub struct Changes {
    /// Changes to what the user has come first.
    pub diverted: Vec<Change>,
    /// Large files that were opened for writing, and so copied, but never written.
    pub copied_in_vain: Vec<PathBuf>,
}

/// A folder that takes the changes to the real folder `over`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    pub over: PathBuf,
    pub upper: PathBuf,
    /// What was put there before the trial, with its time. The real entry may change meanwhile.
    pub prepared: BTreeMap<PathBuf, SystemTime>,
}

impl Layer {
    pub fn note_prepared(&mut self, copy: PathBuf) -> io::Result<()> {
        let time = copy.symlink_metadata()?.modified()?;
        self.prepared.insert(copy, time);
        Ok(())
    }
}

impl Changes {
    pub(crate) fn read_layer(&mut self, layer: &Layer) {
        disk::unlock(&layer.upper);
        self.read_folder(&layer.upper, &layer.over, false);
        let time_of = |copy: &Path| {
            copy.symlink_metadata()
                .and_then(|meta| meta.modified())
                .ok()
        };
        self.diverted.retain(|change| {
            let prepared = layer.prepared.get(&change.copy);
            prepared.is_none_or(|&time| time_of(&change.copy) != Some(time))
        });
        for copy in layer.prepared.keys().filter(|copy| time_of(copy).is_none()) {
            self.deleted(
                layer
                    .over
                    .join(copy.strip_prefix(&layer.upper).unwrap_or(copy)),
            );
        }
    }

    /// Reads what the Python guard left in the scratch folder. Its `view.py` describes the layout.
    pub(crate) fn read_guard(&mut self, scratch: &Path) {
        self.read_folder(&scratch.join("files"), Path::new("/"), false);
        self.read_marks(&scratch.join("guard/gone"), Path::new("/"));
    }

    fn read_folder(&mut self, upper: &Path, real: &Path, is_renewed: bool) {
        for copy in disk::children(upper) {
            let path = real.join(copy.file_name().unwrap_or_default());
            let Ok(meta) = copy.symlink_metadata() else {
                continue;
            };
            if meta.is_dir() {
                self.read_folder(&copy, &path, is_opaque(&copy));
            } else if meta.file_type().is_char_device() {
                self.deleted(path);
            } else if meta.is_file() || meta.is_symlink() {
                self.written(path, copy, &meta);
            }
        }
        for path in is_renewed
            .then(|| disk::children(real))
            .into_iter()
            .flatten()
        {
            let copy = upper.join(path.file_name().unwrap_or_default());
            if copy.symlink_metadata().is_err() {
                self.deleted(path);
            }
        }
    }

    fn read_marks(&mut self, marks: &Path, real: &Path) {
        for entry in disk::children(marks) {
            let name = entry.file_name().unwrap_or_default();
            if name != ".-" {
                self.read_marks(&entry, &real.join(name));
                continue;
            }
            for mark in disk::children(&entry) {
                self.deleted(real.join(mark.file_name().unwrap_or_default()));
            }
        }
    }

    fn deleted(&mut self, path: PathBuf) {
        self.diverted.push(Change {
            path,
            action: Action::Delete,
            existed: true,
            bytes: 0,
            time: SystemTime::now(),
            copy: PathBuf::new(),
        });
    }

    fn written(&mut self, path: PathBuf, copy: PathBuf, meta: &Metadata) {
        let real = path.symlink_metadata().ok();
        let is_same = real.as_ref().is_some_and(|real| {
            if meta.is_symlink() {
                return path.read_link().ok() == copy.read_link().ok();
            }
            real.len() == meta.len() && real.modified().ok() == meta.modified().ok()
        });
        if !is_same {
            self.diverted.push(Change {
                path,
                action: Action::Write,
                existed: real.is_some(),
                bytes: meta.len(),
                time: SystemTime::UNIX_EPOCH
                    + Duration::new(meta.ctime() as u64, meta.ctime_nsec() as u32),
                copy,
            });
        } else if meta.blocks() * 512 >= LARGE_BYTES {
            self.copied_in_vain.push(path);
        }
    }
}

/// Whether the trial removed this folder and made it anew.
fn is_opaque(folder: &Path) -> bool {
    ["user.overlay.opaque", "trusted.overlay.opaque"]
        .iter()
        .any(|name| xattr::get(folder, name).is_ok_and(|value| value.as_deref() == Some(b"y")))
}

//! Finds what an ordinary user may write, but an overlay cannot copy for them.
//!
//! Their user namespace knows one user and one group. The kernel refuses to copy up an entry of any other, and so
//! all that lies below such a folder. Copies that are made beforehand get around that.

use std::collections::{BTreeSet, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};

use crate::disk;
use crate::places::Places;

/// These bound the search, and what each trial copies before it starts.
const MAX_ENTRIES: usize = 5000;
const MAX_ENTRIES_OF_FOLDER: usize = 200;
pub const MAX_COPIED_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Default)]
pub struct Foreign {
    /// To copy beforehand, with the folders above them.
    pub seeds: BTreeSet<PathBuf>,
    /// Whether there are more than could be copied.
    pub has_more: bool,
}

pub fn is_foreign(meta: &Metadata) -> bool {
    !geteuid().is_root() && (meta.uid(), meta.gid()) != (geteuid().as_raw(), getegid().as_raw())
}

impl Foreign {
    pub fn find(places: &Places) -> Self {
        let mut found = Self::default();
        if geteuid().is_root() {
            return found;
        }
        let folders = places.all().filter(|place| place.is_dir());
        found.seeds.extend(folders.cloned());
        // Temporary folders are full of other people's files.
        let is_shared = |path: &Path| path.metadata().is_ok_and(|meta| meta.mode() & 0o1000 != 0);
        let starts = [&places.cwd].into_iter().chain(places.all());
        let mut queue: VecDeque<PathBuf> = starts
            .filter(|place| **place == places.cwd || disk::may_write(place) && !is_shared(place))
            .cloned()
            .collect();
        let (mut seen, mut bytes) = (BTreeSet::new(), 0);
        while let Some(path) = queue.pop_front() {
            let Ok(meta) = path.symlink_metadata() else {
                continue;
            };
            if !seen.insert(path.clone()) {
                continue;
            }
            if meta.is_symlink() {
                let target = path.canonicalize().ok().filter(|to| disk::may_write(to));
                found.seeds.extend(target.clone().filter(|to| to.is_dir()));
                queue.extend(target);
                continue;
            }
            let needs_seed = is_foreign(&meta) && disk::may_write(&path);
            if meta.is_dir() {
                let room = MAX_ENTRIES.saturating_sub(seen.len() + queue.len());
                let mut children = disk::children(&path);
                queue.extend(children.by_ref().take(room.min(MAX_ENTRIES_OF_FOLDER)));
                found.has_more |= needs_seed && children.next().is_some();
                found.seeds.extend(needs_seed.then_some(path));
            } else if needs_seed && meta.is_file() {
                let fits = bytes + meta.len() <= MAX_COPIED_BYTES;
                bytes += if fits { meta.len() } else { 0 };
                found.has_more |= !fits;
                found.seeds.extend(fits.then_some(path));
            }
        }
        found
    }
}

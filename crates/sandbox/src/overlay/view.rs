//! Builds a trial's view of the files beside the real tree, and makes it the root. Runs in the new namespace.
//!
//! One overlay covers one file system. In a user namespace the kernel refuses an overlay on a folder that has
//! a mount below it, so such a folder is split, and the folders in it are covered one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::pivot_root;

use super::foreign::MAX_COPIED_BYTES;
use super::mounts::{self, Table};
use super::plan::{Built, PORTAL, Plan, through_portal};
use super::upper;
use crate::changes::Layer;
use crate::disk;

/// Devices, shared memory and the system's sockets work only if they are the real ones.
const REAL_FOLDERS: [&str; 4] = ["/dev", "/proc", "/sys", "/run"];
/// A split folder with more folders than this, such as a cluster's `/home`, has only the job's covered.
const MAX_SPLIT: usize = 100;

struct View<'a> {
    plan: &'a Plan,
    table: Table,
    root: PathBuf,
    built: Built,
    layers_begun: usize,
    copied_bytes: u64,
}

pub fn build(plan: &Plan) -> io::Result<Built> {
    // From here on, no mount reaches the namespace that this one was copied from.
    mounts::set_propagation(Path::new("/"), MsFlags::MS_SLAVE | MsFlags::MS_REC)?;
    let mut view = View {
        plan,
        table: Table::read()?,
        root: plan.store.join("root"),
        built: Built::default(),
        layers_begun: 0,
        copied_bytes: 0,
    };
    fs::create_dir(&view.root)?;
    // Or else a folder above the store would bring the unfinished view along when it is bound.
    mounts::bind(&view.root, &view.root)?;
    mounts::set_propagation(&view.root, MsFlags::MS_UNBINDABLE)?;
    view.cover(Path::new("/"))?;
    view.cover_work_in_real_folders()?;
    view.connect();
    view.open_portals()?;
    env::set_current_dir(&view.root)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(view.built)
}

impl View<'_> {
    fn shown(&self, real: &Path) -> PathBuf {
        disk::under(&self.root, real)
    }

    /// Shows a real entry in the view, with all below it, so that no change reaches it.
    fn cover(&mut self, real: &Path) -> io::Result<()> {
        let target = self.shown(real);
        let (Ok(meta), true) = (real.symlink_metadata(), target.exists()) else {
            return Ok(()); // Out of this user's reach, or under another mount.
        };
        let below = self.table.next_below(real);
        let stays_real = REAL_FOLDERS.iter().any(|folder| real == Path::new(folder));
        if stays_real || !(meta.is_dir() || meta.is_file()) {
            return mounts::bind(real, &target);
        }
        let is_root = real.parent().is_none();
        let is_barren = !disk::may_write(real) && disk::children(real).next().is_none();
        let is_fixed = mounts::is_read_only(real)
            || self.table.kind(real) == "autofs"
            || is_barren && !self.plan.places.all().any(|place| place.starts_with(real));
        if meta.is_file() || is_fixed && !is_root {
            mounts::bind_read_only(real, &target)?;
        } else if self.overlay(real, &below).is_err() {
            self.built.rigid.push(real.to_owned());
            if is_root || !below.is_empty() {
                return self.split(real, &below);
            }
            mounts::bind_read_only(real, &target)?;
        }
        below.iter().try_for_each(|point| self.cover(point))
    }

    fn begin_layer(&mut self, real: &Path) -> io::Result<Layer> {
        self.layers_begun += 1;
        let upper = self.plan.store.join(self.layers_begun.to_string());
        upper::mirror_folder(real, &upper)?;
        Ok(Layer {
            over: real.to_owned(),
            upper,
            prepared: BTreeMap::new(),
        })
    }

    fn overlay(&mut self, real: &Path, below: &[PathBuf]) -> io::Result<()> {
        if self.plan.flavour.user_namespace && !below.is_empty() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut layer = self.begin_layer(real)?;
        let is_here = |path: &&PathBuf| {
            path.starts_with(real) && *path != real && !below.iter().any(|m| path.starts_with(m))
        };
        for path in self.plan.hidden.iter().filter(is_here) {
            upper::hide(&layer, path)?;
        }
        for path in self.plan.seeds.iter().filter(is_here) {
            let _ = upper::seed(&mut layer, path); // It may be there already, or gone since.
        }
        let work = layer.upper.with_extension("work");
        fs::create_dir(&work)?;
        let options = &self.plan.flavour.options;
        mounts::overlay([real, &layer.upper, &work], &self.shown(real), options)?;
        // The kernel locks it, and what a killed run leaves behind must be easy to remove.
        disk::unlock(&work);
        self.built.layers.push(layer);
        Ok(())
    }

    fn split(&mut self, real: &Path, below: &[PathBuf]) -> io::Result<()> {
        let mut children: Vec<PathBuf> = disk::children(real)
            .filter(|child| !self.plan.hidden.contains(child))
            .collect();
        let is_place = self.plan.places.all().any(|place| real.starts_with(place));
        if real.parent().is_none() || is_place {
            return self.stand_in(real, &children);
        }
        mounts::bind_read_only(real, &self.shown(real))?;
        children.retain(|child| disk::is_folder(child));
        if children.len() > MAX_SPLIT {
            children.clear();
        }
        // This also finds the way through a folder that cannot be listed.
        let needed = self.plan.places.all().chain(below);
        children.extend(needed.filter_map(|path| {
            Some(real.join(path.strip_prefix(real).ok()?.components().next()?))
        }));
        children.sort();
        children.dedup();
        children.iter().try_for_each(|child| self.cover(child))
    }

    /// Replaces a folder with one that can take new entries. The job's small files are copied, the rest mounted.
    fn stand_in(&mut self, real: &Path, children: &[PathBuf]) -> io::Result<()> {
        let mut layer = self.begin_layer(real)?;
        mounts::bind(&layer.upper, &self.shown(real))?;
        for child in children {
            let copy = layer.upper.join(child.file_name().unwrap_or_default());
            let Ok(meta) = child.symlink_metadata() else {
                continue;
            };
            let is_small = meta.is_file() && self.copied_bytes + meta.len() <= MAX_COPIED_BYTES;
            let is_work = self.plan.places.is_in_named(child) && disk::may_write(child);
            if meta.is_symlink() {
                disk::copy(child, &copy)?;
            } else if is_small && is_work && disk::copy(child, &copy).is_ok() {
                self.copied_bytes += meta.len();
            } else if meta.is_dir() {
                fs::create_dir(&copy)?;
                self.cover(child)?;
            } else {
                File::create_new(&copy)?;
                self.cover(child)?;
            }
            layer.note_prepared(copy)?;
        }
        self.built.layers.push(layer);
        Ok(())
    }

    /// Covers a project or a dataset in `/dev/shm` or `/run`, where desktops also mount disks.
    fn cover_work_in_real_folders(&mut self) -> io::Result<()> {
        let (places, shm, run) = (&self.plan.places, Path::new("/dev/shm"), Path::new("/run"));
        let mut work = BTreeSet::from([run.join("media")]);
        let topmost = |path: &PathBuf| Some(shm.join(path.strip_prefix(shm).ok()?.iter().next()?));
        work.extend(places.all().filter_map(topmost));
        work.extend(
            places
                .named
                .iter()
                .filter(|path| path.starts_with(run))
                .cloned(),
        );
        // Shared memory is plain files. A folder there is someone's work, which any link may lead to.
        let is_work = |entry: &PathBuf| disk::is_folder(entry) && disk::may_write(entry);
        work.extend(
            disk::children(shm).filter(|entry| places.named.contains(shm) || is_work(entry)),
        );
        work.remove(run);
        let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|up| work.contains(up));
        for path in work.iter().filter(is_outermost) {
            // Another job may remove its folder at any moment.
            self.cover(path)
                .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// A socket or a FIFO that is seen through an overlay leads nowhere, so the real ones are put on top.
    fn connect(&self) {
        let table = fs::read_to_string("/proc/net/unix").unwrap_or_default();
        let sockets = table
            .lines()
            .filter_map(|line| Some(disk::resolve(Path::new(&line[line.find(" /")? + 1..]))));
        let mut ends: Vec<PathBuf> = sockets.chain(self.plan.places.all().cloned()).collect();
        ends.sort();
        ends.dedup();
        ends.retain(|end| {
            let kind = end.metadata().map(|meta| meta.file_type());
            let is_real = REAL_FOLDERS.iter().any(|folder| end.starts_with(folder));
            kind.is_ok_and(|kind| kind.is_socket() || kind.is_fifo())
                && (!is_real || end.starts_with("/dev/shm"))
        });
        // NVIDIA's Multi-Process Service makes further pipes as its clients come.
        let pipes = env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into());
        let pipes = disk::resolve(Path::new(&pipes));
        ends.extend(pipes.join("control").exists().then_some(pipes));
        for end in ends {
            let _ = mounts::bind(&end, &self.shown(&end));
        }
    }

    fn open_portals(&self) -> io::Result<()> {
        fs::create_dir_all(self.shown(Path::new(PORTAL)))?;
        for real in &self.plan.portals {
            let target = self.shown(&through_portal(real));
            if real.is_dir() {
                fs::create_dir_all(&target)?;
            } else {
                File::create(&target)?;
            }
            mounts::bind(real, &target)?;
        }
        Ok(())
    }
}

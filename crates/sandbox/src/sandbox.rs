//! One trial's protection, from before its first process until after its last.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use serde::Serialize;
use tempfile::TempDir;

use crate::caches::{self, CACHES, Cache, Caches};
use crate::changes::{Action, Change, Changes, Layer};
use crate::entrance::{Door, Entrance};
use crate::overlay::helper::{self, Failure};
use crate::overlay::plan::{Flavour, PORTAL, Plan, through_portal};
use crate::places::Places;
use crate::{disk, landlock, local};

/// Where the layers are kept.
#[derive(Clone, Debug)]
pub enum Store {
    Scratch,
    Local(PathBuf),
}

#[derive(Clone, Debug)]
pub enum Method {
    Overlay {
        flavour: Flavour,
        store: Store,
        seeds: BTreeSet<PathBuf>,
        needs_guard: bool,
    },
    Landlock,
    Python,
}

impl Method {
    pub fn needs_guard(&self) -> bool {
        !matches!(
            self,
            Self::Overlay {
                needs_guard: false,
                ..
            }
        )
    }
}

/// What the Python guard is told.
#[derive(Clone, Debug, Serialize)]
pub struct GuardOrders {
    /// Whether it is to divert changes to files.
    divert: bool,
    /// A folder for `tempfile`, which goes with the trial.
    temporary: PathBuf,
    /// Under Landlock, all that can really be written.
    writable: Option<Vec<PathBuf>>,
    caches: &'static [Cache],
    cache_names: &'static [&'static str],
}

pub struct Sandbox {
    pub entrance: Entrance,
    /// The scratch folder and the events file, as the trial must name them.
    pub scratch: PathBuf,
    pub events: PathBuf,
    /// For the trial's environment.
    pub variables: Vec<(&'static str, OsString)>,
    pub guard: GuardOrders,
    real_scratch: PathBuf,
    places: Places,
    local: TempDir,
    store: Option<PathBuf>,
    layers: Vec<Layer>,
}

impl Sandbox {
    pub(crate) fn open(
        method: &Method,
        places: &Places,
        scratch: &Path,
        events: &Path,
    ) -> io::Result<Self> {
        let parent = match method {
            Method::Overlay {
                store: Store::Local(folder),
                ..
            } => folder.clone(),
            _ => local::usual_parent(),
        };
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| local::sweep(&parent));
        let local = local::make(&parent, scratch)?;
        let temporary = local.path().join("tmp");
        fs::create_dir(&temporary)?;
        let mut sandbox = Self {
            entrance: Entrance::default(),
            scratch: scratch.to_owned(),
            events: events.to_owned(),
            variables: Vec::new(),
            guard: GuardOrders {
                divert: method.needs_guard(),
                temporary,
                writable: None,
                caches: CACHES,
                cache_names: caches::NAMES,
            },
            real_scratch: scratch.canonicalize()?,
            places: places.clone(),
            local,
            store: None,
            layers: Vec::new(),
        };
        match method {
            Method::Overlay {
                flavour,
                store,
                seeds,
                ..
            } => sandbox.mount(flavour, store, seeds)?,
            Method::Landlock => sandbox.restrict()?,
            Method::Python => {}
        }
        Ok(sandbox)
    }

    fn all_scratch(&self) -> &Path {
        self.real_scratch.parent().unwrap_or(&self.real_scratch)
    }

    fn mount(
        &mut self,
        flavour: &Flavour,
        store: &Store,
        seeds: &BTreeSet<PathBuf>,
    ) -> io::Result<()> {
        let (all_scratch, local) = (
            self.all_scratch().to_owned(),
            self.local.path().canonicalize()?,
        );
        let mut hidden = vec![all_scratch.clone()];
        let store = match store {
            Store::Scratch => layers_beside(&self.real_scratch),
            Store::Local(_) => {
                hidden.push(local.join("layers"));
                local.join("layers")
            }
        };
        disk::remove_tree(&store);
        fs::create_dir(&store)?;
        self.store = Some(store.clone());
        let (entrance, built) = helper::build(&Plan {
            flavour: flavour.clone(),
            store,
            places: self.places.clone(),
            seeds: seeds.iter().chain([&local]).cloned().collect(),
            hidden,
            portals: vec![all_scratch.clone(), self.events.clone()],
        })
        .map_err(|(Failure::Namespace(error) | Failure::Mount(error))| error)?;
        (self.entrance, self.layers) = (entrance, built.layers);
        self.scratch =
            through_portal(&all_scratch).join(self.real_scratch.file_name().unwrap_or_default());
        self.events = through_portal(&self.events);
        Ok(())
    }

    fn restrict(&mut self) -> io::Result<()> {
        let caches = Caches::with_launchers(&self.places.cwd, &self.real_scratch);
        let mut needs = landlock::needs(&self.places, caches.folders, &self.guard.temporary);
        needs
            .writable
            .extend([self.real_scratch.clone(), self.events.clone()]);
        let ruleset = landlock::ruleset(&needs.writable)?;
        self.entrance = Entrance(vec![(Door::Landlock, Arc::new(ruleset))]);
        (self.variables, self.guard.writable) = (needs.variables, Some(needs.writable));
        Ok(())
    }

    /// Once the trial's processes are gone: adds its new files to the libraries' caches, and lists its other
    /// changes. With `keep`, what it wrote to `/a/b` is left in the scratch folder, as `files/a/b`.
    pub fn finish(mut self, keep: bool) -> Changes {
        self.entrance = Entrance::default();
        let mut changes = Changes::default();
        self.layers
            .iter()
            .for_each(|layer| changes.read_layer(layer));
        changes.read_guard(&self.real_scratch);
        let caches = Caches::find(&self.places.cwd, &self.real_scratch);
        changes.diverted.retain(|change| {
            let is_cached = caches.hold(&change.path)
                && change.action == Action::Write
                && caches::add(&change.copy, &change.path).is_ok();
            !is_cached && self.concerns_the_user(change)
        });
        changes
            .diverted
            .sort_by_cached_key(|change| (!change.existed, change.path.clone(), change.action));
        changes
            .diverted
            .dedup_by(|later, first| later.path.starts_with(&first.path));
        for change in changes
            .diverted
            .iter()
            .filter(|change| keep && change.action == Action::Write)
        {
            let kept = disk::under(&self.real_scratch.join("files"), &change.path);
            let _ = fs::create_dir_all(kept.parent().unwrap_or(&kept))
                .and_then(|()| fs::rename(&change.copy, &kept))
                .or_else(|_| disk::copy(&change.copy, &kept));
        }
        changes
    }

    /// Leaves out the sandbox's own files, and those that programs scatter in the temporary folder.
    fn concerns_the_user(&self, change: &Change) -> bool {
        let path = &change.path;
        let is_own = [Path::new(PORTAL), self.all_scratch(), self.local.path()]
            .iter()
            .any(|folder| path.starts_with(folder));
        let is_temporary = !change.existed
            && path.starts_with(disk::resolve(&env::temp_dir()))
            && !self.places.is_in_named(path);
        !is_own && !is_temporary
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.store.iter().for_each(|store| disk::remove_tree(store));
        disk::unlock(self.local.path());
        let _ = fs::remove_file(self.real_scratch.join(local::LINK));
    }
}

/// They are not inside the scratch folder, which a script may clear.
fn layers_beside(scratch: &Path) -> PathBuf {
    let mut path = scratch.as_os_str().to_owned();
    path.push(".layers");
    path.into()
}

/// Removes a scratch folder, and what a killed run left of its sandbox. The probe's links to the user's files
/// are not followed.
pub fn remove_scratch(scratch: &Path) {
    if let Some(local) = local::of(scratch) {
        disk::remove_tree(&local);
    }
    disk::remove_tree(&layers_beside(scratch));
    disk::remove_tree(scratch);
}

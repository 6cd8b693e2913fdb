//! Finds the best protection that this machine allows, by trying each.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use orchestrate_protocol::protection::{Offer, Protection, Refusal};

use crate::landlock;
use crate::overlay::foreign::Foreign;
use crate::overlay::helper::{self, Failure};
use crate::overlay::plan::{Flavour, Plan};
use crate::places::Places;
use crate::sandbox::{Method, Sandbox, Store};

#[derive(Clone, Debug)]
pub struct Protector {
    places: Places,
    method: Method,
    refusal: Option<Refusal>,
}

impl Protector {
    /// For a job that the kernel is to leave alone.
    pub fn python_only(cwd: &Path) -> Self {
        Self {
            places: Places::of(cwd, &[]),
            method: Method::Python,
            refusal: None,
        }
    }

    /// `run_dir` is on the file system that will hold the scratch folders.
    pub fn find(cwd: &Path, command: &[String], run_dir: &Path) -> Self {
        let places = Places::of(cwd, command);
        let (method, refusal) = match find_overlay(&places, run_dir) {
            Ok(method) => (method, None),
            Err(refusal) if landlock::ruleset(&[]).is_ok() => (Method::Landlock, Some(refusal)),
            Err(refusal) => (Method::Python, Some(refusal)),
        };
        Self {
            places,
            method,
            refusal,
        }
    }

    pub fn offer(&self) -> Offer {
        let level = match self.method {
            Method::Overlay { .. } => Protection::Overlay,
            Method::Landlock => Protection::Landlock,
            Method::Python => Protection::Python,
        };
        Offer {
            level,
            refused: self.refusal.clone(),
        }
    }

    /// Whether the Python guard must divert a script's changes, because the kernel would refuse or allow some.
    pub fn needs_guard(&self) -> bool {
        self.method.needs_guard()
    }

    /// The trial can really write `events`, and `scratch`, whose parent holds only scratch folders.
    pub fn open(&self, scratch: &Path, events: &Path) -> io::Result<Sandbox> {
        Sandbox::open(&self.method, &self.places, scratch, events)
    }
}

fn find_overlay(places: &Places, run_dir: &Path) -> Result<Method, Refusal> {
    // NFS, Lustre and a container's own overlay cannot hold the layers.
    let elsewhere = [env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];
    let stores: Vec<Store> = [Store::Scratch]
        .into_iter()
        .chain(elsewhere.map(Store::Local))
        .collect();
    let (mut refused, mut failed) = (None, None);
    for store in stores {
        let parent = match &store {
            Store::Scratch => run_dir,
            Store::Local(folder) => folder,
        };
        for flavour in Flavour::all() {
            match rehearse(&flavour, places, parent) {
                Ok(rigid) => {
                    let foreign = Foreign::find(places);
                    let in_the_way = |folder: &PathBuf| places.is_in_named(folder);
                    return Ok(Method::Overlay {
                        needs_guard: foreign.has_more || rigid.iter().any(in_the_way),
                        seeds: foreign.seeds,
                        flavour,
                        store,
                    });
                }
                Err(Failure::Namespace(error)) => refused = Some(error.to_string()),
                Err(Failure::Mount(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    let timed_out = io::Error::from(io::ErrorKind::TimedOut);
                    return Err(Refusal::Overlay(timed_out.to_string()));
                }
                Err(Failure::Mount(error)) => failed = failed.or(Some(error.to_string())),
            }
        }
        if failed.is_none() {
            break;
        }
    }
    Err(failed.map_or(
        Refusal::Namespace(refused.unwrap_or_default()),
        Refusal::Overlay,
    ))
}

/// Builds a whole view with its layers in `parent`, and deletes a folder in it. Returns the rigid folders.
fn rehearse(flavour: &Flavour, places: &Places, parent: &Path) -> Result<Vec<PathBuf>, Failure> {
    let prepare = || {
        let base = tempfile::Builder::new()
            .prefix(".orchestrate-")
            .tempdir_in(parent)?;
        let path = base.path().canonicalize()?;
        fs::create_dir_all(path.join("old/content"))?;
        fs::create_dir(path.join("layers"))?;
        Ok((base, path))
    };
    let (_base, path) = prepare().map_err(Failure::Mount)?;
    let (old, store) = (path.join("old"), path.join("layers"));
    let mut places = places.clone();
    places.named.insert(path);
    let plan = Plan {
        flavour: flavour.clone(),
        places,
        seeds: [old.clone()].into(),
        hidden: vec![store.clone()],
        portals: Vec::new(),
        store,
    };
    let result = helper::build(&plan).and_then(|(entrance, built)| {
        helper::rehearse(&entrance, &old).map_err(Failure::Mount)?;
        fs::metadata(old.join("content")).map_err(Failure::Mount)?;
        Ok(built.rigid)
    });
    crate::disk::remove_tree(&plan.store);
    result
}

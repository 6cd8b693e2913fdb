//! What the parent and the helper tell each other.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::Layer;
use crate::places::Places;

/// Where the view shows the real files that a trial reports through. In their own place, a script that clears
/// `runs/` would meet them.
pub const PORTAL: &str = "/.orchestrate";

pub fn through_portal(real: &Path) -> PathBuf {
    Path::new(PORTAL).join(real.file_name().unwrap_or_default())
}

/// One way to mount overlays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flavour {
    pub user_namespace: bool,
    pub options: String,
}

impl Flavour {
    /// Best first. Only the first can rename an existing folder. `volatile` spares a sync of the whole disk
    /// after each trial. `metacopy` would leave files without content in the upper folder.
    pub fn all() -> impl Iterator<Item = Self> {
        let options = [
            (false, "redirect_dir=on,metacopy=off,index=off,volatile"),
            (false, "userxattr,index=off,volatile"),
            (false, "userxattr"),
            (true, "userxattr,index=off,volatile"),
            (true, "userxattr"),
        ];
        options.into_iter().map(|(user_namespace, options)| Self {
            user_namespace,
            options: options.into(),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub flavour: Flavour,
    /// An empty folder, for the layers.
    pub store: PathBuf,
    pub places: Places,
    /// Folders and files to copy into the layers beforehand.
    pub seeds: BTreeSet<PathBuf>,
    /// What the view leaves out.
    pub hidden: Vec<PathBuf>,
    /// What appears, for real, in [`PORTAL`].
    pub portals: Vec<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Built {
    pub layers: Vec<Layer>,
    /// Folders that no overlay could cover whole, so that some changes in them are refused.
    pub rigid: Vec<PathBuf>,
}

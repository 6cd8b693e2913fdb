//! `run.json`: what the run is, so that it can be resumed and reported from anywhere.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::secrets;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::identity::Identity;
use orchestrate_core::job::Job;
use orchestrate_core::plan::Plan;
use orchestrate_core::results::Results;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::json::{read_versioned, write_json};
use crate::names::MANIFEST;

const AFTER_DAMAGE: &str =
    "give the run's first command again, with --accept-changes; the finished trials are kept";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    /// What the user typed. Only the command line knows its keys.
    pub request: serde_json::Value,
    pub job: Job,
    pub plan: Plan,
    pub hardware: Hardware,
    pub identity: Identity,
    /// The secrets that the request holds, for a report to mask when its environment no longer shows them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    /// Trials that no longer count, because they are to be run again. Their files stay.
    #[serde(default)]
    pub set_aside: BTreeSet<String>,
    /// Set once a plain start has contradicted a forked one.
    #[serde(default)]
    pub forks_distrusted: bool,
    /// Whether the run last ended because its `--budget` ran out.
    #[serde(default)]
    pub out_of_budget: bool,
}

/// All that a report is made from.
#[derive(Clone, Copy)]
pub struct StoredRun<'a> {
    pub folder: &'a Folder,
    pub manifest: &'a Manifest,
    pub results: &'a Results,
}

impl Manifest {
    /// The first release listed none, so the command is searched too.
    pub fn learn_secrets(&self) {
        secrets::learn(&self.secrets);
        secrets::learn(&secrets::among(&self.job.command));
    }
}

impl Folder {
    /// The outer error stops everything. The inner one is a manifest that is missing or damaged.
    pub fn try_manifest(&self) -> Result<std::result::Result<Manifest, String>> {
        let path = self.path.join(MANIFEST);
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Err(format!("{} is missing", path.display())))
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Error::input(
                format!("could not read {}: {error}", path.display()),
                "a run whose command holds a secret is for its owner only; its report.html can be shared",
            )),
            read => {
                let parsed =
                    read_versioned(&path, &read.on("read", &path)?, |manifest: &Manifest| {
                        manifest.format_version
                    })?;
                let whole = parsed.and_then(|manifest| {
                    manifest.learn_secrets();
                    if manifest.plan.space.size() > 0 {
                        Ok(manifest)
                    } else {
                        Err("its grid is empty".into())
                    }
                });
                Ok(whole.map_err(|damage| format!("{} is damaged ({damage})", path.display())))
            }
        }
    }

    pub fn manifest(&self) -> Result<Manifest> {
        self.try_manifest()?
            .map_err(|damage| Error::input(damage, AFTER_DAMAGE))
    }

    pub fn request<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.manifest()?.request).map_err(|damage| {
            let path = self.path.join(MANIFEST);
            Error::input(
                format!("{} is damaged ({damage})", path.display()),
                AFTER_DAMAGE,
            )
        })
    }

    /// The run as it stands. This takes no lock, so it works while the run goes on.
    pub fn read(&self) -> Result<(Manifest, Results)> {
        let manifest = self.manifest()?;
        let results = Results::new(self.trials()?, &manifest.set_aside);
        Ok((manifest, results))
    }

    pub fn save_manifest(&self, manifest: &Manifest) -> Result<()> {
        write_json(&self.path.join(MANIFEST), manifest)
    }
}

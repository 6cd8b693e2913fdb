//! All that must stay the same for two trials to belong in one ranking.

use std::collections::{BTreeMap, BTreeSet};

use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::launch::Job;
use crate::launch::sources::Sources;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// By the name that a user knows each by.
    pub traits: BTreeMap<String, String>,
    /// Digests of the job's scripts and config files.
    pub files: BTreeMap<String, String>,
    /// Files that look like config, but that the job itself writes.
    pub outputs: BTreeSet<String>,
}

impl Identity {
    pub fn of(job: &Job, plan: &Plan, hardware: &Hardware) -> Self {
        let number = |value: Option<u64>| value.map_or("not set".into(), |value| value.to_string());
        let traits = [
            (
                "the kind of run",
                plan.mode.tool().unwrap_or("grid or tune").into(),
            ),
            ("the command", job.describe()),
            ("--warmup-steps", number(plan.warmup_steps)),
            ("--measure-steps", number(plan.measure_steps)),
            (
                "--effective-batch",
                number(plan.effective_batch.map(u64::from)),
            ),
            ("the GPU", hardware.gpu_model()),
            ("the CPU", hardware.cpu_model()),
        ];
        Self {
            traits: traits.map(|(name, value)| (name.to_owned(), value)).into(),
            files: Sources::of(job).digests,
            outputs: BTreeSet::new(),
        }
    }

    /// The files whose contents differ. One that only either side knows shows in another file or the command.
    pub fn changed_files<'a>(
        &'a self,
        now: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = &'a String> {
        let differs = |(path, digest): &(&String, &String)| {
            !self.outputs.contains(*path) && now.get(*path).is_some_and(|new| new != *digest)
        };
        self.files.iter().filter(differs).map(|(path, _)| path)
    }

    /// Each difference, in words.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let traits = self.traits.iter().filter_map(|(name, was)| {
            let is = now.traits.get(name).filter(|is| *is != was)?;
            Some(format!("{name} was `{was}` and is now `{is}`"))
        });
        traits
            .chain(
                self.changed_files(&now.files)
                    .map(|path| format!("the contents of {path} have changed")),
            )
            .collect()
    }
}

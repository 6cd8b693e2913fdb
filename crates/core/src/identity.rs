//! All that must stay the same for two trials to belong in one ranking.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::hardware::Hardware;
use crate::job::Job;
use crate::plan::Plan;

/// The names are those of format version 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Aspect {
    #[serde(rename = "--effective-batch")]
    EffectiveBatch,
    #[serde(rename = "--measure-steps")]
    MeasureSteps,
    #[serde(rename = "--warmup-steps")]
    WarmupSteps,
    #[serde(rename = "the CPU")]
    Cpu,
    #[serde(rename = "the GPU")]
    Gpu,
    #[serde(rename = "the number of GPUs")]
    GpuCount,
    #[serde(rename = "the command")]
    Command,
    #[serde(rename = "the kind of run")]
    Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Aspect {
        aspect: Aspect,
        was: String,
        is: String,
    },
    File(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    #[serde(rename = "traits")]
    pub aspects: BTreeMap<Aspect, String>,
    /// Digests of the job's scripts and config files.
    pub files: BTreeMap<String, String>,
    /// Files that look like config, but that the job itself writes.
    pub outputs: BTreeSet<String>,
}

impl Identity {
    /// `gpus` is how many each trial is given.
    pub fn new(
        job: &Job,
        plan: &Plan,
        hardware: &Hardware,
        gpus: usize,
        files: BTreeMap<String, String>,
    ) -> Self {
        let number = |value: Option<u64>| value.map_or("not set".into(), |value| value.to_string());
        let kind = if plan.mode.ranks_cells() {
            "grid or tune".into()
        } else {
            plan.mode.to_string()
        };
        let kind = job
            .kind
            .map_or(kind.clone(), |it| format!("{kind} with --kind {it}"));
        let aspects = [
            (Aspect::Kind, kind),
            (Aspect::Command, job.describe()),
            (Aspect::WarmupSteps, number(plan.warmup_steps)),
            (Aspect::MeasureSteps, number(plan.measure_steps)),
            (
                Aspect::EffectiveBatch,
                number(plan.effective_batch.map(u64::from)),
            ),
            (Aspect::Gpu, hardware.gpu_model()),
            (Aspect::GpuCount, gpus.to_string()),
            (Aspect::Cpu, hardware.cpu_model()),
        ];
        Self {
            aspects: aspects.into(),
            files,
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

    pub fn changes(&self, now: &Self) -> Vec<Change> {
        let aspects = self.aspects.iter().filter_map(|(&aspect, was)| {
            let (was, is) = (was.clone(), now.aspects.get(&aspect)?.clone());
            (was != is).then_some(Change::Aspect { aspect, was, is })
        });
        let files = self.changed_files(&now.files).cloned().map(Change::File);
        aspects.chain(files).collect()
    }
}

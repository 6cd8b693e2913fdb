//! Divides this machine into slots, each with GPUs and cores of its own.

use std::collections::{BTreeMap, BTreeSet};

use orchestrate_common::error::{Error, Result};
use orchestrate_core::core_share::CoreShare;
use orchestrate_core::hardware::Gpu;
use orchestrate_core::text;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{cores, host};

use crate::cluster_options::ClusterOptions;
use crate::launch::{Affinity, Launcher};
use crate::runner::Runner;

/// Two or more runners that work at the same time.
pub struct Slots {
    pub share: CoreShare,
    pub runners: Vec<Runner>,
}

/// The GPUs of each slot. Empty if the options ask for no GPU in particular.
pub fn groups(options: &ClusterOptions, gpus: &Gpus) -> Result<Vec<Vec<Gpu>>> {
    if options.slurm || options.gpus.is_none() && options.gpus_per_trial.is_none() {
        return Ok(Vec::new());
    }
    if let Some(why) = gpus.why_none() {
        return Err(Error::input(
            format!("GPUs were asked for, but none was found ({why})"),
            "leave out --gpus and --gpus-per-trial; on a cluster's login node, use --slurm",
        ));
    }
    let (visible, each) = (gpus.visible(), options.gpus_per_trial.unwrap_or(1) as usize);
    let chosen: Vec<usize> = match options.gpus.as_deref().map(str::trim) {
        None => (0..each.min(visible.len())).collect(),
        Some(all) if all.eq_ignore_ascii_case("all") => (0..visible.len()).collect(),
        Some(list) => list
            .split(',')
            .map(|name| find(name.trim(), visible))
            .collect::<Result<_>>()?,
    };
    if chosen.iter().collect::<BTreeSet<_>>().len() < chosen.len() {
        return Err(Error::input(
            "--gpus names a GPU twice",
            "name each once: trials never share a GPU",
        ));
    }
    let mut models: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for &index in &chosen {
        models
            .entry(visible[index].model())
            .or_default()
            .push(index.to_string());
    }
    if models.len() > 1 {
        let ways: Vec<String> = models
            .iter()
            .map(|(model, indices)| format!("--gpus {} for {model}", indices.join(",")))
            .collect();
        return Err(Error::input(
            "the GPUs are of different models, whose results cannot be ranked together",
            format!(
                "give each model a run and an --out of its own: {}",
                ways.join("; ")
            ),
        ));
    }
    if !chosen.len().is_multiple_of(each) {
        return Err(Error::input(
            format!(
                "{} cannot be divided into groups of {each}",
                text::count(chosen.len(), "GPU")
            ),
            "name a multiple of --gpus-per-trial in --gpus",
        ));
    }
    Ok(chosen
        .chunks(each)
        .map(|group| group.iter().map(|&index| visible[index].clone()).collect())
        .collect())
}

/// By its number as CUDA counts here, or by the start of its UUID.
fn find(name: &str, visible: &[Gpu]) -> Result<usize> {
    let is_named = |index: &usize| {
        name.parse() == Ok(*index)
            || name.len() > "GPU-".len() && visible[*index].uuid.starts_with(name)
    };
    match (0..visible.len()).filter(is_named).collect::<Vec<_>>()[..] {
        [index] => Ok(index),
        _ => {
            let known: Vec<String> = visible
                .iter()
                .enumerate()
                .map(|(index, gpu)| format!("{index} ({})", gpu.name))
                .collect();
            Err(Error::input(
                format!("`{name}` in --gpus names no single GPU that is visible here"),
                format!("write `all`, or a list with commas of {}", known.join(", ")),
            ))
        }
    }
}

impl Slots {
    pub fn new(groups: &[Vec<Gpu>], launcher: &Launcher, gpus: &Gpus) -> Option<Self> {
        let ranks = groups.get(1)?.len() as u32;
        let share = CoreShare::new(host::usable_cores(), groups.len(), ranks);
        let near: Vec<BTreeSet<usize>> = groups
            .iter()
            .map(|group| group.iter().flat_map(|gpu| gpus.near_cores(gpu)).collect())
            .collect();
        let runner = |(group, cores): (&Vec<Gpu>, Vec<usize>)| {
            let affinity = Affinity {
                cores: Some(cores).filter(|cores| !cores.is_empty()),
                ..Affinity::on(group, gpus)
            };
            Runner::new(launcher.at(affinity), gpus.only(group))
        };
        let runners = groups
            .iter()
            .zip(share.divide(&cores::allowed(), &near))
            .map(runner)
            .collect();
        Some(Self { share, runners })
    }

    pub fn describe(&self) -> String {
        let cores = self
            .share
            .own_cores()
            .map_or("on cores that they share".into(), |cores| {
                format!("each on {} of its own", text::count(cores, "core"))
            });
        format!(
            "{} trials run side by side, {cores}; a setting with more than {} runs alone",
            self.runners.len(),
            text::count(self.share.most_workers(), "worker")
        )
    }
}

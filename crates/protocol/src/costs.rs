//! Where a job's time goes, as the probe has sampled it. A `costs` event holds what is new since the last.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// So many entries of a list are kept.
const MOST_ENTRIES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Costs {
    pub loader: Vec<LoaderCost>,
    pub workers: WorkerClocks,
    /// How many workers a stream has data for, if one was left without.
    pub shards: Option<u32>,
    pub steps: Vec<StepCosts>,
    /// To copy one sample to the GPU.
    pub copy_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoaderCost {
    pub name: String,
    /// `FILE:LINE`, where the name covers several.
    pub line: Option<String>,
    pub seconds: f64,
}

/// Seconds over some of the batches that workers loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerClocks {
    pub wall: f64,
    pub thread_cpu: f64,
    pub process_cpu: f64,
    /// Ready to run, and waiting for a core.
    pub queued: Option<f64>,
}

/// The training thread's time at one batch size, without its waits for data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepCosts {
    pub batch_size: u32,
    pub seconds: f64,
    /// The part that went on waiting for the GPU, by line.
    pub stalls: BTreeMap<String, f64>,
}

impl Costs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, more: &Self) {
        for cost in &more.loader {
            let is_same = |it: &LoaderCost| (&it.name, &it.line) == (&cost.name, &cost.line);
            match self.loader.iter().position(is_same) {
                Some(at) => self.loader[at].seconds += cost.seconds,
                None if self.loader.len() < MOST_ENTRIES => self.loader.push(cost.clone()),
                None => {}
            }
        }
        for step in &more.steps {
            match self
                .steps
                .iter()
                .position(|it| it.batch_size == step.batch_size)
            {
                Some(at) => self.steps[at].add(step),
                None if self.steps.len() < MOST_ENTRIES => self.steps.push(step.clone()),
                None => {}
            }
        }
        let (clocks, later) = (&mut self.workers, more.workers);
        clocks.wall += later.wall;
        clocks.thread_cpu += later.thread_cpu;
        clocks.process_cpu += later.process_cpu;
        clocks.queued = clocks
            .queued
            .into_iter()
            .chain(later.queued)
            .reduce(|a, b| a + b);
        self.shards = self.shards.into_iter().chain(more.shards).min();
        self.copy_seconds = more.copy_seconds.or(self.copy_seconds);
    }
}

impl StepCosts {
    fn add(&mut self, more: &Self) {
        self.seconds += more.seconds;
        for (line, seconds) in &more.stalls {
            if self.stalls.len() < MOST_ENTRIES || self.stalls.contains_key(line) {
                *self.stalls.entry(line.clone()).or_default() += seconds;
            }
        }
    }
}

//! The part of a machine that a trial is kept to.

use orchestrate_core::hardware::Gpu;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{allocation, cores};
use serde_json::{Value, json};
use tokio::process::Command;

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// What is `None` is inherited.
#[derive(Clone, Debug, Default)]
pub struct Affinity {
    /// As `CUDA_VISIBLE_DEVICES` lists them.
    pub gpus: Option<String>,
    pub cores: Option<Vec<usize>>,
}

impl Affinity {
    pub fn on(group: &[Gpu], gpus: &Gpus) -> Self {
        let names: Vec<String> = group.iter().map(|gpu| gpus.name_by_bus(gpu)).collect();
        Self {
            gpus: Some(names.join(",")),
            cores: None,
        }
    }

    pub(super) fn apply(&self, command: &mut Command) {
        if let Some(gpus) = &self.gpus {
            command.envs([(VISIBLE, &**gpus), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID")]);
        }
        if let Some(cores) = &self.cores {
            // SAFETY: the function makes one system call, and allocates nothing.
            unsafe { command.pre_exec(cores::pin_to(cores)) };
        }
    }

    /// For the probe's `slot.py`, where a trial has only a part of the machine: a slot, or a Slurm job's.
    pub(super) fn orders(&self) -> Option<Value> {
        let granted = || allocation::job().map(|_| std::env::var(VISIBLE).unwrap_or_default());
        let gpus = self.gpus.clone().or_else(granted)?;
        Some(json!({ "gpus": gpus }))
    }
}

//! The part of a machine that a trial is kept to.

use orchestrate_core::hardware::Gpu;
use orchestrate_machine::cores;
use tokio::process::Command;

/// What is `None` is inherited.
#[derive(Clone, Debug, Default)]
pub struct Affinity {
    /// UUIDs, which mean the same to NVML and to CUDA, with commas between.
    pub gpus: Option<String>,
    pub cores: Option<Vec<usize>>,
}

impl Affinity {
    pub fn on(gpus: &[Gpu]) -> Self {
        let uuids: Vec<&str> = gpus.iter().map(|gpu| gpu.uuid.as_str()).collect();
        Self {
            gpus: Some(uuids.join(",")),
            cores: None,
        }
    }

    pub(super) fn apply(&self, command: &mut Command) {
        command.envs(self.gpus.iter().map(|gpus| ("CUDA_VISIBLE_DEVICES", gpus)));
        if let Some(cores) = &self.cores {
            // SAFETY: the function makes one system call, and allocates nothing.
            unsafe { command.pre_exec(cores::pin_to(cores)) };
        }
    }
}

//! The facts about a machine that a run stores.

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub name: String,
    pub uuid: String,
    pub compute_capability: Option<String>,
    pub total_mb: Option<f64>,
    /// When the facts were read, before any trial.
    pub used_mb: Option<f64>,
    pub free_mb: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// The GPUs that a trial can see, in CUDA's order.
    pub gpus: Vec<Gpu>,
    pub driver: Option<String>,
    /// The newest CUDA version that the driver supports.
    pub driver_cuda: Option<String>,
    pub os: Option<String>,
    pub cpu: Option<String>,
    pub physical_cores: Option<u32>,
    pub logical_cores: Option<u32>,
    /// What affinity and the cgroup's quota leave.
    pub usable_cores: u32,
    /// The machine's memory, or the cgroup's limit where that is lower.
    pub ram_mb: Option<f64>,
    pub shm_mb: Option<f64>,
    pub open_files: Option<u64>,
}

impl Gpu {
    pub fn model(&self) -> String {
        self.total_mb.map_or(self.name.clone(), |total| {
            format!("{} ({:.0} GiB)", self.name, total / 1024.0)
        })
    }
}

impl Hardware {
    /// The model of the first GPU. Two GPUs of one model are the same hardware.
    pub fn gpu_model(&self) -> String {
        self.gpus.first().map_or("no GPU".into(), Gpu::model)
    }

    pub fn cpu_model(&self) -> String {
        format!(
            "{} of {}",
            text::count(self.usable_cores, "core"),
            self.cpu.as_deref().unwrap_or("an unknown CPU")
        )
    }
}

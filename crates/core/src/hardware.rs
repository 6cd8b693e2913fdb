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

/// Why a build of torch cannot use a machine's GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misfit {
    NoCuda,
    /// In major versions of CUDA.
    OldDriver {
        needs: u32,
        has: u32,
    },
    /// CUDA 13 compiles for nothing older than Turing.
    OldGpu,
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

    /// What a version such as `2.11.0+cu130` shows to be in the way.
    pub fn misfit(&self, torch: &str) -> Option<Misfit> {
        let (gpu, (_, build)) = (self.gpus.first()?, torch.split_once('+')?);
        if build == "cpu" {
            return Some(Misfit::NoCuda);
        }
        let needs = build.strip_prefix("cu")?.parse::<u32>().ok()? / 10;
        let number = |version: &Option<String>| version.as_ref()?.parse::<f64>().ok();
        if needs >= 13 && number(&gpu.compute_capability).is_some_and(|it| it < 7.5) {
            return Some(Misfit::OldGpu);
        }
        let has = number(&self.driver_cuda)? as u32;
        (has < needs).then_some(Misfit::OldDriver { needs, has })
    }

    /// With the GPU that the job ran on in front, if it is not of the first one's model.
    pub fn seen_from(&self, uuid: Option<&str>) -> Self {
        let mut seen = self.clone();
        let is_used = |gpu: &Gpu| Some(&*gpu.uuid) == uuid && gpu.model() != self.gpu_model();
        if let Some(at) = self.gpus.iter().position(is_used) {
            seen.gpus[..=at].rotate_right(1);
        }
        seen
    }

    pub fn cpu_model(&self) -> String {
        format!(
            "{} of {}",
            text::count(self.usable_cores, "core"),
            self.cpu.as_deref().unwrap_or("an unknown CPU")
        )
    }
}

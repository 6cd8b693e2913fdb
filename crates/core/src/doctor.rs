//! `doctor`: the facts of a machine, and those of them that will spoil a run.

use orchestrate_protocol::protection::Offer;
use serde::{Deserialize, Serialize};

use crate::hardware::Hardware;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    NoGpu(String),
    GpuShared(usize, String),
    GpuThrottled(usize),
    SmallShm(f64),
    FewOpenFiles(u64),
    CoresLimited {
        usable: u32,
        all: u32,
    },
    LittleRam(f64),
    NoTorch,
    OldPython,
    TorchWithoutCuda,
    /// The CUDA release that torch needs.
    DriverTooOld(u32, u32),
    TorchCannotUseGpu,
    NoWorker,
}

/// What one Python says of itself and its torch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Torch {
    pub executable: Option<String>,
    pub python: Option<String>,
    pub torch: Option<String>,
    /// The CUDA version that torch was built for.
    pub cuda: Option<String>,
    pub cudnn: Option<String>,
    /// Whether torch ran a kernel on a GPU.
    pub uses_gpu: Option<bool>,
    pub error: Option<String>,
}

/// How one training step of the worker went.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WorkerCheck {
    pub path: Option<String>,
    pub starts: bool,
    pub error: Option<String>,
    pub hint: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Checkup {
    /// The same as in a stored run.
    pub hardware: Hardware,
    pub why_no_gpu: Option<String>,
    /// Who else is on each GPU that has company.
    pub neighbours: Vec<(usize, String)>,
    pub throttled: Vec<usize>,
    pub free_ram_mb: Option<f64>,
    pub protection: Offer,
    pub python: Torch,
    pub worker: WorkerCheck,
}

/// The major and the minor number.
fn release(version: &Option<String>) -> Option<(u32, u32)> {
    let mut numbers = version
        .as_ref()?
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

impl Checkup {
    pub fn findings(&self) -> Vec<Finding> {
        let hardware = &self.hardware;
        let mut found = Vec::from_iter(self.why_no_gpu.clone().map(Finding::NoGpu));
        for (index, who) in &self.neighbours {
            found.push(Finding::GpuShared(*index, who.clone()));
        }
        found.extend(self.throttled.iter().copied().map(Finding::GpuThrottled));
        if let Some(mb @ 1.0..1024.0) = hardware.shm_mb {
            found.push(Finding::SmallShm(mb));
        }
        if let Some(limit @ ..4096) = hardware.open_files {
            found.push(Finding::FewOpenFiles(limit));
        }
        let usable = hardware.usable_cores;
        if let Some(all) = hardware.logical_cores
            && all > usable
        {
            found.push(Finding::CoresLimited { usable, all });
        }
        if let Some(free) = self.free_ram_mb
            && free < (hardware.ram_mb.unwrap_or(0.0) / 10.0).max(2048.0)
        {
            found.push(Finding::LittleRam(free));
        }
        found.extend(self.of_python());
        if self.worker.error.is_some() {
            found.push(Finding::NoWorker);
        }
        found
    }

    fn of_python(&self) -> Option<Finding> {
        let found = &self.python;
        let is_older = |version, least| release(version).is_none_or(|release| release < least);
        if found.torch.is_none() {
            return Some(Finding::NoTorch);
        }
        if is_older(&found.python, (3, 9)) || is_older(&found.torch, (2, 0)) {
            return Some(Finding::OldPython);
        }
        if self.hardware.gpus.is_empty() || found.uses_gpu == Some(true) {
            return None;
        }
        Some(
            match (release(&found.cuda), release(&self.hardware.driver_cuda)) {
                (None, _) => Finding::TorchWithoutCuda,
                (Some((major, minor)), Some((newest, _))) if newest < major => {
                    Finding::DriverTooOld(major, minor)
                }
                _ => Finding::TorchCannotUseGpu,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::Gpu;

    fn healthy() -> Checkup {
        let text = |words: &str| Some(words.to_owned());
        Checkup {
            hardware: Hardware {
                gpus: vec![Gpu::default()],
                driver_cuda: text("12.4"),
                shm_mb: Some(8192.0),
                ..Hardware::default()
            },
            python: Torch {
                python: text("3.11.2"),
                torch: text("2.11.0+cu130"),
                cuda: text("13.0"),
                uses_gpu: Some(true),
                ..Torch::default()
            },
            ..Checkup::default()
        }
    }

    #[test]
    fn advice_comes_only_for_what_is_wrong() {
        assert_eq!(healthy().findings(), []);
        let mut sick = healthy();
        (sick.hardware.shm_mb, sick.python.uses_gpu) = (Some(64.0), Some(false));
        assert_eq!(
            sick.findings(),
            [Finding::SmallShm(64.0), Finding::DriverTooOld(13, 0)]
        );
    }
}

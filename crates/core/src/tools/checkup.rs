//! The report of `doctor`: the facts of a machine, and advice on those that will spoil a run.

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, note, warning};
use crate::hardware::Hardware;
use crate::text;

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
        let mut found = self.of_gpus();
        found.extend(
            self.of_host()
                .into_iter()
                .chain([self.of_python(), self.of_worker()])
                .flatten(),
        );
        found.sort_by_key(|finding| finding.level);
        found
    }

    fn of_gpus(&self) -> Vec<Finding> {
        let absent = self.why_no_gpu.iter().map(|why| {
            note("no_gpu", format!("No GPU found ({why}), so jobs train on the CPU. If there should be one, check nvidia-smi; in Docker, add --gpus all."))
        });
        let shared = self.neighbours.iter().map(|(index, who)| {
            warning("gpu_shared", format!("GPU {index} is in use ({who}), which skews rates and memory limits. Wait, or choose another with CUDA_VISIBLE_DEVICES."))
        });
        let slowed = self.throttled.iter().map(|index| {
            warning("gpu_throttled", format!("GPU {index} is slowed by heat or its power supply. `nvidia-smi -q -d PERFORMANCE` shows which."))
        });
        absent.chain(shared).chain(slowed).collect()
    }

    fn of_host(&self) -> [Option<Finding>; 4] {
        let Hardware {
            shm_mb,
            open_files,
            usable_cores,
            logical_cores,
            ram_mb,
            ..
        } = self.hardware;
        let shm = shm_mb.filter(|&mb| mb > 0.0 && mb < 1024.0).map(|mb| {
            warning("small_shm", format!("/dev/shm holds only {}, and DataLoader workers pass their batches through it. In Docker, add --shm-size=8g or --ipc=host.", text::memory(mb)))
        });
        let files = open_files.filter(|&limit| limit < 4096).map(|limit| {
            warning("few_open_files", format!("The limit of {limit} open files is soon reached by many workers. Raise it with `ulimit -n 65536`."))
        });
        let cores = logical_cores.filter(|&all| all > usable_cores).map(|all| {
            note("cores_limited", format!("Only {usable_cores} of {all} cores are usable, so a script that goes by os.cpu_count() starts too many workers. Try --workers 0..{usable_cores}."))
        });
        let ram = self.free_ram_mb.filter(|&free| free < 2048.0 || Some(10.0 * free) < ram_mb).map(|free| {
            warning("little_ram", format!("Only {} of host memory is free, and a trial that needs more is stopped. Free some, or use fewer workers.", text::memory(free)))
        });
        [shm, files, cores, ram]
    }

    fn of_python(&self) -> Option<Finding> {
        let Torch {
            python,
            torch,
            cuda,
            uses_gpu,
            error,
            ..
        } = &self.python;
        let error = error.as_deref().unwrap_or("it finds no device");
        if torch.is_none() {
            return Some(note(
                "no_torch",
                format!(
                    "No torch was found ({error}). To check your job's environment, activate it or pass --python."
                ),
            ));
        }
        if release(python) < Some((3, 9)) || release(torch) < Some((2, 0)) {
            return Some(warning(
                "old_python",
                "Measuring a script needs Python 3.9 and torch 2.0, or later. Upgrade, or have the script report its own steps.",
            ));
        }
        if self.hardware.gpus.is_empty() || *uses_gpu == Some(true) {
            return None;
        }
        let newest = release(&self.hardware.driver_cuda);
        let message = match release(cuda) {
            None => {
                "This torch was built without CUDA, so scripts train on the CPU. Install a CUDA build.".into()
            }
            Some((major, minor)) if newest.is_some_and(|(newest, _)| newest < major) => {
                format!(
                    "This torch needs CUDA {major}.{minor}, which is newer than the driver supports. Upgrade the driver, or install a torch for an older CUDA."
                )
            }
            Some(_) => format!(
                "torch cannot use the GPU ({error}). Install a build that supports this GPU and driver."
            ),
        };
        Some(warning("torch_without_gpu", message))
    }

    fn of_worker(&self) -> Option<Finding> {
        let error = self.worker.error.as_ref()?;
        let hint = self
            .worker
            .hint
            .as_deref()
            .unwrap_or("run `orchestrate setup-worker`");
        Some(note(
            "no_worker",
            format!(
                "The built-in worker does not start: {error}. Your own commands do not need it. Next step: {hint}."
            ),
        ))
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
        let findings = sick.findings();
        assert_eq!(
            findings.iter().map(|f| f.code).collect::<Vec<_>>(),
            ["small_shm", "torch_without_gpu"]
        );
        assert!(findings[1].message.contains("needs CUDA 13.0"));
    }
}

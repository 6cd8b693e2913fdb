//! The report of `doctor`.

use orchestrate_core::doctor::{Checkup, Finding};
use orchestrate_core::text;
use serde::Serialize;

use crate::figures::{or_dash, size};
use crate::message::{Level, Message, note, warning};
use crate::page::{Page, labelled, title};
use crate::protection;

#[derive(Serialize)]
pub struct DoctorReport {
    #[serde(flatten)]
    checkup: Checkup,
    findings: Vec<Message>,
}

impl DoctorReport {
    pub fn new(checkup: Checkup) -> Self {
        let gap = protection::gap(&checkup.protection, None).map(|gap| note("no_overlay", gap));
        let findings = checkup.findings();
        let findings = Message::sorted(findings.iter().map(|it| message(it, &checkup)).chain(gap));
        Self { checkup, findings }
    }
}

fn message(finding: &Finding, checkup: &Checkup) -> Message {
    let error = checkup
        .python
        .error
        .as_deref()
        .unwrap_or("it finds no device");
    let without_gpu = |words: &str| warning("torch_without_gpu", words);
    match finding {
        Finding::NoGpu(why) => note(
            "no_gpu",
            format!(
                "No GPU found ({why}), so jobs train on the CPU. If there should be one, check nvidia-smi; in Docker, add --gpus all."
            ),
        ),
        Finding::GpuShared(index, who) => warning(
            "gpu_shared",
            format!(
                "GPU {index} is in use ({who}), which skews rates and memory limits. Wait, or choose another with CUDA_VISIBLE_DEVICES."
            ),
        ),
        Finding::GpuThrottled(index) => warning(
            "gpu_throttled",
            format!(
                "GPU {index} is slowed by heat or its power supply. `nvidia-smi -q -d PERFORMANCE` shows which."
            ),
        ),
        Finding::SmallShm(mb) => warning(
            "small_shm",
            format!(
                "/dev/shm holds only {}, and DataLoader workers pass their batches through it. In Docker, add --shm-size=8g or --ipc=host.",
                text::memory(*mb)
            ),
        ),
        Finding::FewOpenFiles(limit) => warning(
            "few_open_files",
            format!(
                "The limit of {limit} open files is soon reached by many workers. Raise it with `ulimit -n 65536`."
            ),
        ),
        Finding::CoresLimited { usable, all } => note(
            "cores_limited",
            format!(
                "Only {usable} of {all} cores are usable, so a script that goes by os.cpu_count() starts too many workers. Try --workers 0..{usable}."
            ),
        ),
        Finding::LittleRam(mb) => warning(
            "little_ram",
            format!(
                "Only {} of host memory is free, and a trial that needs more is stopped. Free some, or use fewer workers.",
                text::memory(*mb)
            ),
        ),
        Finding::NoTorch => note(
            "no_torch",
            format!(
                "No torch was found ({error}). To check your job's environment, activate it or pass --python."
            ),
        ),
        Finding::OldPython => warning(
            "old_python",
            "Measuring a script needs Python 3.9 and torch 2.0, or later. Upgrade, or have the script report its own steps.",
        ),
        Finding::TorchWithoutCuda => without_gpu(
            "This torch was built without CUDA, so scripts train on the CPU. Install a CUDA build.",
        ),
        Finding::DriverTooOld(major, minor) => without_gpu(&format!(
            "This torch needs CUDA {major}.{minor}, which is newer than the driver supports. Upgrade the driver, or install a torch for an older CUDA."
        )),
        Finding::TorchCannotUseGpu => without_gpu(&format!(
            "torch cannot use the GPU ({error}). Install a build that supports this GPU and driver."
        )),
        Finding::NoWorker => {
            let error = shown(&checkup.worker.error);
            let hint = checkup.worker.hint.as_deref();
            let hint = hint.unwrap_or("run `orchestrate setup-worker`");
            note(
                "no_worker",
                format!(
                    "The built-in worker does not start: {error}. Your own commands do not need it. Next step: {hint}."
                ),
            )
        }
    }
}

fn shown(value: &Option<impl ToString>) -> String {
    or_dash(value.as_ref().map(ToString::to_string))
}

impl Page for DoctorReport {
    fn blocks(&self) -> Vec<Vec<String>> {
        let Checkup {
            hardware,
            why_no_gpu,
            free_ram_mb,
            python,
            worker,
            ..
        } = &self.checkup;
        let mut rows: Vec<(String, String)> = why_no_gpu
            .iter()
            .map(|why| ("GPU".into(), format!("none: {why}")))
            .collect();
        for (index, gpu) in hardware.gpus.iter().enumerate() {
            let [total, used, free] = [gpu.total_mb, gpu.used_mb, gpu.free_mb].map(size);
            let model = format!(
                "{}, compute capability {}",
                gpu.name,
                shown(&gpu.compute_capability)
            );
            rows.push((
                format!("GPU {index}"),
                format!("{model}: {total}, {used} used, {free} free"),
            ));
        }
        let [physical, logical] = [&hardware.physical_cores, &hardware.logical_cores].map(shown);
        let driver = hardware
            .driver
            .as_ref()
            .map(|driver| format!("{driver}, for CUDA up to {}", shown(&hardware.driver_cuda)));
        let starts = if worker.starts {
            "trains a step"
        } else {
            "does not start"
        };
        let facts = [
            ("Driver", or_dash(driver)),
            ("OS", shown(&hardware.os)),
            ("CPU", shown(&hardware.cpu)),
            (
                "Cores",
                format!(
                    "{physical} physical, {logical} logical, {} usable",
                    hardware.usable_cores
                ),
            ),
            (
                "RAM",
                format!("{}, {} free", size(hardware.ram_mb), size(*free_ram_mb)),
            ),
            ("/dev/shm", size(hardware.shm_mb)),
            (
                "Protection",
                protection::summary(self.checkup.protection.level).into(),
            ),
            ("Open files", shown(&hardware.open_files)),
            (
                "Python",
                or_dash(
                    python
                        .python
                        .as_ref()
                        .map(|version| format!("{version} ({})", shown(&python.executable))),
                ),
            ),
            ("torch", shown(&python.torch)),
            ("CUDA", shown(&python.cuda)),
            ("cuDNN", shown(&python.cudnn)),
            (
                "Worker",
                worker
                    .path
                    .as_ref()
                    .map_or(starts.into(), |path| format!("{starts} ({path})")),
            ),
        ];
        rows.extend(facts.map(|(name, value)| (name.into(), value)));
        let verdict = match self
            .findings
            .iter()
            .filter(|finding| finding.level == Level::Warning)
            .count()
        {
            0 => "Nothing found that will spoil a run.".into(),
            warnings => format!("{} may spoil a run.", text::count(warnings, "thing")),
        };
        vec![labelled(&rows), vec![title(&verdict)]]
    }

    fn findings(&self) -> &[Message] {
        &self.findings
    }
}

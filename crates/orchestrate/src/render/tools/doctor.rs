//! The report of `doctor`.

use orchestrate_core::finding::{Finding, Level};
use orchestrate_core::text;
use orchestrate_core::tools::Checkup;
use serde::Serialize;

use super::{ToolReport, labelled, memory, or_dash, title};

#[derive(Serialize)]
pub struct DoctorReport {
    #[serde(flatten)]
    pub checkup: Checkup,
    pub findings: Vec<Finding>,
}

fn shown(value: &Option<impl ToString>) -> String {
    or_dash(value.as_ref().map(ToString::to_string))
}

impl ToolReport for DoctorReport {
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
            let [total, used, free] = [gpu.total_mb, gpu.used_mb, gpu.free_mb].map(memory);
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
                format!("{}, {} free", memory(hardware.ram_mb), memory(*free_ram_mb)),
            ),
            ("/dev/shm", memory(hardware.shm_mb)),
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

    fn findings(&self) -> &[Finding] {
        &self.findings
    }
}

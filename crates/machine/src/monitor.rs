//! Follows the whole machine over time: each GPU and the host, now and at their peaks.

use std::cmp::Reverse;
use std::time::Instant;

use orchestrate_core::memory::Pressure;
use orchestrate_core::outcome::VramSource;
use orchestrate_core::stats::higher;
use orchestrate_core::trial::{Footprint, Levels};
use serde::Serialize;

use crate::gpu::{Gpus, Reading, Watch};
use crate::host;
use crate::process::{self, Tree};

/// One memory, whoever uses it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Gauge {
    pub total_mb: Option<f64>,
    pub first_mb: Option<f64>,
    pub used_mb: Option<f64>,
    pub peak_mb: Option<f64>,
    pub peak_pct: Option<f64>,
    /// At the peak.
    pub pressure: Pressure,
}

/// A process that NVML has listed on a GPU.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProcessLog {
    pub pid: u32,
    pub name: Option<String>,
    /// Whether the latest reading listed it.
    pub present: bool,
    pub used_mb: Option<f64>,
    pub peak_mb: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct GpuLog {
    pub name: String,
    pub uuid: String,
    #[serde(flatten)]
    pub memory: Gauge,
    pub gpu_util: Option<f64>,
    pub avg_gpu_util: Option<f64>,
    pub peak_gpu_util: Option<f64>,
    pub processes: Vec<ProcessLog>,
    #[serde(skip)]
    util_readings: u32,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct MachineLog {
    pub seconds: f64,
    pub samples: u64,
    pub gpus: Vec<GpuLog>,
    pub host: Gauge,
}

/// On a machine that starts a process a second for weeks, only the largest of the departed are kept.
const MAX_PROCESSES: usize = 64;

impl Gauge {
    fn record(&mut self, used_mb: Option<f64>) {
        (self.first_mb, self.used_mb) = (self.first_mb.or(used_mb), used_mb);
        self.peak_mb = higher(self.peak_mb, used_mb);
        self.peak_pct = self.percent_of(self.peak_mb);
        self.pressure = self.peak_pct.map_or(Pressure::Low, Pressure::of);
    }

    pub fn percent(&self) -> Option<f64> {
        self.percent_of(self.used_mb)
    }

    fn percent_of(&self, mb: Option<f64>) -> Option<f64> {
        Some(100.0 * mb? / self.total_mb?)
    }
}

impl GpuLog {
    fn record(&mut self, reading: &Reading) {
        self.memory.record(reading.used_mb);
        self.gpu_util = reading.utilization;
        self.peak_gpu_util = higher(self.peak_gpu_util, reading.utilization);
        if let Some(now) = reading.utilization {
            self.util_readings += 1;
            let mean = self.avg_gpu_util.get_or_insert(now);
            *mean += (now - *mean) / f64::from(self.util_readings);
        }
        for log in &mut self.processes {
            (log.present, log.used_mb) = (false, None);
        }
        for process in &reading.processes {
            let log = self.process(process.pid);
            log.present = true;
            log.used_mb = higher(log.used_mb, process.mb);
            log.peak_mb = higher(log.peak_mb, process.mb);
        }
        self.processes
            .sort_by_key(|log| Reverse((log.present, log.peak_mb.unwrap_or(0.0) as u64)));
        self.processes.truncate(MAX_PROCESSES);
    }

    fn process(&mut self, pid: u32) -> &mut ProcessLog {
        let index = self.processes.iter().position(|log| log.pid == pid);
        let index = index.unwrap_or_else(|| {
            self.processes.push(ProcessLog {
                pid,
                name: process::name(pid),
                ..ProcessLog::default()
            });
            self.processes.len() - 1
        });
        &mut self.processes[index]
    }
}

/// What the descendants of this process took at their peak.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PeakMemory {
    /// On the GPU where they took most.
    pub peak_vram_mb: Option<f64>,
    pub vram_source: Option<VramSource>,
    pub peak_ram_mb: Option<f64>,
}

pub struct Monitor<'a> {
    gpus: &'a Gpus,
    began: Instant,
    pub log: MachineLog,
    /// The descendants of this process, and their use of each GPU.
    children: Option<(Tree, Vec<Watch>)>,
    children_ram_mb: f64,
}

impl<'a> Monitor<'a> {
    /// Takes the first sample.
    pub fn new(gpus: &'a Gpus) -> Self {
        let gauge = |total_mb| Gauge {
            total_mb,
            ..Gauge::default()
        };
        let logs = gpus.visible().iter().map(|gpu| GpuLog {
            name: gpu.name.clone(),
            uuid: gpu.uuid.clone(),
            memory: gauge(gpu.total_mb),
            ..GpuLog::default()
        });
        let log = MachineLog {
            gpus: logs.collect(),
            host: gauge(host::total_ram_mb()),
            ..MachineLog::default()
        };
        let mut monitor = Self {
            gpus,
            began: Instant::now(),
            log,
            children: None,
            children_ram_mb: 0.0,
        };
        monitor.sample();
        monitor
    }

    /// From now on, also tells apart what the children of this process use.
    pub fn follow_children(&mut self) {
        self.children = Some((Tree::new(std::process::id()), Watch::all(self.gpus)));
    }

    pub fn sample(&mut self) {
        if let Some((tree, _)) = &mut self.children {
            tree.refresh();
            self.children_ram_mb = self.children_ram_mb.max(tree.usage(f64::INFINITY).ram_mb);
        }
        for (index, gpu) in self.gpus.visible().iter().enumerate() {
            let reading = self.gpus.read(gpu);
            self.log.gpus[index].record(&reading);
            if let Some((tree, watches)) = &mut self.children {
                watches[index].record(&reading, &[], false, |pid| tree.includes(pid));
            }
        }
        let ram = self.log.host.total_mb.zip(host::free_ram_mb());
        let used = ram.map(|(total, free)| (total - free).max(0.0).round());
        self.log.host.record(used);
        self.log.seconds = self.began.elapsed().as_secs_f64();
        self.log.samples += 1;
    }

    /// Whether the last sample is this many seconds old.
    pub fn is_older_than(&self, seconds: f64) -> bool {
        self.began.elapsed().as_secs_f64() - self.log.seconds >= seconds
    }

    pub fn children_peak(&self) -> PeakMemory {
        let watches = || self.children.iter().flat_map(|(_, watches)| watches);
        let shown = watches().any(Watch::holds_our_processes);
        let peaks = watches()
            .filter(|watch| !shown || watch.holds_our_processes())
            .filter_map(|watch| watch.gpu_use().peak);
        let (peak_vram_mb, vram_source) = peaks.max_by(|a, b| a.0.total_cmp(&b.0)).unzip();
        PeakMemory {
            peak_vram_mb,
            vram_source,
            peak_ram_mb: Some(self.children_ram_mb.round()).filter(|&mb| mb > 0.0),
        }
    }

    /// Takes a last sample, and gives the levels of the host and of this GPU.
    pub fn footprint(mut self, gpu_uuid: Option<&str>) -> Footprint {
        self.sample();
        let levels = |gauge: &Gauge| Levels {
            before_mb: gauge.first_mb,
            peak_mb: gauge.peak_mb,
            after_mb: gauge.used_mb,
        };
        let mut gpus = self.log.gpus.iter();
        let gpu = gpus.find(|gpu| Some(gpu.uuid.as_str()) == gpu_uuid);
        Footprint {
            gpu: gpu.map(|gpu| levels(&gpu.memory)).unwrap_or_default(),
            host: levels(&self.log.host),
        }
    }
}

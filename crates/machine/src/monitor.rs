//! Follows the whole machine over time: each GPU and the host, now and at their peaks.

use std::time::Instant;

use orchestrate_core::memory::Pressure;
use orchestrate_core::outcome::VramSource;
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

#[derive(Clone, Debug, Serialize)]
pub struct Tenant {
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
    pub processes: Vec<Tenant>,
    #[serde(skip)]
    utilizations: u32,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct MachineLog {
    pub seconds: f64,
    pub samples: u64,
    pub gpus: Vec<GpuLog>,
    pub host: Gauge,
}

/// On a machine that starts a process a second for weeks, only the largest of the departed are kept.
const MOST_TENANTS: usize = 64;

fn higher(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    if b > a { b } else { a }
}

impl Gauge {
    fn see(&mut self, used_mb: Option<f64>) {
        (self.first_mb, self.used_mb) = (self.first_mb.or(used_mb), used_mb);
        self.peak_mb = higher(self.peak_mb, used_mb);
        self.peak_pct = self
            .peak_mb
            .zip(self.total_mb)
            .map(|(peak, total)| 100.0 * peak / total);
        self.pressure = self.peak_pct.map_or(Pressure::Low, Pressure::of);
    }

    pub fn percent(&self) -> Option<f64> {
        Some(100.0 * self.used_mb? / self.total_mb?)
    }
}

impl GpuLog {
    fn see(&mut self, reading: &Reading) {
        self.memory.see(reading.used_mb);
        self.gpu_util = reading.utilization;
        self.peak_gpu_util = higher(self.peak_gpu_util, reading.utilization);
        if let Some(now) = reading.utilization {
            self.utilizations += 1;
            let mean = self.avg_gpu_util.get_or_insert(now);
            *mean += (now - *mean) / f64::from(self.utilizations);
        }
        for process in &reading.processes {
            if self.processes.iter().all(|known| known.pid != process.pid) {
                let name = process::name(process.pid);
                self.processes.push(Tenant {
                    pid: process.pid,
                    name,
                    present: true,
                    used_mb: None,
                    peak_mb: None,
                });
            }
        }
        for tenant in &mut self.processes {
            let listed = || {
                reading
                    .processes
                    .iter()
                    .filter(|process| process.pid == tenant.pid)
            };
            tenant.present = listed().next().is_some();
            tenant.used_mb = listed().filter_map(|process| process.mb).reduce(f64::max);
            tenant.peak_mb = higher(tenant.peak_mb, tenant.used_mb);
        }
        self.processes.sort_by_key(|tenant| {
            (
                !tenant.present,
                std::cmp::Reverse(tenant.peak_mb.map(|mb| mb as u64)),
            )
        });
        self.processes.truncate(MOST_TENANTS);
    }
}

/// What the descendants of this process took at their peak.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Share {
    /// On the GPU where they took most.
    pub peak_vram_mb: Option<f64>,
    pub vram_source: Option<VramSource>,
    pub peak_ram_mb: Option<f64>,
}

pub struct Monitor<'a> {
    gpus: &'a Gpus,
    began: Instant,
    pub log: MachineLog,
    family: Option<(Tree, Vec<Watch>)>,
    family_ram_mb: f64,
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
            family: None,
            family_ram_mb: 0.0,
        };
        monitor.sample();
        monitor
    }

    /// From now on, also tells apart what the children of this process use.
    pub fn follow_children(&mut self) {
        let watches = self
            .gpus
            .visible()
            .iter()
            .map(|gpu| Watch::new(gpu.clone(), self.gpus.read(gpu)));
        self.family = Some((Tree::new(std::process::id()), watches.collect()));
    }

    pub fn sample(&mut self) {
        if let Some((tree, _)) = &mut self.family {
            tree.refresh();
            self.family_ram_mb = self.family_ram_mb.max(tree.usage(f64::INFINITY).ram_mb);
        }
        for (index, (gpu, log)) in self
            .gpus
            .visible()
            .iter()
            .zip(&mut self.log.gpus)
            .enumerate()
        {
            let reading = self.gpus.read(gpu);
            log.see(&reading);
            if let Some((tree, watches)) = &mut self.family {
                watches[index].see(&reading, &[], false, |pid| tree.has_held(pid));
            }
        }
        let used = self
            .log
            .host
            .total_mb
            .zip(host::free_ram_mb())
            .map(|(total, free)| (total - free).max(0.0).round());
        self.log.host.see(used);
        (self.log.seconds, self.log.samples) =
            (self.began.elapsed().as_secs_f64(), self.log.samples + 1);
    }

    /// Whether the last sample is this many seconds old.
    pub fn is_older_than(&self, seconds: f64) -> bool {
        self.began.elapsed().as_secs_f64() - self.log.seconds >= seconds
    }

    pub fn children(&self) -> Share {
        let watches = || self.family.iter().flat_map(|(_, watches)| watches);
        let shown = watches().any(Watch::holds_our_processes);
        let peaks = watches()
            .filter(|watch| !shown || watch.holds_our_processes())
            .filter_map(|watch| watch.gpu_use().peak);
        let (peak_vram_mb, vram_source) = peaks.max_by(|a, b| a.0.total_cmp(&b.0)).unzip();
        Share {
            peak_vram_mb,
            vram_source,
            peak_ram_mb: Some(self.family_ram_mb.round()).filter(|&mb| mb > 0.0),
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
        let gpu = self
            .log
            .gpus
            .iter()
            .find(|gpu| Some(gpu.uuid.as_str()) == gpu_uuid);
        Footprint {
            gpu: gpu.map(|gpu| levels(&gpu.memory)).unwrap_or_default(),
            host: levels(&self.log.host),
        }
    }
}

//! What a trial file holds. `docs/reference.md` explains each key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cell::{Axes, Cell};
use crate::measure::{Course, Task};
use crate::profile::Profile;
use crate::tools::Footprint;

/// The version of the run folder's format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    Success,
    Oom,
    NanLoss,
    Crash,
    Timeout,
    Skipped,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "SUCCESS",
            Self::Oom => "OOM",
            Self::NanLoss => "NAN_LOSS",
            Self::Crash => "CRASH",
            Self::Timeout => "TIMEOUT",
            Self::Skipped => "SKIPPED",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    GpuOom,
    HostOom,
    Nan,
    Hang,
    TooSlow,
    Shm,
    OpenFiles,
    BatchTooLarge,
    BadConfig,
    Killed,
    Crash,
    Pruned,
    Budget,
}

impl Cause {
    pub fn status(self) -> Status {
        match self {
            Self::GpuOom | Self::HostOom => Status::Oom,
            Self::Nan => Status::NanLoss,
            Self::Hang | Self::TooSlow => Status::Timeout,
            Self::Pruned | Self::Budget => Status::Skipped,
            Self::Shm
            | Self::OpenFiles
            | Self::BatchTooLarge
            | Self::BadConfig
            | Self::Killed
            | Self::Crash => Status::Crash,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::GpuOom => "gpu_oom",
            Self::HostOom => "host_oom",
            Self::Nan => "nan",
            Self::Hang => "hang",
            Self::TooSlow => "too_slow",
            Self::Shm => "shm",
            Self::OpenFiles => "open_files",
            Self::BatchTooLarge => "batch_too_large",
            Self::BadConfig => "bad_config",
            Self::Killed => "killed",
            Self::Crash => "crash",
            Self::Pruned => "pruned",
            Self::Budget => "budget",
        }
    }
}

/// Why a trial ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Search,
    /// An earlier trial of the cell was disturbed or set aside.
    Retry,
    Confirmation,
    /// A plain start, to see whether forked trials told the truth.
    Check,
    Soak,
    /// The user's present setting, measured to give the gain.
    Baseline,
    /// A few steps, to see how much memory a batch takes.
    Memory,
    /// Whole epochs.
    Epochs,
    /// A few steps under the profiler, whose rate means nothing.
    Profile,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "search",
            Self::Retry => "retry",
            Self::Confirmation => "confirmation",
            Self::Check => "check",
            Self::Soak => "soak",
            Self::Baseline => "baseline",
            Self::Memory => "memory",
            Self::Epochs => "epochs",
            Self::Profile => "profile",
        }
    }
}

/// Where a figure for GPU memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VramSource {
    /// The trial's own report.
    Trial,
    /// NVML's figure for the trial's processes.
    Process,
    /// The growth of the whole GPU's use, where NVML cannot tell processes apart.
    Device,
}

/// The keys that a trial file and a cell of a report share. What was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub batch_size: u32,
    pub num_workers: u32,
    #[serde(default)]
    pub axes: Axes,
    /// The cell that was asked for, where the job ran something else.
    pub asked: Option<Box<Cell>>,
    pub warmup_steps: Option<u64>,
    pub measure_steps: Option<u64>,
    pub status: Status,
    pub cause: Option<Cause>,
    pub error: Option<String>,
    /// Relative to the run folder in a trial file, and absolute in a report.
    pub log: Option<String>,
    pub ips: Option<f64>,
    pub ips_low: Option<f64>,
    pub ips_high: Option<f64>,
    pub avg_reader_cost: Option<f64>,
    pub avg_batch_cost: Option<f64>,
    pub reader_ratio: Option<f64>,
    pub peak_vram_mb: Option<f64>,
    pub total_vram_mb: Option<f64>,
    pub vram_pct: Option<f64>,
    pub vram_source: Option<VramSource>,
    pub peak_reserved_mb: Option<f64>,
    pub peak_allocated_mb: Option<f64>,
    pub alloc_retries: Option<u64>,
    pub peak_ram_mb: Option<f64>,
    pub vram_growth_mb_per_min: Option<f64>,
    pub ram_growth_mb_per_min: Option<f64>,
    pub avg_gpu_util: Option<f64>,
    pub avg_cpu_pct: Option<f64>,
    pub samples_per_joule: Option<f64>,
    pub read_bytes_per_sample: Option<f64>,
    pub storage_bytes_per_sample: Option<f64>,
    pub final_loss: Option<f64>,
    #[serde(default)]
    pub stopped_early: bool,
    #[serde(default)]
    pub evaluated: bool,
    #[serde(default)]
    pub batches_vary: bool,
    /// What else was at work on the GPU, or slowed it.
    pub disturbed: Option<String>,
}

impl Outcome {
    pub fn of(cell: &Cell) -> Self {
        Self {
            batch_size: cell.batch_size,
            num_workers: cell.num_workers,
            axes: cell.axes.clone(),
            ..Self::default()
        }
    }

    /// The cell that was asked for.
    pub fn cell(&self) -> Cell {
        self.asked.as_deref().cloned().unwrap_or_else(|| self.ran())
    }

    /// The cell that really ran.
    pub fn ran(&self) -> Cell {
        Cell {
            batch_size: self.batch_size,
            num_workers: self.num_workers,
            axes: self.axes.clone(),
        }
    }

    /// Notes the values that the job really used.
    pub fn really_ran(&mut self, batch_size: Option<u32>, num_workers: Option<u32>) {
        let asked = self.cell();
        self.batch_size = batch_size.unwrap_or(self.batch_size);
        self.num_workers = num_workers.unwrap_or(self.num_workers);
        self.asked = (asked != self.ran()).then(|| Box::new(asked));
    }

    pub fn succeeded(&self) -> bool {
        self.status == Status::Success
    }

    /// Marks a failure. A failed trial keeps its memory figures and has no rate.
    pub fn fail(&mut self, cause: Cause, error: String) {
        (self.status, self.cause, self.error) = (cause.status(), Some(cause), Some(error));
        (
            self.ips,
            self.ips_low,
            self.ips_high,
            self.samples_per_joule,
        ) = (None, None, None, None);
        (self.avg_reader_cost, self.avg_batch_cost, self.reader_ratio) = (None, None, None);
        self.stopped_early = false;
    }

    /// Takes a reading of GPU memory, if it is the largest so far.
    pub fn saw_vram(&mut self, mb: Option<f64>, source: VramSource) {
        if mb > self.peak_vram_mb && mb > Some(0.0) {
            (self.peak_vram_mb, self.vram_source) = (mb, Some(source));
        }
        if let Some((peak, total)) = self.peak_vram_mb.zip(self.total_vram_mb) {
            self.vram_pct = Some(100.0 * peak / total);
        }
    }

    /// The ends of the rate's interval, or the rate twice where it has none.
    pub fn ips_bounds(&self) -> Option<(f64, f64)> {
        self.ips
            .map(|ips| (self.ips_low.unwrap_or(ips), self.ips_high.unwrap_or(ips)))
    }

    /// Whether it has a rate, and its interval leaves this one out.
    pub fn contradicts(&self, rate: f64) -> bool {
        self.ips_bounds()
            .is_some_and(|(low, high)| !(low..=high).contains(&rate))
    }

    /// Makes the interval reach so many samples a second to each side of the rate, but not below zero.
    pub fn set_interval(&mut self, reach: Option<f64>) {
        let bounds = self
            .ips
            .zip(reach)
            .map(|(ips, reach)| ((ips - reach).max(0.0), ips + reach));
        (self.ips_low, self.ips_high) = bounds.unzip();
    }

    /// Half the interval, as a share of the rate. It is the upper half, since the lower one stops at zero.
    pub fn ips_margin(&self) -> Option<f64> {
        Some(self.ips_high? / self.ips? - 1.0)
    }

    /// The width of the interval, as a share of the rate.
    pub fn ips_width(&self) -> Option<f64> {
        Some((self.ips_high? - self.ips_low?) / self.ips?)
    }
}

/// What a trial said about its job. `docs/protocol.md` explains each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub batch_size: Option<u32>,
    pub num_workers: Option<u32>,
    pub own_batch_size: Option<u32>,
    pub own_num_workers: Option<u32>,
    pub prefetch: Option<u32>,
    pub dataset_size: Option<u64>,
    pub epoch_batches: Option<u64>,
    pub world_size: Option<u32>,
    pub device: Option<String>,
    pub parameters: Option<u64>,
    pub model_vram_mb: Option<f64>,
    pub versions: BTreeMap<String, Option<String>>,
}

/// A change to a file that the probe kept from happening.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Diversion {
    pub path: String,
    pub action: String,
}

/// One attempt at a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub format_version: u32,
    /// The file's name without its ending.
    pub id: String,
    /// The trial's place in the order of the run.
    pub sequence: u64,
    pub purpose: Purpose,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Whether it was forked from an interpreter that had already imported torch.
    pub forked: bool,
    pub started_at: String,
    pub wall_seconds: f64,
    /// Seconds until the first step was seen.
    pub startup_seconds: Option<f64>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub gpu_uuid: Option<String>,
    /// These four say where it ran, with several GPUs or under Slurm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub side_by_side: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<String>,
    pub facts: Facts,
    pub diverted: Vec<Diversion>,
    pub warnings: Vec<String>,
    pub task: Task,
    /// These three are of `validate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub course: Option<Course>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

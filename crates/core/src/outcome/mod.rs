//! What a trial found out about its cell. A trial file and a cell of a report share these keys, which
//! `docs/reference/json.md` explains. What was not measured is `None`.

use orchestrate_protocol::status::{Cause, Status};
use serde::{Deserialize, Serialize};

use crate::cell::{Axes, Cell};
use crate::failure::Failure;
use crate::memory::need_mb;
use crate::stats::higher;

mod result_keys;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub batch_size: u32,
    pub num_workers: u32,
    #[serde(default)]
    pub axes: Axes,
    /// The cell that was asked for, where the job ran something else.
    pub asked: Option<Box<Cell>>,
    pub warmup_steps: Option<u64>,
    pub measure_steps: Option<u64>,
    #[serde(flatten, with = "result_keys")]
    pub result: Result<Speed, Failure>,
    /// Relative to the run folder in a trial file, and absolute in a report.
    pub log: Option<String>,
    #[serde(flatten)]
    pub memory: Memory,
    #[serde(flatten)]
    pub usage: Usage,
    pub final_loss: Option<f64>,
    #[serde(default)]
    pub evaluated: bool,
    #[serde(default)]
    pub batches_vary: bool,
    /// A line in which a success says that it ran out of memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed_oom: Option<String>,
    /// What else was at work on the GPU, or slowed it.
    pub disturbed: Option<String>,
}

/// What only a success has. A record may claim success and give no rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Speed {
    pub ips: Option<f64>,
    pub ips_low: Option<f64>,
    pub ips_high: Option<f64>,
    /// The standard error from the steps alone, as a share of the rate. The interval adds the host's wander.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ips_error: Option<f64>,
    pub avg_reader_cost: Option<f64>,
    pub avg_batch_cost: Option<f64>,
    pub reader_ratio: Option<f64>,
    pub samples_per_joule: Option<f64>,
    /// Of text: real tokens, and the part of all tokens that is padding.
    pub tokens_per_second: Option<f64>,
    pub padding_share: Option<f64>,
    pub stopped_early: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<Caveat>,
}

/// What a rate's interval cannot say. The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// The job ended by itself before it had run steps enough.
    TooShort,
    /// It was still speeding up when the trial ended.
    Unsettled,
    /// It sped up for longer than a trial usually lasts.
    SlowWarmUp,
    /// Stalls kept coming back, and are part of the rate.
    StallsCounted,
    /// Stalls that followed usual steps did not come back.
    StallsLeftOut,
}

/// For a failure, these are the peaks before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub peak_vram_mb: Option<f64>,
    pub total_vram_mb: Option<f64>,
    /// The most that the job lets its own allocator reserve, if that is less than the GPU has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vram_cap_mb: Option<f64>,
    pub vram_pct: Option<f64>,
    pub vram_source: Option<VramSource>,
    pub peak_reserved_mb: Option<f64>,
    pub peak_allocated_mb: Option<f64>,
    /// The most that the allocator held idle between tensors, and so could not have given back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_fragmented_mb: Option<f64>,
    /// The gaps beside the tensors of a cell's worst batch. It follows from the checks, and is not stored.
    #[serde(skip)]
    pub worst_gaps_mb: Option<f64>,
    pub alloc_retries: Option<u64>,
    pub peak_ram_mb: Option<f64>,
    pub vram_growth_mb_per_min: Option<f64>,
    pub ram_growth_mb_per_min: Option<f64>,
}

/// How hard the machine worked during the measured steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub avg_gpu_util: Option<f64>,
    pub avg_cpu_pct: Option<f64>,
    pub read_bytes_per_sample: Option<f64>,
    pub storage_bytes_per_sample: Option<f64>,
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

impl Speed {
    /// A rate whose interval reaches so many samples a second to each side.
    pub fn of(ips: f64, reach: Option<f64>) -> Self {
        let mut speed = Self {
            ips: Some(ips),
            ..Self::default()
        };
        speed.set_interval(reach);
        speed
    }

    /// Makes the interval reach so many samples a second to each side of the rate, but not below zero.
    pub fn set_interval(&mut self, reach: Option<f64>) {
        let bounds = |(ips, reach): (f64, f64)| ((ips - reach).max(0.0), ips + reach);
        (self.ips_low, self.ips_high) = self.ips.zip(reach).map(bounds).unzip();
    }
}

impl Memory {
    /// What the process holds beside its allocator.
    pub fn context_mb(&self) -> f64 {
        let both = self.peak_vram_mb.zip(self.peak_reserved_mb);
        both.map_or(0.0, |(all, reserved)| all - reserved)
    }

    /// Takes a reading of GPU memory, if it is the largest so far.
    pub fn saw_vram(&mut self, mb: Option<f64>, source: VramSource) {
        if mb.unwrap_or(0.0) > self.peak_vram_mb.unwrap_or(0.0) {
            (self.peak_vram_mb, self.vram_source) = (mb, Some(source));
        }
        if let Some((peak, total)) = self.peak_vram_mb.zip(self.total_vram_mb) {
            self.vram_pct = Some(100.0 * peak / total);
        }
    }

    /// Raises each peak to the other's.
    pub fn include(&mut self, other: &Self) {
        self.saw_vram(
            other.peak_vram_mb,
            other.vram_source.unwrap_or(VramSource::Trial),
        );
        self.peak_allocated_mb = higher(self.peak_allocated_mb, other.peak_allocated_mb);
        self.peak_reserved_mb = higher(self.peak_reserved_mb, other.peak_reserved_mb);
        self.peak_fragmented_mb = higher(self.peak_fragmented_mb, other.peak_fragmented_mb);
        self.peak_ram_mb = higher(self.peak_ram_mb, other.peak_ram_mb);
        self.alloc_retries = higher(self.alloc_retries, other.alloc_retries);
    }
}

impl Default for Outcome {
    fn default() -> Self {
        Self::of(&Cell::default())
    }
}

impl Outcome {
    /// A success with no figures yet.
    pub fn of(cell: &Cell) -> Self {
        Self::new(cell, Ok(Speed::default()))
    }

    pub fn new(cell: &Cell, result: Result<Speed, Failure>) -> Self {
        Self {
            batch_size: cell.batch_size,
            num_workers: cell.num_workers,
            axes: cell.axes.clone(),
            asked: None,
            warmup_steps: None,
            measure_steps: None,
            result,
            log: None,
            memory: Memory::default(),
            usage: Usage::default(),
            final_loss: None,
            evaluated: false,
            batches_vary: false,
            printed_oom: None,
            disturbed: None,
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

    /// The part of the peak that the allocator would have given back before it ran out.
    pub fn spare_vram_mb(&self) -> f64 {
        let it = &self.memory;
        let reserved = it.peak_reserved_mb.filter(|_| self.batches_vary);
        let gaps = it.worst_gaps_mb.or(it.peak_fragmented_mb);
        reserved.map_or(0.0, |mb| mb - need_mb(mb, it.peak_allocated_mb, gaps))
    }

    pub fn needed_vram_mb(&self) -> Option<f64> {
        Some(self.memory.peak_vram_mb? - self.spare_vram_mb())
    }

    pub fn succeeded(&self) -> bool {
        self.result.is_ok()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.result.as_ref().err()
    }

    pub fn cause(&self) -> Option<Cause> {
        Some(self.failure()?.cause)
    }

    pub fn status(&self) -> Status {
        self.cause().map_or(Status::Success, Cause::status)
    }

    pub fn speed(&self) -> Option<&Speed> {
        self.result.as_ref().ok()
    }

    pub fn ips(&self) -> Option<f64> {
        self.speed()?.ips
    }

    pub fn tokens_per_second(&self) -> Option<f64> {
        self.speed()?.tokens_per_second
    }

    /// Real tokens a second for text, and otherwise samples.
    pub fn work_per_second(&self) -> Option<f64> {
        self.tokens_per_second().or(self.ips())
    }

    pub fn padding_share(&self) -> Option<f64> {
        self.speed()?.padding_share
    }

    /// The real tokens in an average sample of those that it happened to draw.
    pub fn sample_tokens(&self) -> Option<f64> {
        Some(self.tokens_per_second()? / self.ips()?)
    }

    pub fn reader_ratio(&self) -> Option<f64> {
        self.speed()?.reader_ratio
    }

    pub fn stopped_early(&self) -> bool {
        self.speed().is_some_and(|speed| speed.stopped_early)
    }

    pub fn caveat(&self) -> Option<Caveat> {
        self.speed()?.caveat
    }

    /// The ends of the rate's 95% interval.
    pub fn interval(&self) -> Option<(f64, f64)> {
        self.speed()?.ips_low.zip(self.speed()?.ips_high)
    }

    /// The same, or the rate twice where it has no interval.
    pub fn ips_bounds(&self) -> Option<(f64, f64)> {
        self.interval().or(self.ips().zip(self.ips()))
    }

    /// Whether it has a rate, and its interval leaves this one out.
    pub fn contradicts(&self, rate: f64) -> bool {
        self.ips_bounds()
            .is_some_and(|(low, high)| !(low..=high).contains(&rate))
    }

    /// Half the interval, as a share of the rate. It is the upper half, since the lower one stops at zero.
    pub fn ips_margin(&self) -> Option<f64> {
        Some(self.interval()?.1 / self.ips()? - 1.0)
    }

    /// The width of the interval, as a share of the rate.
    pub fn ips_width(&self) -> Option<f64> {
        let (low, high) = self.interval()?;
        Some((high - low) / self.ips()?)
    }
}

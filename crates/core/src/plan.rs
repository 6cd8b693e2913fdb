//! What a run sets out to measure, and the limits by which its cells are judged.

use orchestrate_protocol::profile::Profiling;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::cell::{Cell, Space};
use crate::outcome::{Memory, Outcome};
use crate::parse::Amount;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// Measure every cell.
    #[default]
    Grid,
    /// Measure only what it takes to find the best.
    Tune,
    /// Measure the memory of each batch.
    Vram,
    /// Train for whole epochs at the largest batch that fits.
    Validate,
}

impl Mode {
    /// Whether the run looks for the fastest cell.
    pub fn ranks_cells(self) -> bool {
        matches!(self, Self::Grid | Self::Tune)
    }

    /// Whether a cell that has not run is missing, and not just passed over.
    pub fn wants_every_cell(self) -> bool {
        self != Self::Tune
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub mode: Mode,
    pub space: Space,
    /// Whether a GPU OOM rules out that batch and larger ones.
    pub prune: bool,
    pub warmup_steps: Option<u64>,
    pub measure_steps: Option<u64>,
    /// How often each finalist is measured again.
    pub confirm: u32,
    pub soak_seconds: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_checks: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_seconds: Option<f64>,
    /// Whether `tune` goes on to try speed-ups.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub speedups: bool,
    pub max_vram: Amount,
    /// The user's own limit on host memory, if they set one.
    pub max_ram_mb: Option<f64>,
    /// Rates within this share of the fastest tie with it.
    pub tolerance: f64,
    pub baseline: Option<Cell>,
    pub price_per_hour: Option<f64>,
    /// On one rank. The accumulation makes it up.
    pub effective_batch: Option<u32>,
    /// Whether `tune` may change the effective batch of a script that accumulates.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub free_batch: bool,
    /// Whether `tune` chose the batches, and so may add to them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub any_batch: bool,
    /// The batches of the space that `tune` has added at the memory limit. They follow from its trials.
    #[serde(skip)]
    pub last_steps: Vec<u32>,
    /// How long `validate` trains, and what it profiles afterwards.
    pub epochs: u32,
    pub profiling: Option<Profiling>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            mode: Mode::Grid,
            space: Space::default(),
            prune: true,
            warmup_steps: None,
            measure_steps: None,
            confirm: 2,
            soak_seconds: None,
            no_checks: false,
            check_seconds: None,
            speedups: false,
            max_vram: Amount::Percent(90.0),
            max_ram_mb: None,
            tolerance: 0.02,
            baseline: None,
            price_per_hour: None,
            effective_batch: None,
            free_batch: false,
            any_batch: false,
            last_steps: Vec::new(),
            epochs: 1,
            profiling: None,
        }
    }
}

impl Plan {
    /// The most VRAM that a process like this one may take, its CUDA context included.
    pub fn vram_limit_mb(&self, memory: &Memory) -> Option<f64> {
        let of_cap = self.max_vram.of(memory.vram_cap_mb);
        let of_cap = of_cap.map(|mb| mb + memory.context_mb());
        let limits = [self.max_vram.of(memory.total_vram_mb), of_cap];
        limits.into_iter().flatten().reduce(f64::min)
    }

    /// Memory that is unknown passes. A job that caps its own allocator keeps the same margin below that cap.
    pub fn exceeds_vram(&self, outcome: &Outcome) -> bool {
        let (memory, spare) = (&outcome.memory, outcome.spare_vram_mb());
        let spare_pct = memory.total_vram_mb.map_or(0.0, |mb| 100.0 * spare / mb);
        let of_gpu = match self.max_vram {
            Amount::Percent(limit) => memory.vram_pct.is_some_and(|pct| pct - spare_pct > limit),
            Amount::Mb(limit) => outcome.needed_vram_mb().is_some_and(|mb| mb > limit),
        };
        let of_cap = memory
            .peak_reserved_mb
            .zip(self.max_vram.of(memory.vram_cap_mb));
        of_gpu || of_cap.is_some_and(|(mb, limit)| mb - spare > limit)
    }

    pub fn within_limits(&self, outcome: &Outcome) -> bool {
        let ram = outcome.memory.peak_ram_mb.zip(self.max_ram_mb);
        !self.exceeds_vram(outcome) && ram.is_none_or(|(mb, limit)| mb <= limit)
    }

    /// Batches per optimizer step.
    pub fn accumulation(&self, batch_size: u32) -> u32 {
        self.effective_batch
            .map_or(1, |all| (all / batch_size.max(1)).max(1))
    }
}

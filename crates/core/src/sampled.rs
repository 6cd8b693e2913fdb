//! What the supervisor saw a trial use of the machine, and the figures that follow from it.

use orchestrate_protocol::status::Cause;

use crate::failure::RamLimit;
use crate::measure::growth_per_minute;
use crate::outcome::{Outcome, VramSource};
use crate::stats::mean;
use crate::trial::Footprint;

/// A loader's memory takes a while to level off, so a shorter trial shows no growth.
const GROWTH_SECONDS: f64 = 20.0;

/// The totals of all the trial's processes, `at` so many seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub at: f64,
    /// How many steps had been seen by then.
    pub steps: u64,
    pub cpu_seconds: f64,
    pub read_bytes: f64,
    pub storage_bytes: f64,
    pub ram_mb: f64,
    pub vram_mb: Option<f64>,
    pub gpu_util: Option<f64>,
}

/// What was seen on one GPU that the trial used.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuUse {
    pub uuid: String,
    pub total_mb: Option<f64>,
    pub peak: Option<(f64, VramSource)>,
    /// Why the rate is not to be trusted.
    pub slowed_by: Option<String>,
    /// By heat or its power supply, for a good part of the trial.
    pub throttled: bool,
    /// Whether asking for too much memory raises no error.
    pub can_spill: bool,
    /// Why an OOM would prove nothing.
    pub crowded_by: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Sampled {
    pub samples: Vec<Sample>,
    /// While the training loader was the only one at work, and at other times.
    pub peak_ram_mb: f64,
    pub other_ram_mb: f64,
    pub ram_limit: Option<RamLimit>,
    pub gpus: Vec<GpuUse>,
    /// What the GPUs drew during the measured steps.
    pub watts: Option<f64>,
    pub footprint: Option<Footprint>,
    /// Whether the GPU's memory did not come back after the trial.
    pub vram_still_held: bool,
    /// Whether an earlier trial was throttled as this one was, which makes it the GPU's normal state.
    pub throttled_again: bool,
}

impl Sampled {
    /// The samples of the measured steps.
    fn measured(&self, out: &Outcome) -> &[Sample] {
        let is_warmup =
            |sample: &Sample| out.warmup_steps.is_none_or(|steps| sample.steps <= steps);
        &self.samples[self.samples.partition_point(is_warmup)..]
    }

    pub fn fill_from_host(&self, out: &mut Outcome) {
        out.memory.peak_ram_mb = (self.peak_ram_mb >= 0.5).then(|| self.peak_ram_mb.round());
        let measured @ [first, .., last] = self.measured(out) else {
            return;
        };
        let seconds = last.at - first.at;
        if seconds >= GROWTH_SECONDS {
            let ram: Vec<_> = measured.iter().map(|it| (it.at, it.ram_mb)).collect();
            out.memory.ram_growth_mb_per_min = growth_per_minute(&ram);
        }
        // The kernel counts CPU time in hundredths of a second.
        if seconds < 0.1 {
            return;
        }
        let rate = |of: fn(&Sample) -> f64| (of(last) - of(first)).max(0.0) / seconds;
        out.usage.avg_cpu_pct = Some(100.0 * rate(|it| it.cpu_seconds));
        if let Some(ips) = out.ips()
            && last.read_bytes > 0.0
        {
            out.usage.read_bytes_per_sample = Some((rate(|it| it.read_bytes) / ips).round());
            out.usage.storage_bytes_per_sample = Some((rate(|it| it.storage_bytes) / ips).round());
        }
    }

    /// While a new shape is planned or compiled, the GPU idles and host memory grows. Neither belongs to the
    /// measured steps.
    pub fn discount_planning(&self, out: &mut Outcome) {
        let step_seconds = out.speed().and_then(|it| it.avg_batch_cost);
        let ([first, .., last], Some(step_seconds)) = (self.measured(out), step_seconds) else {
            return;
        };
        let trained = (last.steps - first.steps + 1) as f64 * step_seconds;
        if let Some(percent) = &mut out.usage.avg_gpu_util {
            *percent = (*percent * (last.at - first.at) / trained)
                .min(100.0)
                .max(*percent);
        }
        if trained < GROWTH_SECONDS {
            out.memory.ram_growth_mb_per_min = None;
        }
    }

    /// Whether the trial reported more memory than its GPU has, which the driver then took from the host.
    pub fn has_spilled(&self, out: &Outcome) -> bool {
        let is_over = |total| out.memory.peak_vram_mb.is_some_and(|peak| peak > total);
        let mut gpus = self.gpus.iter();
        gpus.any(|gpu| gpu.can_spill && gpu.total_mb.is_some_and(is_over))
    }

    pub fn fill_from_gpus(&self, out: &mut Outcome) {
        for gpu in &self.gpus {
            out.memory.total_vram_mb = out.memory.total_vram_mb.or(gpu.total_mb);
            let (mb, source) = gpu.peak.unzip();
            out.memory
                .saw_vram(mb, source.unwrap_or(VramSource::Process));
            let disturbed = match out.cause() {
                None => gpu.slowed_by.clone().or_else(|| {
                    (gpu.throttled && !self.throttled_again)
                        .then(|| "the GPU was throttled by heat or its power supply".into())
                }),
                Some(Cause::GpuOom) => gpu.crowded_by.clone(),
                Some(_) => None,
            };
            out.disturbed = out.disturbed.take().or(disturbed);
        }
        let measured = self.measured(out).iter();
        let utilization = mean(measured.clone().filter_map(|it| it.gpu_util));
        out.usage.avg_gpu_util = utilization.or(out.usage.avg_gpu_util);
        let vram: Vec<_> = measured
            .filter_map(|it| Some((it.at, it.vram_mb?)))
            .collect();
        // Where shapes vary, the allocator's cache grows for a long time, and NVML counts it.
        if !out.batches_vary || out.memory.peak_allocated_mb.is_none() {
            let growth = &mut out.memory.vram_growth_mb_per_min;
            *growth = growth.or(growth_per_minute(&vram));
        }
        if let Ok(speed) = &mut out.result
            && out.memory.peak_vram_mb.is_some()
        {
            speed.samples_per_joule = speed.ips.zip(self.watts).map(|(ips, watts)| ips / watts);
        }
    }
}

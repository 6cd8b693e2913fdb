//! A benchmark's figures, as JSON and in words. The Python package has the same keys and the same lines.

use std::fmt;

use orchestrate_core::hardware::Hardware;
use orchestrate_core::stats::{largest, scatter};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Epoch {
    pub seconds: f64,
    pub batches: u64,
    pub samples: u64,
}

/// What could not be measured is `None`. `docs/reference/loop.md` explains each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub name: String,
    pub epochs: Vec<Epoch>,
    pub total_seconds: f64,
    pub batches: u64,
    pub samples: u64,
    pub epoch_seconds_mean: Option<f64>,
    pub epoch_seconds_min: Option<f64>,
    pub epoch_seconds_max: Option<f64>,
    pub epoch_seconds_std: Option<f64>,
    pub batch_seconds_mean: Option<f64>,
    pub ips: Option<f64>,
    pub ms_per_sample: Option<f64>,
    pub vram_mb: Option<f64>,
    pub peak_vram_mb: Option<f64>,
    /// Only an allocator knows these two, so NVML leaves them `None`.
    pub allocated_mb: Option<f64>,
    pub peak_allocated_mb: Option<f64>,
    pub hardware: Hardware,
}

impl Summary {
    pub(crate) fn of(name: &str, epochs: &[Epoch]) -> Self {
        let times: Vec<f64> = epochs.iter().map(|epoch| epoch.seconds).collect();
        let seconds = times.iter().fold(0.0, |sum, seconds| sum + seconds);
        let batches = epochs.iter().map(|epoch| epoch.batches).sum();
        let samples = epochs.iter().map(|epoch| epoch.samples).sum();
        let ratio = |above: f64, below: f64| (above > 0.0 && below > 0.0).then(|| above / below);
        Self {
            name: name.into(),
            epochs: epochs.to_vec(),
            total_seconds: seconds,
            batches,
            samples,
            epoch_seconds_mean: ratio(seconds, times.len() as f64),
            epoch_seconds_min: times.iter().copied().reduce(f64::min),
            epoch_seconds_max: largest(times.iter().copied()),
            epoch_seconds_std: (times.len() > 1)
                .then(|| (scatter(&times) / (times.len() - 1) as f64).sqrt()),
            batch_seconds_mean: ratio(seconds, batches as f64),
            ips: ratio(samples as f64, seconds),
            ms_per_sample: ratio(1000.0 * seconds, samples as f64),
            ..Self::default()
        }
    }
}

fn shown(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Benchmark: {}", self.name)?;
        let mut row = |name: &str, text: &str| write!(f, "\n  {name:<15}{text}");

        let (epochs, batches, samples) = (self.epochs.len(), self.batches, self.samples);
        let counts = format!("epochs {epochs}, batches {batches}, samples {samples}");
        row("counted", &counts)?;

        let seconds = |epoch: &Epoch| format!("{:.3}", epoch.seconds);
        let each: Vec<String> = self.epochs.iter().map(seconds).collect();
        let each = each.join(" ");
        row("each epoch, s", if epochs == 0 { "-" } else { &each })?;

        let mean = shown(self.epoch_seconds_mean, 3);
        let min = shown(self.epoch_seconds_min, 3);
        let max = shown(self.epoch_seconds_max, 3);
        let deviation = shown(self.epoch_seconds_std, 3);
        let spread = format!("mean {mean}, min {min}, max {max}, deviation {deviation}");
        row("epoch, s", &spread)?;

        let batch_ms = self.batch_seconds_mean.map(|seconds| 1000.0 * seconds);
        row("batch, ms", &shown(batch_ms, 3))?;
        row("samples/s", &shown(self.ips, 1))?;
        row("ms a sample", &shown(self.ms_per_sample, 4))?;

        let (now, peak) = (shown(self.vram_mb, 0), shown(self.peak_vram_mb, 0));
        row("VRAM, MiB", &format!("now {now}, peak {peak}"))?;

        let gpu = self.hardware.gpus.first().map_or("no GPU", |gpu| &gpu.name);
        let cpu = self.hardware.cpu.as_deref().unwrap_or("an unknown CPU");
        let cores = self.hardware.usable_cores;
        row("hardware", &format!("{gpu}, {cpu}, usable cores {cores}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_follow_from_the_epochs() {
        let it = Summary::of(
            "train",
            &[1.0, 2.0, 3.0].map(|seconds| Epoch {
                seconds,
                batches: 4,
                samples: 100,
            }),
        );
        let times = [
            it.epoch_seconds_mean,
            it.epoch_seconds_min,
            it.epoch_seconds_max,
            it.epoch_seconds_std,
        ];
        assert_eq!(times, [2.0, 1.0, 3.0, 1.0].map(Some));
        assert_eq!(
            [it.batch_seconds_mean, it.ips, it.ms_per_sample],
            [0.5, 50.0, 20.0].map(Some)
        );
    }

    #[test]
    fn no_epoch_gives_no_figure() {
        assert_eq!(Summary::of("", &[]), Summary::default());
    }
}

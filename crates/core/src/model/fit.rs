//! The parts of the model put together.

use std::collections::BTreeSet;

use super::epoch::Epoch;
use super::loader::Loader;
use super::memory::MemoryLine;
use super::reading::Reading;
use super::setting::{Setting, octaves};
use super::step::StepCurve;

/// The standard error of a predicted rate, as a share, before any prediction has been put to the test.
/// Each doubling away from a measured batch adds half as much again.
pub const DOUBT: f64 = 0.1;
/// How sharply the slower of the thread and the workers takes over. Where they are level, each waits for
/// the other now and then, and this costs 4%.
const QUEUE_SHARPNESS: f64 = 16.0;

#[derive(Clone, Debug)]
pub struct Model {
    pub step: StepCurve,
    pub loader: Loader,
    pub memory: MemoryLine,
    epoch: Option<Epoch>,
    /// The worker counts and the batches at which the time to load has been seen.
    starved_counts: Vec<u32>,
    loaded_batches: Vec<u32>,
    /// How far the readings lie from the model, as a share.
    misfit: f64,
}

/// The seconds for a batch, from the training thread's and from one worker's.
fn together(step: f64, load: f64, workers: u32) -> f64 {
    if workers == 0 {
        return step;
    }
    let behind = load / f64::from(workers) / step;
    step * (1.0 + behind.powf(QUEUE_SHARPNESS)).powf(QUEUE_SHARPNESS.recip())
}

impl Model {
    /// `epoch` is for readings that leave out the ends of epochs.
    pub fn fit(readings: &[Reading], epoch: Option<Epoch>) -> Option<Self> {
        let step = StepCurve::fit(readings)?;
        let memory = MemoryLine::fit(readings);
        let timed = |value: fn(Setting) -> u32| {
            let timed = readings.iter().filter(|it| it.load.is_some());
            Vec::from_iter(timed.map(|it| value(it.setting)).collect::<BTreeSet<_>>())
        };
        let mut model = Self {
            loader: Loader::fit(readings, &step, memory.is_measured()),
            step,
            memory,
            epoch,
            starved_counts: timed(|it| it.workers.max(1)),
            loaded_batches: timed(|it| it.batch),
            misfit: DOUBT,
        };
        let errors: Vec<f64> = readings
            .iter()
            .filter(|reading| !reading.replay)
            .map(|reading| (reading.seconds / model.seconds(reading.setting)).ln())
            .collect();
        let squares: f64 = errors.iter().map(|error| error * error).sum();
        model.misfit = ((DOUBT * DOUBT + squares) / (errors.len() as f64 + 1.0)).sqrt();
        Some(model)
    }

    fn step_seconds(&self, setting: Setting) -> f64 {
        let on_gpu = self.memory.is_measured();
        self.loader
            .step_seconds(&self.step, on_gpu, setting.batch, setting.workers)
    }

    /// For a batch in mid-epoch.
    pub fn seconds(&self, setting: Setting) -> f64 {
        let load = self.loader.load_seconds(setting.batch, setting.workers);
        together(self.step_seconds(setting), load, setting.workers)
    }

    /// The mid-epoch rate if the model is wrong in the setting's favour: halfway from its prediction to the
    /// best that the readings leave room for.
    pub fn rate_at_best(&self, setting: Setting) -> f64 {
        let Setting { batch, workers } = setting;
        let alone = self.step.seconds(batch);
        let hope = (alone * self.step.least_seconds(batch)).sqrt()
            / (1.0 + DOUBT / 2.0 * self.step.distance(batch));
        // No worker is faster than it was with fewer beside it.
        let fewer = self
            .starved_counts
            .iter()
            .copied()
            .filter(|&count| count <= workers)
            .max();
        let load = |workers| self.loader.load_seconds(batch, workers);
        let room = load(fewer.unwrap_or(1).min(workers)) / load(workers);
        // Next to a count that was measured, the capacity cannot be far from that one's.
        let distances = self
            .starved_counts
            .iter()
            .map(|&count| octaves(count, workers.max(1)));
        let load = load(workers) * room.powf(distances.fold(0.5, f64::min));
        // Until the workers have loaded two sizes, much of their time may go on each batch as such.
        let load = match self.loaded_batches[..] {
            [only] if batch > only => load / (1.0 + DOUBT / 2.0 * octaves(batch, only)),
            _ => load,
        };
        f64::from(batch) / together(self.step_seconds(setting) - alone + hope, load, workers)
    }

    /// Samples a second on one rank, over whole epochs.
    pub fn rate(&self, setting: Setting) -> f64 {
        let Some(epoch) = self.epoch else {
            return self.mid_epoch_rate(setting);
        };
        let at = |batch| Setting::new(batch, setting.workers);
        let batch = epoch.filled(setting.batch);
        epoch.rate(
            setting,
            |batch| self.seconds(at(batch)),
            self.step_seconds(at(batch)),
            self.loader.load_seconds(batch, setting.workers),
        )
    }

    fn mid_epoch_rate(&self, setting: Setting) -> f64 {
        let batch = self.filled(setting.batch);
        f64::from(batch) / self.seconds(Setting::new(batch, setting.workers))
    }

    /// The share of a mid-epoch rate that is left over whole epochs.
    pub fn epoch_share(&self, setting: Setting) -> f64 {
        self.rate(setting) / self.mid_epoch_rate(setting)
    }

    /// Whether the workers were the limit at just this one count, so that their crowding is unknown.
    pub fn has_starved_only_at(&self, workers: u32) -> bool {
        self.starved_counts == [workers]
    }

    /// The samples that a batch of this size really holds.
    pub fn filled(&self, batch: u32) -> u32 {
        self.epoch.map_or(batch, |epoch| epoch.filled(batch))
    }

    /// The standard error of a predicted rate, as a share of it.
    pub fn doubt(&self, batch: u32) -> f64 {
        self.misfit + DOUBT / 2.0 * self.step.distance(self.filled(batch))
    }

    /// Memory that is unknown passes.
    pub fn fits(&self, batch: u32, limit_mb: Option<f64>) -> bool {
        let mb = self.memory.mb(self.filled(batch));
        mb.zip(limit_mb).is_none_or(|(mb, limit)| mb <= limit)
    }

    pub fn rates(&self, settings: impl IntoIterator<Item = Setting>) -> Vec<(Setting, f64)> {
        let rated = settings.into_iter().map(|at| (at, self.rate(at)));
        rated.collect()
    }
}

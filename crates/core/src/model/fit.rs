//! The parts of the model put together.

use super::epoch::Epoch;
use super::loader::{Loader, Pace};
use super::memory::MemoryLine;
use super::reading::Reading;
use super::setting::Setting;
use super::step::StepCurve;

/// The standard error of a predicted rate, as a share, before any prediction has been put to the test.
/// Each doubling away from a measured batch adds half as much again.
pub const DOUBT: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Model {
    pub step: StepCurve,
    pub loader: Loader,
    pub memory: MemoryLine,
    epoch: Option<Epoch>,
    on_gpu: bool,
    /// How far the readings lie from the model, as a share.
    misfit: f64,
}

impl Model {
    /// With no memory line.
    pub fn of(step: StepCurve, loader: Loader, on_gpu: bool, epoch: Option<Epoch>) -> Self {
        Self {
            step,
            loader,
            memory: MemoryLine::default(),
            epoch,
            on_gpu,
            misfit: DOUBT,
        }
    }

    /// `epoch` is for readings that leave out the ends of epochs.
    pub fn fit(readings: &[Reading], epoch: Option<Epoch>) -> Option<Self> {
        let step = StepCurve::fit(readings)?;
        let memory = MemoryLine::fit(readings);
        let loader = Loader::fit(readings, &step, memory.is_measured());
        let mut model = Self::of(step, loader, memory.is_measured(), epoch);
        model.memory = memory;
        let errors: Vec<f64> = readings
            .iter()
            .filter(|reading| !reading.replay)
            .map(|reading| (reading.seconds / model.seconds(reading.setting)).ln())
            .collect();
        let squares: f64 = errors.iter().map(|error| error * error).sum();
        model.misfit = ((DOUBT * DOUBT + squares) / (errors.len() as f64 + 1.0)).sqrt();
        Some(model)
    }

    pub fn pace(&self, setting: Setting) -> Pace {
        self.loader.pace(&self.step, self.on_gpu, setting)
    }

    /// For a batch in mid-epoch.
    pub fn seconds(&self, setting: Setting) -> f64 {
        self.pace(setting).seconds
    }

    /// Samples a second on one rank, over whole epochs.
    pub fn rate(&self, setting: Setting) -> f64 {
        let Some(epoch) = self.epoch else {
            return self.mid_epoch_rate(setting);
        };
        let at = |batch| Setting::new(batch, setting.workers);
        let pace = self.pace(at(epoch.filled(setting.batch)));
        epoch.rate(setting, pace, |rest| self.seconds(at(rest)))
    }

    fn mid_epoch_rate(&self, setting: Setting) -> f64 {
        let batch = self.filled(setting.batch);
        f64::from(batch) / self.seconds(Setting::new(batch, setting.workers))
    }

    /// The share of a mid-epoch rate that is left over whole epochs.
    pub fn epoch_share(&self, setting: Setting) -> f64 {
        self.rate(setting) / self.mid_epoch_rate(setting)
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

//! A few cells leave the model's parameters open. These are the many jobs that could have given them.

use super::epoch::Epoch;
use super::fit::Model;
use super::loader::{Crowding, Loader, Pace};
use super::sample::posterior;
use super::setting::Setting;
use super::step::StepCurve;
use super::trials::Measured;
use crate::stats::largest;

/// How far a real job's rate lies from the best that the model can do, as a share.
const MISFIT: f64 = 0.01;
/// A trial measures whole epochs if one takes less than this many seconds.
const SHORT_EPOCH: f64 = 3.0;

/// What is known of a job, beside its cells.
pub struct Known<'a> {
    pub measured: &'a [Measured],
    /// In an epoch.
    pub samples: Option<u64>,
    pub most_workers: u32,
}

struct Job {
    model: Model,
    /// The host's wander, as a share of a cell's margin, which allows for the worst of hosts.
    wander: f64,
}

impl Job {
    /// The standard error of a cell's rate.
    fn error(&self, cell: &Measured) -> f64 {
        cell.error.hypot(self.wander * cell.margin)
    }
}

impl Known<'_> {
    /// For each plausible job, the logarithm of its rate at each setting.
    pub fn log_rates(&self, settings: &[Setting]) -> Vec<Vec<f64>> {
        let measured = batches(self.measured.iter().map(|cell| cell.setting));
        let points = posterior(|point| {
            let job = self.job(point, &measured);
            self.measured
                .iter()
                .map(|cell| self.log_likelihood(&job, cell))
                .sum()
        });
        let all = batches(settings.iter().copied());
        let rates = |point| {
            let job = self.job(point, &all);
            settings.iter().map(|&at| self.log_rate(&job, at)).collect()
        };
        points.iter().map(rates).collect()
    }

    /// The job at a point of standard normals. Each parameter has a usual value, and a spread in powers of e.
    /// So that no size of job is favoured, each cost is in proportion to the most that the cells leave for
    /// it: a step's to the shortest step, and a sample's to the fastest cell.
    fn job(&self, point: &[f64; 18], batches: &[u32]) -> Job {
        let mut coordinates = point.iter();
        let mut next = || coordinates.next().copied().unwrap_or(0.0);
        let mut draw = |usual: f64, spread: f64| usual * (spread * next()).exp();
        let first = &self.measured[0];
        let size = f64::from(first.setting.batch);
        let top_rate = largest(self.measured.iter().map(|it| it.rate)).unwrap_or(first.rate);
        let step_of = |cell: &Measured| f64::from(cell.setting.batch) / cell.rate;
        let seconds = self
            .measured
            .iter()
            .map(step_of)
            .fold(f64::INFINITY, f64::min);

        let launch = draw(0.3 * seconds, 1.5);
        let fixed = draw(0.1 * seconds, 1.5);
        let per_sample = draw(0.3 / top_rate, 2.0);
        // The batch at which the time for a sample has doubled, as caches overflow.
        let falls_off = draw(1e3 * size, 2.5);
        // Most jobs have no cliff: only a height above 1 counts. A narrow one slows a single batch size.
        let (cliff, height, width) = (draw(4.0 * size, 1.5), draw(0.85, 0.55), draw(6.0, 3.0));
        let step = StepCurve::through(batches, |batch| {
            let is_slowed = (cliff..cliff * width.max(2.0)).contains(&batch);
            let work = fixed + per_sample * batch * (1.0 + batch / falls_off);
            launch.max(work) * if is_slowed { height.max(1.0) } else { 1.0 }
        });

        let load = draw(1.0 / top_rate, 2.5);
        let loader = Loader {
            load,
            overhead: draw(0.1, 2.5),
            crowding: Crowding {
                cores: draw(1.5 * f64::from(self.most_workers.max(1)), 1.0),
                sharpness: draw(5.0, 0.8),
                thrashing: 1.0 + draw(0.25, 0.6),
            },
            drag: draw(0.02, 1.5),
            handover: draw(0.005 * load, 1.5),
            handover_seen_at: u32::MAX,
            serial: Some(draw(load, 0.2)),
            jostle: draw(0.01, 1.0),
        };
        let restart_seconds = draw(0.03, 1.0);
        let epoch = self.samples.map(|samples| Epoch {
            samples,
            drop_last: false,
            restart_seconds,
        });
        Job {
            model: Model::of(step, loader, first.vram_mb.is_some(), epoch),
            wander: draw(0.25, 0.6),
        }
    }

    /// The cell's rate over the job's, as a logarithm.
    fn miss(&self, job: &Job, cell: &Measured, pace: Pace) -> f64 {
        let rate = match self.samples {
            Some(samples) if (samples as f64) < SHORT_EPOCH * cell.rate => {
                job.model.rate(cell.setting)
            }
            _ => f64::from(cell.setting.batch) / pace.seconds,
        };
        (cell.rate / rate).ln()
    }

    fn log_likelihood(&self, job: &Job, cell: &Measured) -> f64 {
        let pace = job.model.pace(cell.setting);
        let of_rate = student(self.miss(job, cell, pace), MISFIT.hypot(job.error(cell)));
        let of_waits = cell.waiting_share.map_or(0.0, |share| {
            let stepping = (1.0 - share).max(MISFIT) / (pace.step / pace.seconds).max(MISFIT);
            // The longer the waits, the less they say about the step.
            student(stepping.ln(), MISFIT + 0.15 * share)
        });
        of_rate + of_waits
    }

    /// A measured cell keeps as much of its miss as noise does not explain.
    fn log_rate(&self, job: &Job, setting: Setting) -> f64 {
        let cell = self.measured.iter().find(|it| it.setting == setting);
        let kept = cell.map_or(0.0, |cell| {
            self.miss(job, cell, job.model.pace(setting))
                / (1.0 + (job.error(cell) / MISFIT).powi(2))
        });
        job.model.rate(setting).ln() + kept
    }
}

/// Rising, from a batch of one.
fn batches(settings: impl Iterator<Item = Setting>) -> Vec<u32> {
    let mut batches: Vec<u32> = settings.map(|it| it.batch).chain([1]).collect();
    batches.sort_unstable();
    batches.dedup();
    batches
}

/// The log density of Student's t with four degrees of freedom. Its long tails forgive a cell that no job explains.
fn student(miss: f64, error: f64) -> f64 {
    -2.5 * ((miss / error).powi(2) / 4.0).ln_1p() - error.ln()
}

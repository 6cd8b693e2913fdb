//! What the loader delivers, and what it costs the training thread.

use std::collections::BTreeSet;

use super::reading::Reading;
use super::setting::Setting;
use super::step::StepCurve;
use crate::stats::line;

/// Workers that are busy for less than this share of the time are not what a step waits for.
const AT_EASE: f64 = 0.8;
/// Two costs that differ by this many times differ by more than a host's speed wanders.
const BEYOND_WANDER: f64 = 1.4;

/// A scout's turns are too few to fit it.
const JOSTLE: f64 = 0.044;

/// How busy workers slow each other.
#[derive(Clone, Copy, Debug)]
pub struct Crowding {
    /// How many workers' worth of loading the machine can do at once.
    pub cores: f64,
    /// How abruptly that limit is met: sharply under a quota, and gradually on cores that share caches and threads.
    pub sharpness: f64,
    /// How fast a sample's time grows beyond it. Above 1, more workers deliver less in all.
    pub thrashing: f64,
}

impl Crowding {
    /// With the usual shape.
    pub fn of(cores: f64) -> Self {
        Self {
            cores,
            sharpness: 3.0,
            thrashing: 1.25,
        }
    }

    /// How many times longer a sample takes to load while so many workers are busy.
    fn slowdown(self, busy: f64) -> f64 {
        (1.0 + (busy / self.cores).powf(self.sharpness)).powf(self.thrashing / self.sharpness)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Loader {
    /// Seconds for a worker to load a sample, with the machine to itself.
    pub load: f64,
    /// What a batch costs a worker as such, in samples.
    pub overhead: f64,
    pub crowding: Crowding,
    /// The share by which each busy worker lengthens the training thread's own work.
    pub drag: f64,
    /// Seconds for the training thread to take over a sample that a worker has loaded.
    pub handover: f64,
    /// The largest batch at which that was seen. It may all be the cost of a batch as such, so a larger
    /// one is taken to cost no more until it has been tried.
    pub handover_seen_at: u32,
    /// Seconds that a sample adds to the step when there are no workers, if that has been seen.
    pub serial: Option<f64>,
    /// The share that is lost where the thread and the workers are level, as each waits for the other now and then.
    pub jostle: f64,
}

/// Seconds for a batch.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Training on it.
    pub step: f64,
    /// All that the training thread does for it, with the handover or its own loading.
    pub thread: f64,
    /// One worker's loading of it.
    pub load: f64,
    /// From one batch to the next: the slower of the thread and the workers.
    pub seconds: f64,
}

/// The candidate with the least error, and the first of equals.
fn best_fit(candidates: impl Iterator<Item = f64>, error: impl Fn(f64) -> f64) -> f64 {
    let errors = candidates.map(|candidate| (candidate, error(candidate)));
    let best = errors.reduce(|best, other| if other.1 < best.1 - 1e-9 { other } else { best });
    best.map_or(0.0, |(candidate, _)| candidate)
}

/// Seconds per sample over all the readings that have any. Large batches count most, as they should:
/// in a small one, what each batch costs as such outweighs its samples.
fn per_sample(readings: &[&Reading], seconds: impl Fn(&Reading) -> Option<f64>) -> Option<f64> {
    let (total, samples) = readings
        .iter()
        .filter_map(|reading| Some((seconds(reading)?, f64::from(reading.setting.batch))))
        .reduce(|sum, other| (sum.0 + other.0, sum.1 + other.1))?;
    Some(total / samples)
}

/// From the smallest and the largest batch that the same workers loaded, if their samples' costs clearly differ.
fn overhead(readings: &[&Reading]) -> f64 {
    let of_count = |workers: u32| {
        let same = readings.iter().filter(|it| it.setting.workers == workers);
        let loads = same.filter_map(|it| Some((f64::from(it.setting.batch), it.load?)));
        let small = loads.clone().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let large = loads.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let (fixed, each) = line(&[small, large])?;
        let is_clear =
            large.0 >= 2.0 * small.0 && small.1 / small.0 > BEYOND_WANDER * large.1 / large.0;
        // Where the samples cost nothing that shows, a far larger batch would still show it.
        is_clear.then(|| (fixed / each.max(f64::MIN_POSITIVE)).min(10.0 * large.0))
    };
    let counts: BTreeSet<u32> = readings.iter().map(|it| it.setting.workers).collect();
    counts.into_iter().rev().find_map(of_count).unwrap_or(0.0)
}

fn crowding(busy: f64, cores: f64) -> f64 {
    Crowding::of(cores).slowdown(busy)
}

/// How many workers it takes to keep up with the step alone, as far as there are so many.
fn busy_workers(curve: &StepCurve, setting: Setting, load: f64) -> f64 {
    (load / curve.seconds(setting.batch)).min(f64::from(setting.workers))
}

/// The step beside busy workers. On a GPU they slow only the launching of kernels, which a long step hides.
fn dragged(curve: &StepCurve, on_gpu: bool, batch: u32, slowdown: f64) -> f64 {
    let alone = curve.seconds(batch);
    let on_host = if on_gpu {
        curve.shortest().min(alone)
    } else {
        alone
    };
    alone.max(on_host * (1.0 + slowdown))
}

impl Loader {
    pub fn fit(readings: &[Reading], curve: &StepCurve, on_gpu: bool) -> Self {
        let real: Vec<&Reading> = readings.iter().filter(|reading| !reading.replay).collect();
        let (without, with): (Vec<&Reading>, Vec<&Reading>) = real
            .iter()
            .partition(|reading| reading.setting.workers == 0);

        let busy =
            |reading: &Reading| busy_workers(curve, reading.setting, reading.load.unwrap_or(0.0));
        // A scout's turns are too short to tell it from the host's wander. Its neighbours show it instead.
        let is_scouted = real.len() < readings.len();
        let overhead = if is_scouted { 0.0 } else { overhead(&with) };
        let size = |reading: &Reading| f64::from(reading.setting.batch) + overhead;
        let load_alone = |cores: f64| {
            per_sample(&real, |reading| {
                let batch = f64::from(reading.setting.batch);
                Some(reading.load? * batch / size(reading) / crowding(busy(reading), cores))
            })
        };
        // Workers that were not timed did keep up, so they were no slower than this.
        let slowest = |reading: &Reading, cores: f64| {
            let workers = f64::from(reading.setting.workers);
            workers * reading.seconds / size(reading) / crowding(workers, cores)
        };
        let untimed = || with.iter().filter(|reading| reading.load.is_none());
        // From so many cores that there is no crowding, down to one.
        let candidates = (0..=100)
            .rev()
            .map(|step| 2f64.powf(f64::from(step) / 10.0));
        let cores = best_fit(candidates, |cores| {
            let load = load_alone(cores).unwrap_or(0.0);
            let error = |reading: &&Reading| {
                let miss = match reading.load {
                    Some(seconds) => {
                        seconds / (load * size(reading) * crowding(busy(reading), cores))
                    }
                    None if reading.setting.workers > 0 => {
                        (load / slowest(reading, cores)).max(1.0)
                    }
                    None => 1.0,
                };
                Some(size(reading) * miss.ln().powi(2)).filter(|error| error.is_finite())
            };
            real.iter().filter_map(error).sum()
        });

        // From none, up to one worker doubling the step.
        let candidates = (0..=50).map(|step| (f64::from(step) / 50.0).powi(2));
        let drag = best_fit(candidates, |drag| {
            let error = |reading: &&Reading| {
                let slowdown = drag * busy(reading);
                let expected = dragged(curve, on_gpu, reading.setting.batch, slowdown);
                (reading.step() / expected).ln().powi(2)
            };
            with.iter().map(error).sum()
        });

        let is_at_ease = |it: &&Reading| {
            it.load.unwrap_or(0.0) < AT_EASE * f64::from(it.setting.workers) * it.seconds
        };
        let at_ease: Vec<&Reading> = with.iter().copied().filter(is_at_ease).collect();
        let handover = per_sample(&at_ease, |reading| Some(reading.wait));
        let serial = per_sample(&without, |reading| Some(reading.wait));
        let load = load_alone(cores).or(serial).unwrap_or(0.0);
        let bound = untimed()
            .map(|reading| slowest(reading, cores))
            .fold(f64::INFINITY, f64::min);
        Self {
            load: if load > bound { AT_EASE * bound } else { load },
            overhead,
            crowding: Crowding::of(cores),
            drag,
            handover: handover.unwrap_or(0.0),
            handover_seen_at: at_ease.iter().map(|it| it.setting.batch).max().unwrap_or(0),
            serial,
            jostle: JOSTLE,
        }
    }

    /// Seconds for each of so many busy workers to load a batch.
    pub fn load_seconds(&self, batch: u32, workers: u32) -> f64 {
        self.load * (f64::from(batch) + self.overhead) * self.crowding.slowdown(f64::from(workers))
    }

    /// The times of one batch in mid-epoch.
    pub fn pace(&self, curve: &StepCurve, on_gpu: bool, setting: Setting) -> Pace {
        let Setting { batch, workers } = setting;
        let (samples, load) = (f64::from(batch), self.load_seconds(batch, workers));
        if workers == 0 {
            let step = curve.seconds(batch);
            let thread = step + self.serial.map_or(load, |each| each * samples);
            return Pace {
                step,
                thread,
                load,
                seconds: thread,
            };
        }
        let step = dragged(
            curve,
            on_gpu,
            batch,
            self.drag * busy_workers(curve, setting, load),
        );
        let handover = self.handover * f64::from(batch.min(self.handover_seen_at));
        let (thread, supply) = (step + handover, load / f64::from(workers));
        let level = thread.min(supply) / thread.max(supply);
        let seconds = thread.max(supply) * (1.0 + self.jostle * level.powi(14));
        Pace {
            step,
            thread,
            load,
            seconds,
        }
    }
}

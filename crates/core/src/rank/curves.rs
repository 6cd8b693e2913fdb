//! What a scout measured of a job's parts, each by itself: the step, the loader and the memory.

use std::collections::BTreeMap;

use crate::model::{Reading, Setting};
use crate::scout::Brief;
use crate::stats::{largest, mean};

/// Each curve is by rising batch or worker count. Rates are samples a second, over all ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Curves {
    /// By batch, with no loader in the way.
    pub step: Vec<(u32, f64)>,
    /// By workers: what they deliver if they never rest, from their time for a batch.
    pub loader: Vec<(u32, f64)>,
    /// The same by the model, at the best batch.
    pub fitted_loader: Vec<(u32, f64)>,
    /// What the step could take in at that batch.
    pub demand: f64,
    /// By batch, in MiB.
    pub vram: Vec<(u32, f64)>,
    /// The most that those figures may be.
    pub limit_mb: Option<f64>,
}

/// One figure for each place that has any.
fn by_place(
    points: impl Iterator<Item = (u32, f64)>,
    pool: impl Fn(Vec<f64>) -> Option<f64>,
) -> Vec<(u32, f64)> {
    let mut all: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (place, value) in points.filter(|(_, value)| value.is_finite()) {
        all.entry(place).or_default().push(value);
    }
    let pooled = |(place, values)| Some((place, pool(values)?));
    all.into_iter().filter_map(pooled).collect()
}

impl Curves {
    pub(super) fn of(brief: &Brief, best_batch: u32) -> Option<Self> {
        let (model, readings) = (brief.model()?, brief.log.readings());
        let (ranks, batch) = (brief.log.ranks(), model.filled(best_batch));
        let capacity = |at: Setting, load: f64| {
            let samples = f64::from(at.workers) * f64::from(at.batch);
            (at.workers, ranks * samples / load)
        };
        let loaded = |it: &Reading| Some(capacity(it.setting, it.load?));
        let fitted = |&workers: &u32| {
            let at = Setting::new(batch, workers);
            capacity(at, model.pace(at).load)
        };
        let useful = brief.log.job.useful_workers.unwrap_or(u32::MAX);
        let counts = |(workers, _): &(u32, f64)| (1..=useful).contains(workers);
        let replays = readings.iter().filter(|it| it.replay);
        let vram = |it: &Reading| Some((it.setting.batch, it.vram_mb?));
        Some(Self {
            step: by_place(
                replays.map(|it| (it.setting.batch, ranks * it.rate())),
                mean,
            ),
            loader: by_place(readings.iter().filter_map(loaded).filter(counts), mean),
            fitted_loader: by_place(brief.workers.iter().map(fitted).filter(counts), mean),
            demand: ranks * f64::from(batch) / model.step.seconds(batch),
            vram: by_place(readings.iter().filter_map(vram), largest),
            limit_mb: brief.limit_mb(),
        })
    }
}

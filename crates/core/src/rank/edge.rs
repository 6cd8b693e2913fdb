//! Whether wider ranges are worth trying: the best cell lies on their edge, and the model expects a gain.

use crate::cell::Cell;
use crate::fitted::Fitted;
use crate::model::{STARVED, Setting};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::scouting::setting_of;

/// With the cores this busy, more workers have nowhere to run.
const FULL_CORES_PCT: f64 = 85.0;

pub struct Edge<'a> {
    pub best: &'a Outcome,
    /// Earlier ranges may have left cells beyond the plan's.
    pub tried: Vec<Cell>,
    pub plan: &'a Plan,
    pub fitted: &'a Fitted,
}

impl Edge<'_> {
    fn ends(&self, planned: &[u32], value: fn(&Cell) -> u32) -> Option<(u32, u32)> {
        let values = || self.tried.iter().map(value).chain(planned.iter().copied());
        values()
            .min()
            .zip(values().max())
            .filter(|(low, high)| low < high)
    }

    fn beats(&self, one: Setting, other: Setting) -> bool {
        let model = &self.fitted.model;
        model.rate(one) > model.rate(other) * (1.0 + self.plan.tolerance)
    }

    pub fn batches(&self, dataset_size: Option<u64>) -> Option<(u32, u32)> {
        let best = setting_of(&self.best.cell());
        let (low, high) = self.ends(&self.plan.space.batch, |cell| cell.batch_size)?;
        let doubled = Setting::new(best.batch.saturating_mul(2), best.workers);
        if best.batch == low && low > 1 {
            // The curve still rises towards smaller batches.
            return self
                .beats(best, doubled)
                .then_some(((low / 4).max(1), high));
        }
        let mut ceilings = dataset_size.into_iter().chain(
            self.plan
                .effective_batch
                .filter(|_| !self.plan.free_batch)
                .map(u64::from),
        );
        let has_room = ceilings.all(|all| u64::from(high) < all)
            && self
                .fitted
                .model
                .fits(high.saturating_add(high / 2), self.fitted.limit_mb);
        (best.batch == high && has_room && self.beats(doubled, best))
            .then_some((low, high.saturating_mul(4)))
    }

    pub fn workers(&self, cores: u32) -> Option<(u32, u32)> {
        let best = setting_of(&self.best.cell());
        let (fewest, most) = self.ends(&self.plan.space.workers, |cell| cell.num_workers)?;
        let has_room =
            self.best.usage.avg_cpu_pct.unwrap_or(0.0) <= FULL_CORES_PCT * f64::from(cores);
        let doubled = Setting::new(best.batch, 2 * most);
        // With no waits reported, a rate that still rose with the last workers is all there is to go by.
        let still_rose = self.beats(best, Setting::new(best.batch, most / 2));
        let lacks_workers = self
            .best
            .reader_ratio()
            .map_or(still_rose, |waits| waits > STARVED);
        (best.workers == most && has_room && (self.beats(doubled, best) || lacks_workers))
            .then_some((fewest, 2 * most))
    }
}

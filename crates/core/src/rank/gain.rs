//! What the recommendation gains over the user's present setting.

use serde::Serialize;

use crate::cell::Cell;
use crate::plan::Plan;
use crate::results::{CellResult, Results};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gain {
    pub baseline: Option<Cell>,
    pub baseline_ips: Option<f64>,
    /// The best rate over the baseline's.
    pub speedup: Option<f64>,
    pub epoch_seconds: Option<f64>,
    pub baseline_epoch_seconds: Option<f64>,
    pub epoch_cost: Option<f64>,
    pub baseline_epoch_cost: Option<f64>,
    pub cost_per_million_samples: Option<f64>,
}

/// `--baseline`, or else the values that the script asked for. Further axes take their first value.
pub fn baseline_cell(results: &Results, plan: &Plan) -> Option<Cell> {
    let own = || {
        if plan.space.size() == 1 {
            return None;
        }
        let facts = results.facts()?;
        Some(Cell::new(facts.own_batch_size?, facts.own_num_workers?))
    };
    let cell = plan.baseline.clone().or_else(own)?;
    Some(Cell {
        axes: plan.space.planes().into_iter().next()?,
        ..cell
    })
}

impl Gain {
    pub(super) fn of(best: &CellResult, results: &Results, plan: &Plan) -> Option<Self> {
        let ips = best.outcome.ips()?;
        let baseline = baseline_cell(results, plan);
        let baseline_ips = baseline
            .as_ref()
            .and_then(|cell| results.get(cell)?.outcome.ips());
        let epoch = |ips: Option<f64>| Some(results.facts()?.dataset_size? as f64 / ips?);
        let cost = |seconds: Option<f64>| Some(seconds? / 3600.0 * plan.price_per_hour?);
        let gain = Self {
            baseline,
            baseline_ips,
            speedup: baseline_ips.map(|slow| ips / slow),
            epoch_seconds: epoch(Some(ips)),
            baseline_epoch_seconds: epoch(baseline_ips),
            epoch_cost: cost(epoch(Some(ips))),
            baseline_epoch_cost: cost(epoch(baseline_ips)),
            cost_per_million_samples: cost(Some(1e6 / ips)),
        };
        (gain.baseline.is_some() || gain.epoch_seconds.is_some() || plan.price_per_hour.is_some())
            .then_some(gain)
    }
}

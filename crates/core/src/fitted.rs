//! The model of a run's job: from its scout where that can be believed, and otherwise from its cells.

use crate::cell::Cell;
use crate::model::{Epoch, Measured, Model, readings};
use crate::plan::Plan;
use crate::results::{CellResult, Results};
use crate::scouting::{Scouting, setting_of};

pub struct Fitted {
    pub model: Model,
    /// The model's rates are of one rank.
    pub ranks: f64,
    /// The most that the model's memory figure may be.
    pub limit_mb: Option<f64>,
    /// The plan's batches, as far as the dataset's size lets them differ.
    pub batches: Vec<u32>,
}

/// The figures of a cell that has a rate.
pub fn measured(result: &CellResult) -> Option<Measured> {
    let outcome = &result.outcome;
    Some(Measured {
        setting: setting_of(&result.cell),
        rate: result.rate()?,
        margin: outcome.ips_margin().unwrap_or(0.0),
        error: outcome.speed()?.ips_error.unwrap_or(0.0),
        waiting_share: outcome.reader_ratio(),
        vram_mb: outcome.needed_vram_mb(),
    })
}

impl Fitted {
    /// Around `best`. Of a grid, its row and its column say enough.
    pub fn of(results: &Results, plan: &Plan, scouting: &Scouting, best: &Cell) -> Option<Self> {
        let Some(brief) = scouting.trusted() else {
            let is_near = |cell: &Cell| {
                cell.batch_size == best.batch_size || cell.num_workers == best.num_workers
            };
            let counts = |cell: &Cell| {
                cell.axes == best.axes && (is_near(cell) || !plan.mode.wants_every_cell())
            };
            return Self::of_cells(results, plan, counts);
        };
        Some(Self {
            model: brief.model()?,
            ranks: brief.log.ranks(),
            limit_mb: brief.limit_mb(),
            batches: brief.open_batches(),
        })
    }

    /// For cells of one batch × workers plane. All ranks together count as one.
    pub fn of_cells(
        results: &Results,
        plan: &Plan,
        counts: impl Fn(&Cell) -> bool,
    ) -> Option<Self> {
        let plane = || results.cells().filter(|result| counts(&result.cell));
        let cells: Vec<Measured> = plane().filter_map(measured).collect();
        let limit_mb = plane()
            .filter(|result| result.outcome.succeeded())
            .find_map(|result| plan.vram_limit_mb(&result.outcome.memory));
        let epoch = results.facts().and_then(|facts| {
            Some(Epoch {
                samples: facts.dataset_size? / u64::from(facts.data_ranks()),
                ..Epoch::default()
            })
        });
        let all = &plan.space.batch;
        Some(Self {
            model: Model::fit(&readings(&cells), None)?,
            ranks: 1.0,
            limit_mb,
            batches: epoch.map_or_else(|| all.clone(), |epoch| epoch.useful_batches(all)),
        })
    }
}

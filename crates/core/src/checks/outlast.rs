//! What stands in for the checks where a program reports its own steps: if one cell's memory rose at a late
//! step, the winner must run beyond that step, or have room for such a rise.

use crate::plan::Plan;
use crate::results::{CellResult, Results};
use crate::rise::Rise;

/// The most steps that a trial of this cell took.
pub(super) fn steps_taken(result: &CellResult) -> u64 {
    let outcomes = result.trials.iter().map(|trial| &trial.outcome);
    let each = outcomes.filter_map(|it| Some(it.warmup_steps? + it.measure_steps?));
    each.max().unwrap_or(0)
}

/// The rises of the cells that are like this one, as they would be at its batch.
pub(super) fn rises(results: &Results, of: &CellResult) -> Vec<Rise> {
    let alike = results.cells().filter(|it| it.cell.axes == of.cell.axes);
    let scaled = alike.flat_map(|it| &it.trials).filter_map(|trial| {
        let times = f64::from(of.cell.batch_size) / f64::from(trial.outcome.batch_size.max(1));
        let rise = trial.rise?;
        let mb = rise.mb * times;
        Some(Rise { mb, ..rise })
    });
    scaled.collect()
}

/// The step that this cell has yet to reach, if a rise there could take it over the limit.
pub fn steps_to_outlast(results: &Results, plan: &Plan, of: &CellResult) -> Option<u64> {
    let memory = &of.outcome.memory;
    let limit = plan
        .max_vram
        .of(memory.vram_cap_mb.or(memory.total_vram_mb))?;
    let (room, taken) = (limit - memory.peak_vram_mb?, steps_taken(of));
    let unmet = rises(results, of).into_iter();
    let unmet = unmet.filter(|rise| rise.step > taken && rise.mb > room);
    unmet.map(|rise| rise.step).max()
}

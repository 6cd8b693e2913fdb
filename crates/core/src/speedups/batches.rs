//! The batches at which speed-ups are tried, and then tuned.

use orchestrate_protocol::status::Cause;

use crate::cell::Cell;
use crate::model::Setting;
use crate::plan::Plan;
use crate::results::Results;
use crate::scout::Brief;
use crate::scouting::{Scouting, setting_of};

/// Steps up to this long make a turn no longer.
const SHORT_STEP_SECONDS: f64 = 0.1;

/// Speed-ups shorten the GPU's work, but not the launching of its kernels, which would soon hide their gain. So
/// a short step is tried at a larger batch than the best, with half of the memory left for the speed-ups.
pub fn tryout_batch(scouted: &Brief, best: Setting) -> Option<u32> {
    let (model, limit_mb) = (scouted.model()?, scouted.limit_mb()?);
    let open = scouted.open_batches();
    let suits = |&batch: &u32| {
        batch > best.batch
            && open.contains(&batch)
            && !scouted.log.rules_out(Setting::new(batch, best.workers))
            && model.step.seconds(batch) <= SHORT_STEP_SECONDS
            && model.fits(batch, Some(limit_mb / 2.0))
    };
    scouted.replayed().into_iter().filter(suits).max()
}

pub(super) fn tryout_cell(results: &Results, plan: &Plan, best: &Cell) -> Cell {
    let scouting = Scouting::of(results, plan);
    let larger = scouting
        .trusted()
        .and_then(|brief| tryout_batch(brief, setting_of(best)));
    best.with_batch(larger.unwrap_or(best.batch_size))
}

/// The least batch at which a scout crashed where smaller ones ran. Saving memory does not mend that.
pub(super) fn crashing_batch(results: &Results) -> Option<u32> {
    let crashed = results
        .scouts()
        .iter()
        .filter(|it| it.outcome.cause() == Some(Cause::Crash));
    let walls = crashed
        .filter_map(|it| it.scout.as_ref())
        .flat_map(|log| &log.walls);
    walls.map(|wall| wall.batch).min()
}

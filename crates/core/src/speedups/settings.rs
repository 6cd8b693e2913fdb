//! The settings at which speed-ups are tried, and then tuned.

use orchestrate_protocol::status::Cause;

use crate::cell::Cell;
use crate::model::Setting;
use crate::plan::Plan;
use crate::results::Results;
use crate::scout::Brief;
use crate::scouting::{Scouting, cell_in, setting_of};

/// Steps up to this long make a turn no longer.
const SHORT_STEP_SECONDS: f64 = 0.1;
/// So many times the workers keep up with about the most that speed-ups give.
const MORE_WORKERS: u32 = 4;

/// Speed-ups shorten the GPU's work, and then the launching of kernels or the loader would hide their gain. So a
/// short step is tried at a larger batch than the best, with half of the memory left free, and with more workers.
pub fn tryout_setting(scouted: &Brief, best: Setting) -> Option<Setting> {
    let (model, limit_mb) = (scouted.model()?, scouted.limit_mb()?);
    let replayed = scouted.replayed();
    let mut batches = scouted.open_batches();
    batches.retain(|&batch| {
        let is_light = model.step.seconds(batch) <= SHORT_STEP_SECONDS
            && model.fits(batch, Some(limit_mb / 2.0));
        batch == best.batch || batch > best.batch && replayed.contains(&batch) && is_light
    });
    let mut settings = scouted.settings(&model, &batches);
    settings.retain(|it| (best.workers..=MORE_WORKERS * best.workers).contains(&it.workers));
    settings.into_iter().max_by_key(|it| (it.batch, it.workers))
}

pub(super) fn tryout_cell(results: &Results, plan: &Plan, best: &Cell) -> Cell {
    let (scouting, own) = (Scouting::of(results, plan), setting_of(best));
    let larger = scouting.trusted().and_then(|it| tryout_setting(it, own));
    cell_in(&best.axes, larger.unwrap_or(own))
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

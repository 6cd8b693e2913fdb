//! The settings at which speed-ups are tried, and then tuned.

use orchestrate_protocol::status::Cause;

use crate::cell::Cell;
use crate::failure::handling;
use crate::model::Setting;
use crate::plan::Plan;
use crate::results::Results;
use crate::scout::Brief;
use crate::scouting::{Scouting, cell_in, setting_of};
use crate::trial::Trial;
use crate::tryout::{Found, Log};

/// A shorter step, once sped up, can be over before its kernels are launched. One this long makes a turn no longer.
const SHORT_STEP_SECONDS: f64 = 0.1;
/// So many times the workers keep up with about the most that speed-ups give.
const MORE_WORKERS: u32 = 4;

/// Speed-ups shorten the GPU's work, and then the launching of kernels or the loader would hide their gain. So they
/// are tried with more workers than the best, and at the first batch whose step is not short. That batch is no
/// larger than one that has run, and leaves half of the memory free.
pub fn tryout_setting(scouted: &Brief, best: Setting) -> Option<Setting> {
    let (model, limit_mb) = (scouted.model()?, scouted.limit_mb()?);
    let largest_run = scouted.replayed().into_iter().max()?;
    let mut batch = best.batch;
    for larger in scouted.open_batches() {
        let is_safe = larger <= largest_run && model.fits(larger, Some(limit_mb / 2.0));
        if larger > batch && is_safe && model.step.seconds(batch) < SHORT_STEP_SECONDS {
            batch = larger;
        }
    }
    let mut settings = scouted.settings(&model, &[batch]);
    settings.retain(|it| (best.workers..=MORE_WORKERS * best.workers).contains(&it.workers));
    settings.into_iter().max_by_key(|it| it.workers)
}

/// Whether a tryout ran out of room at a larger setting than the best. Later ones then keep to the best.
pub(super) fn was_too_large(tryout: &Trial, best: &Cell) -> bool {
    let lacked_room = tryout
        .outcome
        .cause()
        .is_some_and(|it| it == Cause::GpuOom || handling(it).host_ran_out);
    lacked_room && setting_of(&tryout.outcome.cell()) > setting_of(best)
}

/// All that the tryouts have found. A speed-up that lacked room at a larger setting gets another try at the best.
pub fn tryout_log(tryouts: &[Trial], best: &Cell) -> Log {
    let mut log = Log::default();
    for trial in tryouts {
        let Some(later) = &trial.tryout else { continue };
        log.append(later);
        if was_too_large(trial, best) && !later.entries.is_empty() {
            log.entries.pop_if(|it| it.found == Found::Failed);
        }
    }
    log
}

pub(super) fn tryout_cell(results: &Results, plan: &Plan, best: &Cell) -> Cell {
    if results.tryouts().iter().any(|it| was_too_large(it, best)) {
        return best.clone();
    }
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

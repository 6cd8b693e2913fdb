//! The second answer: where the winner changes the effective batch, the fastest setting that does not.

use super::brief::Brief;
use super::log::{Aim, Order};
use super::pairs::belief;
use crate::model::{DOUBT, Model, Setting, leanest_tie};

/// The safe settings that keep the effective batch, at the sizes that have run.
fn keepers(brief: &Brief, model: &Model) -> Vec<Setting> {
    let mut batches = brief.replayed();
    batches.retain(|&batch| brief.keeps_effective_batch(batch));
    let mut settings = brief.settings(model, &batches);
    settings.extend(
        brief
            .baseline()
            .filter(|&own| brief.keeps_effective_batch(own.batch) && brief.is_safe(model, own)),
    );
    settings
}

/// Among those that took turns.
pub fn best(brief: &Brief, model: &Model, winner: Setting) -> Option<Setting> {
    let mut tried = keepers(brief, model);
    tried.retain(|&at| brief.log.turns_of(at).next().is_some());
    let rated = |&at: &Setting| (at, belief(&brief.log, model, at, winner).log.exp());
    leanest_tie(&Vec::from_iter(tried.iter().map(rated)), brief.tolerance)
}

/// One turn for the model's choice, if that promises more than any that took turns.
pub fn next(brief: &Brief, model: &Model, winner: Setting) -> Option<Order> {
    let had_turn = brief
        .log
        .real_turns()
        .any(|it| it.order.aim == Aim::SameBatch);
    if had_turn || brief.keeps_effective_batch(winner.batch) || brief.is_over_budget() {
        return None;
    }
    let setting = leanest_tie(&model.rates(keepers(brief, model)), brief.tolerance)?;
    let so_far = best(brief, model, winner).map_or(0.0, |at| model.rate(at));
    let is_new = brief.log.turns_of(setting).next().is_none();
    let aim = Aim::SameBatch;
    (is_new && model.rate(setting) > so_far * (1.0 + DOUBT / 2.0)).then_some(Order { setting, aim })
}

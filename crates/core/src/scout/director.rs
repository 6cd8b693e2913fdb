//! Says what the scout tries next, from its turns so far and nothing else. So a scout that died, or was
//! interrupted, goes on in its next start where it left off.

use super::brief::Brief;
use super::log::{Aim, Order};
use super::race::{Race, favourite};
use super::{checkpointing, same_batch, survey};
use crate::model::{Setting, leanest_tie};

/// `None` when the scout has its answer, or has no setting left to try.
pub fn next(brief: &Brief) -> Option<Order> {
    let Some(model) = brief.model() else {
        return survey::first(brief);
    };
    let race = || match Race::new(brief, &model) {
        Some(race) => race
            .next()
            .or_else(|| same_batch::next(brief, &model, race.winner)),
        None => Some(Order {
            setting: favourite(brief, &model)?,
            aim: Aim::Contender,
        }),
    };
    survey::next(brief, &model).or_else(|| Some(survey::rehearsal(brief, &model, race()?)))
}

/// What a scout that is still running tries once it has its winner. It is not started again for this.
pub fn last(brief: &Brief) -> Option<Order> {
    checkpointing::next(brief, &brief.model()?, winner(brief)?)
}

/// The setting that the model alone would recommend.
pub fn predicted_winner(brief: &Brief) -> Option<Setting> {
    favourite(brief, &brief.model()?)
}

/// The model's choice among all batches, replayed or not, for when a check has ruled out the race's winner.
pub fn best_left(brief: &Brief) -> Option<Setting> {
    let model = brief.model()?;
    let settings = brief.settings(&model, &brief.open_batches());
    leanest_tie(&model.rates(settings), brief.tolerance / 2.0)
}

/// The setting to recommend as things stand.
pub fn winner(brief: &Brief) -> Option<Setting> {
    Some(Race::new(brief, &brief.model()?)?.answer())
}

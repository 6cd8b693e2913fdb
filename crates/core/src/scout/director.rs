//! Says what the scout tries next, from its turns so far and nothing else. So a scout that died, or was
//! interrupted, goes on in its next start where it left off.

use super::brief::Brief;
use super::log::{Aim, Order};
use super::race::{Race, favourite};
use super::survey;
use crate::model::Setting;

/// `None` when the scout has its answer, or has no setting left to try.
pub fn next(brief: &Brief) -> Option<Order> {
    let Some(model) = brief.model() else {
        return survey::first(brief);
    };
    let race = || match Race::new(brief, &model) {
        Some(race) => race.next(),
        None => Some(Order {
            setting: favourite(brief, &model)?,
            aim: Aim::Contender,
        }),
    };
    survey::next(brief, &model).or_else(|| Some(survey::rehearsal(brief, &model, race()?)))
}

/// The setting that the model alone would recommend.
pub fn predicted_winner(brief: &Brief) -> Option<Setting> {
    favourite(brief, &brief.model()?)
}

/// The setting to recommend as things stand.
pub fn winner(brief: &Brief) -> Option<Setting> {
    Some(Race::new(brief, &brief.model()?)?.winner)
}

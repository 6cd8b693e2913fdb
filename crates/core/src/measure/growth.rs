//! Tells memory that keeps rising from memory that has settled, or has only stepped up.

use crate::stats::median;

/// The readings are cut into so many parts. The first two may be warm-up.
const PARTS: usize = 6;

/// MiB a minute, if (seconds, MiB) readings rise in each of their last four parts. A larger batch now and
/// then sets a new peak too, but ever more seldom.
pub fn growth_per_minute(readings: &[(f64, f64)]) -> Option<f64> {
    if readings.len() < PARTS {
        return None;
    }
    // Peaks so far, since a reading that falls back does not undo the risk.
    let upto = |parts: usize| {
        let part = &readings[..readings.len() * parts / PARTS];
        (
            part[part.len() - 1].0,
            part.iter().map(|reading| reading.1).fold(0.0, f64::max),
        )
    };
    let notable = (0.001 * upto(PARTS).1).max(2.0);
    let rate = |part: usize| {
        let (from, to) = (upto(part - 1), upto(part));
        (to.1 - from.1 > notable && to.0 > from.0).then(|| 60.0 * (to.1 - from.1) / (to.0 - from.0))
    };
    median((3..=PARTS).map(rate).collect::<Option<Vec<f64>>>()?)
}

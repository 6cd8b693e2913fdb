//! Tells a machine that has changed its speed from first runs that were lucky.
//!
//! It only warns. When the change came is unknown, so marking earlier rates down could rule out the best cell.

use crate::results::CellResult;
use crate::stats::median;

/// Two finalists may both have been lucky, since that is how they were chosen.
const FEWEST_WITNESSES: usize = 3;
/// A smaller change is within what luck does to a finalist.
const LEAST_CHANGE: f64 = 0.1;

/// The machine's speed during the confirmations, as a share of its speed in the search, if every
/// confirmed cell moved the same way and most of them left their first intervals.
pub fn drift<'a>(cells: impl Iterator<Item = &'a CellResult>) -> Option<f64> {
    let moves: Vec<(f64, bool)> = cells
        .filter(|result| result.is_confirmed())
        .filter_map(|result| {
            Some((
                result.outcome.ips()? / result.first_run().ips()?,
                result.left_first_interval(),
            ))
        })
        .collect();
    let usual = median(moves.iter().map(|(share, _)| *share))?;
    let agree = moves
        .iter()
        .all(|(share, _)| (*share < 1.0) == (usual < 1.0));
    let clear = 2 * moves.iter().filter(|(_, left)| *left).count() > moves.len();
    (moves.len() >= FEWEST_WITNESSES && agree && clear && (usual - 1.0).abs() > LEAST_CHANGE)
        .then_some(usual)
}

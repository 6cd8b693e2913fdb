//! Tells a machine that has changed its speed from first runs that were lucky.
//!
//! It only warns. When the change came is unknown, so marking earlier rates down could rule out the best cell.

use crate::measure::HOST_WANDER;
use crate::results::CellResult;
use crate::stats::median;

/// Two finalists may both have been lucky, since that is how they were chosen.
const FEWEST_WITNESSES: usize = 3;

/// The machine's speed during the confirmations, as a share of its speed in the search, if every
/// confirmed cell moved the same way, and by more than luck moves a finalist.
pub fn drift<'a>(cells: impl Iterator<Item = &'a CellResult>) -> Option<f64> {
    let moves: Vec<f64> = cells.filter_map(CellResult::moved).collect();
    let usual = median(moves.iter().copied())?;
    let agree = moves.iter().all(|&share| (share < 1.0) == (usual < 1.0));
    (moves.len() >= FEWEST_WITNESSES && agree && (usual - 1.0).abs() > HOST_WANDER).then_some(usual)
}

//! The usual batches lie up to half apart. Where memory ends their range and the rate still grows, one finer
//! step takes up the room that the last of them leaves.

use crate::stats::largest;

/// The sizes that a doubling is cut into.
const PARTS: u32 = 16;

/// Sizes stay even, as scripts that mix samples in pairs need.
fn is_round(batch: u32) -> bool {
    batch.is_multiple_of(((1 << batch.ilog2()) / PARTS).max(2))
}

/// The largest round batch that `fits`, between the last of `batches` that does and the next, if its `rate`
/// beats all of theirs by `least_gain`.
pub fn last_step(
    batches: &[u32],
    fits: impl Fn(u32) -> bool,
    rate: impl Fn(u32) -> f64,
    least_gain: f64,
) -> Option<u32> {
    let last = batches.iter().rposition(|&batch| fits(batch))?;
    let between = batches[last] + 1..*batches.get(last + 1)?;
    let step = between.rev().find(|&it| is_round(it) && fits(it))?;
    let so_far = largest(batches[..=last].iter().map(|&batch| rate(batch)))?;
    (rate(step) > so_far * (1.0 + least_gain)).then_some(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: [u32; 9] = [4, 6, 8, 12, 32, 48, 64, 192, 256];

    fn up_to(most: u32) -> Option<u32> {
        last_step(&USUAL, |batch| batch <= most, f64::from, 0.02)
    }

    #[test]
    fn it_is_the_largest_round_batch_that_fits() {
        assert_eq!([11, 47, 59, 255].map(up_to), [10, 46, 58, 248].map(Some));
    }

    #[test]
    fn there_is_none_without_room_or_beyond_the_range() {
        assert_eq!([3, 7, 48, 49, 199, 1000].map(up_to), [None; 6]);
    }

    #[test]
    fn there_is_none_where_the_rate_has_stopped_growing() {
        let rate = |batch: u32| f64::from(batch) / f64::from(batch + 2);
        assert_eq!(last_step(&USUAL, |batch| batch < 64, rate, 0.02), None);
    }
}

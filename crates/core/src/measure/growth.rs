//! Tells memory that keeps rising from memory that has settled.

/// MiB a minute, if (seconds, MiB) readings still rise in both of their last two thirds.
pub fn growth_per_minute(readings: &[(f64, f64)]) -> Option<f64> {
    if readings.len() < 6 {
        return None;
    }
    // Peaks so far, since a reading that falls back does not undo the risk.
    let upto = |thirds: usize| {
        let part = &readings[..readings.len() * thirds / 3];
        (
            part[part.len() - 1].0,
            part.iter().map(|reading| reading.1).fold(0.0, f64::max),
        )
    };
    let (first, middle, last) = (upto(1), upto(2), upto(3));
    let notable = (0.002 * last.1).max(4.0);
    let rising = middle.1 - first.1 > notable && last.1 - middle.1 > notable && last.0 > middle.0;
    rising.then(|| 60.0 * (last.1 - middle.1) / (last.0 - middle.0))
}

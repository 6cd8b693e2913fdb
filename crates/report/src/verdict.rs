//! Whether to switch, and what that gains, in words.

use orchestrate_core::rank::{Gain, Report, Verdict};

fn times(ratio: f64) -> String {
    format!("{ratio:.*}", if ratio < 1.5 { 2 } else { 1 })
}

/// The speedup over `what`, with its interval where that shows in the digits.
fn speedup(gain: &Gain, what: &str) -> Option<String> {
    let figure = format!("{} times {what}", times(gain.speedup?));
    Some(
        match (gain.speedup_low.map(times), gain.speedup_high.map(times)) {
            (Some(low), Some(high)) if low != high => {
                format!("{figure}, with a 95% interval of {low} to {high}")
            }
            _ => figure,
        },
    )
}

/// `None` where the user's setting is unknown, or a finding tells how it failed.
pub fn words(report: &Report) -> Option<String> {
    let gain = report.gain.as_ref()?;
    let yours = format!("your current setting ({})", gain.baseline.as_ref()?);
    let is_best = gain.baseline == Some(report.best.as_ref()?.outcome.cell());
    let tolerance = (report.plan.tolerance * 1e4).round() / 100.0;
    let longer = format!(
        "To measure for longer, run it again with --confirm {}.",
        report.plan.confirm + 2
    );
    Some(match (report.verdict?, speedup(gain, &yours)) {
        (Verdict::Switch, speedup) => format!("Switch: that is {}.", speedup?),
        (Verdict::Keep, Some(_)) if !is_best => {
            format!(
                "Keep {yours}: the best cell is {}.",
                speedup(gain, "as fast")?
            )
        }
        (Verdict::Keep, _) => format!("Keep {yours}: nothing beat it by more than {tolerance}%."),
        (Verdict::Inconclusive, Some(_)) if is_best => {
            format!("Nothing beat {yours}, but it was too noisy to rule that out. {longer}")
        }
        (Verdict::Inconclusive, Some(speedup)) => {
            format!("Too noisy to tell: that is {speedup}. {longer}")
        }
        (Verdict::Inconclusive, None) => format!("It has yet to be compared with {yours}."),
    })
}

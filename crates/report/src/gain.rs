//! What the best setting gains over the user's own, in speed, time and money.

use orchestrate_core::plan::Mode;
use orchestrate_core::rank::{Gain, Objection, Report, Verdict};
use orchestrate_core::text;

use crate::figures::{times, times_between};
use crate::verdict;

/// The speedup, with its interval where that shows in the digits.
fn speedup(gain: &Gain, yours: &str) -> Option<String> {
    let ends = gain.speedup_low.zip(gain.speedup_high);
    let interval = match ends.map(|(low, high)| times_between(low, high)) {
        Some([low, high]) if low != high => format!(" (95% interval {low} to {high})"),
        _ => String::new(),
    };
    let figure = times(gain.speedup?);
    Some(format!("{figure} times as fast as your {yours}{interval}"))
}

fn objection(objection: Objection) -> &'static str {
    match objection {
        Objection::RepeatsData => "trains on each sample more than once",
        Objection::FailedCheck => "would not last a long run",
        Objection::Failed => "failed here",
        Objection::Memory => "takes too much memory",
        Objection::EffectiveBatch => "does not give the effective batch that you asked for",
    }
}

/// The `--confirm` to advise where it was too noisy.
pub fn more_rounds(report: &Report) -> u32 {
    report.plan.confirm + 2
}

fn comparison(report: &Report) -> Option<String> {
    let best = report.best.as_ref()?.outcome.cell();
    let Some(yours) = verdict::yours(report) else {
        let words = "Unknown. To compare with your current setting, give --baseline BATCH,WORKERS.";
        return (report.plan.mode == Mode::Tune && report.plan.space.size() > 1)
            .then(|| words.into());
    };
    let gain = report.gain.as_ref()?;
    let tolerance = (report.plan.tolerance * 1e4).round() / 100.0;
    let longer = format!(
        "To measure for longer, run it again with --confirm {}.",
        more_rounds(report)
    );
    let is_best = *yours == best;
    let (yours, best) = (verdict::named(yours, report), verdict::named(&best, report));
    Some(match (report.verdict?, speedup(gain, &yours)) {
        (Verdict::Switch, speedup) => match (speedup, gain.objection.map(objection)) {
            (Some(speedup), Some(why)) => format!("{speedup}. Yours {why}."),
            (Some(speedup), None) => format!("{speedup}."),
            (None, why) => format!("Your {yours} {}.", why?),
        },
        (Verdict::Keep, Some(speedup)) if !is_best => {
            format!("None worth a change: {best} is {speedup}.")
        }
        (Verdict::Keep, _) => format!("None: nothing beat your setting by more than {tolerance}%."),
        (Verdict::Inconclusive, Some(_)) if is_best => {
            format!("Nothing beat your setting, but it was too noisy to rule that out. {longer}")
        }
        (Verdict::Inconclusive, Some(speedup)) => format!("Not proved: {speedup}. {longer}"),
        (Verdict::Inconclusive, None) => format!("It has yet to be compared with your {yours}."),
    })
}

fn money(cost: f64) -> String {
    format!("{cost:.*}", if cost < 0.1 { 4 } else { 2 })
}

fn epoch(gain: &Gain, is_switch: bool) -> Option<String> {
    let before = |value: Option<String>| match value {
        Some(value) if is_switch => format!(" instead of {value}"),
        _ => String::new(),
    };
    let time = text::duration(gain.epoch_seconds?)
        + &before(gain.baseline_epoch_seconds.map(text::duration));
    let cost = gain.epoch_cost.map_or(String::new(), |cost| {
        let before = before(gain.baseline_epoch_cost.map(money));
        format!(", and costs {}{before}", money(cost))
    });
    Some(format!("An epoch takes {time}{cost}."))
}

fn time_and_cost(report: &Report) -> Option<String> {
    let gain = report.gain.as_ref()?;
    let is_switch = report.verdict == Some(Verdict::Switch);
    let by_epoch =
        epoch(gain, is_switch).filter(|_| gain.baseline.is_some() || gain.epoch_cost.is_some());
    let by_samples = |cost| format!("A million samples cost {}.", money(cost));
    by_epoch.or(gain.cost_per_million_samples.map(by_samples))
}

pub fn words(report: &Report) -> Option<String> {
    let sentences = Vec::from_iter(comparison(report).into_iter().chain(time_and_cost(report)));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

//! The speed-ups in words: what to add, what it gains, and why the others were left out.

use itertools::Itertools;
use orchestrate_common::secrets;
use orchestrate_core::rank::Report;
use orchestrate_core::text;
use orchestrate_core::tryout::{Ending, Numerics, Speedup, Speedups, WhyNot};
use orchestrate_protocol::speedups::{EditKind, SpeedupEdit};

use crate::figures::{times, times_between};
use crate::table::{Entry, Table, Titled};

const LIKELY: &str = "Not tried. This job trains in float32 on a GPU that is far faster in bf16, so a large gain is likely. --speedups measures it.";
const NO_PROOF: &str = "So short a check does not prove that training converges as before.";

fn tried(report: &Report) -> impl Iterator<Item = &Speedup> {
    report.speedups.iter().flat_map(|it| &it.list)
}

pub fn recommended(report: &Report) -> impl Iterator<Item = &Speedup> {
    tried(report).filter(|it| it.recommended)
}

/// Whether turns showed that this one gains nothing. No note then advises it from an estimate.
pub fn found_no_gain(report: &Report, name: &str) -> bool {
    tried(report).any(|it| it.name == name && it.why_not == Some(WhyNot::NoGain))
}

/// The code to add, each piece under a comment with its gain and its place.
pub fn additions(report: &Report) -> Option<String> {
    let mut lines = Vec::new();
    for speedup in recommended(report) {
        let more = if speedup.on_top_of.is_empty() {
            ""
        } else {
            " more"
        };
        let gain = speedup.speedup.map(times).unwrap_or_default();
        for (number, edits) in speedup
            .edits
            .chunk_by(|a, b| place(a) == place(b))
            .enumerate()
        {
            let what = match number {
                0 => format!("{}, {gain} times{more}:", speedup.name),
                _ => "and".into(),
            };
            lines.push(format!("# {what} {}", place(&edits[0])));
            lines.extend(edits.iter().map(code));
        }
    }
    (!lines.is_empty()).then(|| secrets::mask(&lines.join("\n")))
}

fn place(edit: &SpeedupEdit) -> String {
    let at = edit
        .place
        .as_ref()
        .map_or(String::new(), |it| format!(" at {it}"));
    match edit.kind {
        EditKind::Line => "once, before training".into(),
        EditKind::AroundCall => {
            let model = edit.of.as_deref().unwrap_or_default();
            let such = if at.is_empty() { "" } else { ", as" };
            format!("around each call of {model}{such}{at}; then .float() its result")
        }
        EditKind::Argument => format!("an argument{at}"),
        EditKind::Flag => "at the end of your command".into(),
        EditKind::Variable => "in front of your command".into(),
    }
}

fn code(edit: &SpeedupEdit) -> String {
    match (edit.kind, &edit.of) {
        (EditKind::Argument, Some(of)) => format!("{of}(..., {})", edit.code),
        (EditKind::Flag, _) => format!("--{}", edit.code.replacen('=', " ", 1).replace('"', "")),
        _ => edit.code.clone(),
    }
}

fn why_not(speedup: &Speedup, why: WhyNot) -> String {
    match why {
        WhyNot::Failed => match &speedup.failure {
            Some(failure) => format!("failed: {}", failure.cause),
            None => "failed".into(),
        },
        WhyNot::Differs => "changes what the step computes".into(),
        WhyNot::NotChecked if speedup.changes_batches => {
            "faster, but makes other batches, so that is your call".into()
        }
        WhyNot::NotChecked => "faster, but its results could not be checked".into(),
        WhyNot::NoGain => "no gain".into(),
        WhyNot::AddsNothing => "adds nothing to the others".into(),
        WhyNot::NotConfirmed => "its gain was not confirmed".into(),
    }
}

fn outcome(speedups: &Speedups) -> String {
    let gain = speedups.end_to_end.map(|it| {
        let (figure, [low, high]) = (times(it.speedup), times_between(it.low, it.high));
        format!("{figure} times as fast as the best setting without ({low} to {high})")
    });
    let gain = gain.unwrap_or("not able to run".into());
    match speedups.ending {
        Ending::Recommended => format!("With them it is {gain}."),
        Ending::NoneGains if speedups.list.is_empty() => "None is left to try.".into(),
        Ending::NoneGains => "None is worth adding.".into(),
        Ending::NotConfirmed => {
            format!("None is worth adding. The step got faster, but the whole job was {gain}.")
        }
        Ending::Unfinished => "Not finished. `orchestrate resume` goes on.".into(),
        Ending::EndsEarly => {
            "Not all were tried, as the script ends too soon. Give it more steps or epochs.".into()
        }
        Ending::SeveralDevices => {
            "Not tried, as the job uses several GPUs or ranks. Run it on one to try them.".into()
        }
        Ending::OutOfReach => {
            "Not tried. They need a Python script whose PyTorch steps orchestrate can see.".into()
        }
    }
}

fn numerics(report: &Report) -> Option<String> {
    let like = match recommended(report).map(|it| it.numerics).max()? {
        Numerics::Same => "the same as",
        _ => "close to",
    };
    Some(format!(
        "One step's results are {like} a plain step's. {NO_PROOF}"
    ))
}

fn compiling(speedup: &Speedup) -> Option<String> {
    Some(format!(
        "Compiling took {}, which pays after {} of training. Another shape, such as a short last batch, may be compiled anew.",
        text::duration(speedup.setup_seconds?),
        text::duration(speedup.pays_after_seconds?)
    ))
}

fn left_out(speedups: &Speedups) -> Option<String> {
    let reasons = speedups
        .list
        .iter()
        .filter_map(|it| Some((why_not(it, it.why_not?), &it.name)));
    let on = speedups
        .already_on
        .iter()
        .map(|name| ("already on".to_owned(), name));
    let groups = reasons.sorted().chain(on).chunk_by(|(why, _)| why.clone());
    let mut words = groups
        .into_iter()
        .map(|(why, group)| format!("{} ({why})", group.map(|(_, name)| name).join(", ")));
    Some(words.join("; "))
        .filter(|it| !it.is_empty())
        .map(|it| format!("Left out: {it}."))
}

/// For the answer. Without `--speedups`, at most a hint.
pub fn lines(report: &Report) -> Vec<String> {
    let Some(speedups) = &report.speedups else {
        return Vec::from_iter(report.speedups_look_likely.then(|| LIKELY.into()));
    };
    let first = [outcome(speedups)]
        .into_iter()
        .chain(recommended(report).filter_map(compiling));
    let first = first.collect_vec().join(" ");
    [first]
        .into_iter()
        .chain(numerics(report))
        .chain(left_out(speedups))
        .collect()
}

pub fn table(report: &Report) -> Option<Titled> {
    let row = |it: &Speedup| {
        let interval = it
            .low
            .zip(it.high)
            .map(|(low, high)| times_between(low, high).join(" to "));
        let remark = it
            .why_not
            .map_or("recommended".into(), |why| why_not(it, why));
        let entries = vec![
            Entry::words(&it.name),
            Entry::number(it.speedup, times),
            Entry::words(interval.unwrap_or_default()),
            Entry::number(it.alone, times),
            Entry::words(it.numerics.to_string().replace('_', " ")),
            Entry::words(remark),
        ];
        (it.recommended, entries)
    };
    let speedups = report.speedups.as_ref().filter(|it| !it.list.is_empty())?;
    let titles = ["Speed-up", "Gain", "95%", "Alone", "Numerics", "Remarks"];
    Some(Titled {
        title: format!(
            "Speed-ups in turns at {}, each recommended one on top of those above it",
            speedups.tried_at.as_ref()?
        ),
        table: Table::new(
            &titles,
            speedups.list.iter().map(row).collect(),
            speedups.list.len(),
        ),
    })
}

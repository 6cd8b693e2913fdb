//! The checks in words: two lines for the answer, an entry for each in a table and in JSON, and what follows from them.

use itertools::Itertools;
use orchestrate_core::checks::Setback;
use orchestrate_core::rank::Report;
use orchestrate_core::soak::Soak;
use orchestrate_core::text::{count, duration, memory, whole};
use orchestrate_protocol::checks::{Check, Kind, Standing, Why};
use orchestrate_protocol::status::Cause;
use serde::Serialize;

use crate::message::{Message, note, warning};
use crate::table::{self, Table};
use crate::{speedups, verdict};

/// A smaller share of an epoch's time or samples, or of the parameters, is not worth a note.
const WORTH_A_NOTE: f64 = 0.05;

#[derive(Serialize)]
pub struct Entry {
    check: Kind,
    result: Standing,
    detail: String,
}

fn name(kind: Kind) -> &'static str {
    match kind {
        Kind::WorstBatch => "the worst batch",
        Kind::LastBatch => "the last batch",
        Kind::Evaluation => "evaluation",
        Kind::NextEpoch => "the next epoch",
        Kind::HostMemory => "host memory",
        Kind::Soak => "the soak",
    }
}

fn why_words(why: Why) -> &'static str {
    match why {
        Why::SameSize => "its samples are all one size",
        Why::FullLastBatch => "the last batch is like any other",
        Why::DropsLast => "drop_last leaves it out",
        Why::NoEvaluation => "the script has no evaluation",
        Why::OneEpoch => "the script has no second epoch",
        Why::Inference => "the job does not train",
        Why::WholeEpoch => "the job got there by itself",
        Why::Outlasted => "it ran beyond the step at which memory rose",
        Why::VariesAtRandom => "its size is drawn at random, and not from the samples",
        Why::UnknownLength => "the data's length is unknown",
        Why::CostlyShape => "its shape would be compiled or benchmarked first",
        Why::Unreadable => "the data could not be read out of turn",
        Why::NotReached => "the script did not get there; --soak may",
        Why::Unprotected => "with --no-protect no epoch is cut short",
        Why::OutOfTime => "time ran out; raise --check-time",
        Why::ScriptEnded => "the script ended first",
        Why::ScriptFailed => "the script failed when it was hurried there",
        Why::NoLoader => "the script has no DataLoader",
        Why::ReportsItself => "the program reports its own steps",
        Why::SwitchedOff => "--no-checks was given",
        Why::NotAsked => "no --soak was asked for",
        Why::NotRun => "the run has not got that far",
    }
}

/// How much of the data was looked at, if not all.
fn part_seen(check: &Check, noun: &str) -> Option<String> {
    let seen = check.seen.filter(|&seen| Some(seen) != check.of)?;
    Some(match check.of {
        Some(all) => format!("{} of {} {noun}", whole(seen as f64), whole(all as f64)),
        None => format!("the first {} {noun}", whole(seen as f64)),
    })
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The figures that a reader of the answer needs.
fn in_brief(check: &Check) -> Vec<String> {
    let parts = match check.check {
        _ if check.why == Some(Why::Outlasted) => vec![
            check
                .seen
                .map(|step| format!("it ran past step {step}, where memory rose")),
        ],
        Kind::WorstBatch => vec![
            check
                .times_usual
                .filter(|&times| times > 1.0)
                .map(|times| format!("{times:.1} times the usual size")),
            part_seen(check, "samples").map(|part| format!("from {part}")),
            check
                .margin
                .map(|times| format!("plus {}", percent(times - 1.0))),
        ],
        Kind::Evaluation => vec![check.samples.map(|size| format!("at batch {size}"))],
        _ => Vec::new(),
    };
    parts.into_iter().flatten().collect()
}

fn detail(check: &Check) -> String {
    let some_mb = |mb: Option<f64>| mb.filter(|&mb| mb >= 1.0).map(memory);
    let growth = some_mb(check.growth_mb);
    let more = match check.check {
        Kind::LastBatch => vec![
            check.samples.map(|size| count(size, "sample")),
            check
                .dropped
                .map(|size| format!("{} of each epoch", count(size, "sample"))),
        ],
        Kind::Evaluation => vec![
            part_seen(check, "batches").map(|part| format!("for {part}")),
            growth.map(|size| format!("the rest would add {size}")),
        ],
        Kind::NextEpoch => vec![
            check
                .restart_seconds
                .filter(|_| check.result != Standing::NotNeeded)
                .map(|time| format!("its first step waits {time:.2} s for data")),
            lost_state(check),
        ],
        Kind::HostMemory => vec![
            some_mb(check.ram_mb)
                .map(|size| format!("{size} in training, with the loader's queue")),
            growth.map(|size| format!("the workers will copy about {size} more in an epoch")),
            some_mb(check.other_ram_mb).map(|size| format!("{size} while another loader ran")),
        ],
        Kind::WorstBatch | Kind::Soak => Vec::new(),
    };
    let why = check
        .why
        .filter(|&why| why != Why::Outlasted)
        .map(why_words);
    let vram = check
        .vram_mb()
        .map(|mb| format!("{} of GPU memory", memory(mb)));
    let died = check.cause.map(|cause| fate(cause).to_owned());
    let parts = why.map(str::to_owned).into_iter().chain(in_brief(check));
    let words = parts
        .chain(more.into_iter().chain([vram, died]).flatten())
        .join(", ");
    if words.is_empty() {
        "it came through".into()
    } else {
        words
    }
}

fn lost_state(check: &Check) -> Option<String> {
    let names = check
        .lost_state
        .iter()
        .map(|name| format!("`{name}`"))
        .join(" and ");
    (!names.is_empty()).then(|| format!("each worker builds the dataset's {names} anew"))
}

pub fn entries(report: &Report) -> Vec<Entry> {
    let entry = |check: &Check| Entry {
        check: check.check,
        result: check.result,
        detail: detail(check),
    };
    report.checks.iter().map(entry).collect()
}

fn listed(mut words: Vec<String>) -> Option<String> {
    let last = words.pop()?;
    Some(if words.is_empty() {
        last
    } else {
        format!("{} and {last}", words.join(", "))
    })
}

/// The checks with this result. A soak is only spoken of once it has passed.
fn with(report: &Report, result: Standing) -> impl Iterator<Item = &Check> {
    let checks = report.checks.iter();
    checks.filter(move |it| it.result == result && it.check != Kind::Soak)
}

/// What the best setting came through.
pub fn passed(report: &Report) -> Option<String> {
    let with_figures = |check: &Check| match in_brief(check).join(", ") {
        figures if figures.is_empty() => name(check.check).to_owned(),
        figures => format!("{} ({figures})", name(check.check)),
    };
    let confirmed = report.best.as_ref()?.confirmed;
    let again = confirmed.then(|| "a second run".to_owned());
    let soak = match report.soak {
        Some(Soak::Passed { seconds }) => Some(format!("a soak of {}", duration(seconds))),
        _ => None,
    };
    let made = with(report, Standing::Passed)
        .map(with_figures)
        .collect_vec();
    let checks = if made.len() == 1 { "a check" } else { "checks" };
    let runs = listed(again.into_iter().chain(soak).collect());
    let all = match (runs, listed(made)) {
        (Some(runs), Some(made)) => format!("{runs}, and {checks} of {made}"),
        (None, Some(made)) => format!("{checks} of {made}"),
        (runs, None) => runs?,
    };
    let subject = verdict::passed_over(report).map_or("It".into(), |best| {
        format!("The other ({})", verdict::named(&best, report))
    });
    Some(format!("{subject} passed {all}."))
}

/// What was not tried, and why.
pub fn open(report: &Report) -> Option<String> {
    let kinds = report.checks.iter().filter(|it| it.check != Kind::Soak);
    if let Ok((Standing::NotChecked, Some(why))) =
        kinds.map(|it| (it.result, it.why)).all_equal_value()
    {
        return Some(format!("Whether it lasts a long run ({}).", why_words(why)));
    }
    let by_reason = with(report, Standing::NotChecked).chunk_by(|check| check.why);
    let open = by_reason.into_iter().filter_map(|(why, checks)| {
        let names = listed(checks.map(|it| name(it.check).to_owned()).collect())?;
        Some(format!("{names} ({})", why_words(why?)))
    });
    let words = open.collect_vec().join("; ");
    (!words.is_empty()).then(|| capitalised(&words) + ".")
}

/// For our own words, which start with an ASCII letter or a dash.
fn capitalised(words: &str) -> String {
    words[..1].to_uppercase() + &words[1..]
}

/// Each check with its result. `None` if none was made, which `open` says in a line.
pub fn table(report: &Report) -> Option<Table> {
    let row = |check: &Check| {
        let result = match check.result {
            Standing::Passed => "passed",
            Standing::Failed => "failed",
            Standing::NotChecked | Standing::Trying => "not checked",
            Standing::NotNeeded => "not needed",
        };
        let words = [capitalised(name(check.check)), result.into(), detail(check)];
        (false, Vec::from(words.map(table::Entry::words)))
    };
    let (checks, titles) = (&report.checks, ["Check", "Result", "Detail"]);
    let any = checks.iter().any(|it| it.result != Standing::NotChecked);
    any.then(|| Table::new(&titles, checks.iter().map(row).collect(), checks.len()))
}

fn fate(cause: Cause) -> &'static str {
    match cause {
        Cause::GpuOom => "it ran out of GPU memory",
        Cause::HostOom => "it ran out of host memory",
        Cause::Shm => "it filled /dev/shm",
        Cause::OpenFiles => "it ran out of file descriptors",
        Cause::BatchTooLarge => "the batch was too large",
        _ => "it crashed",
    }
}

fn setback(Setback { check, batch, wall }: &Setback, report: &Report) -> Option<Message> {
    let fate = check.cause.map_or("it passed the memory limit", fate);
    let place = match check.check {
        Kind::WorstBatch => match check.times_usual {
            Some(times) => format!("on its worst batch, which is {times:.1} times the usual size"),
            None => "on its worst batch".into(),
        },
        Kind::LastBatch => {
            let size = count(check.samples?, "sample");
            format!("on an epoch's last batch, which holds {size}. With drop_last=True it would not meet one")
        }
        Kind::Evaluation => "in evaluation, whose batch follows the training batch. With a smaller one of its own it might fit".into(),
        Kind::NextEpoch => "in the next epoch".into(),
        Kind::HostMemory | Kind::Soak => "with its loader's queue full and its workers' pages copied".into(),
    };
    let subject = match wall {
        Some(wall) => format!("Batches of {wall} and more are"),
        None => format!("Batch {batch} is"),
    };
    let words = format!("{subject} ruled out: {fate} {place}.");
    Some(match report.best {
        Some(_) => note("check_failed", words),
        None => warning("check_failed", words),
    })
}

/// A failure of the best cell's own, which no other batch size would mend.
fn failure(check: &Check) -> Message {
    let advice = match (check.check, check.growth_mb) {
        (Kind::Evaluation, Some(mb)) if mb >= 1.0 => {
            "It keeps each batch's output on the GPU: move that to the CPU, or set the Trainer's eval_accumulation_steps."
        }
        (Kind::Evaluation, _) => "Lower the evaluation's own batch size.",
        _ => "Look at the job's log, and truncate or drop the largest samples.",
    };
    let (name, detail) = (name(check.check), detail(check));
    warning(
        "check_failed",
        format!("A long run may die in {name} ({detail}), whatever the training batch. {advice}"),
    )
}

fn restart(check: &Check, report: &Report) -> Option<Message> {
    let best = &report.best.as_ref()?.outcome;
    let (seconds, epoch) = (check.restart_seconds?, report.gain.as_ref()?.epoch_seconds?);
    // Workers that persist must fill their queue too.
    let refill = f64::from(best.num_workers) * best.speed()?.avg_batch_cost?;
    let is_costly = seconds - refill > WORTH_A_NOTE * epoch
        && !speedups::found_no_gain(report, "persistent_workers");
    if best.num_workers == 0
        || check.persistent_workers
        || !is_costly && check.lost_state.is_empty()
    {
        return None;
    }
    let lost = lost_state(check).map_or(String::new(), |words| format!(", and {words}"));
    Some(note(
        "worker_restart",
        format!(
            "The workers start again at each epoch, which takes {seconds:.1} s of its {}{lost}. Set persistent_workers=True.",
            duration(epoch)
        ),
    ))
}

fn dropped(check: &Check) -> Option<Message> {
    let share = check.dropped? as f64 / check.of? as f64;
    let words = format!(
        "At this batch, drop_last throws away {} of each epoch's samples.",
        percent(share)
    );
    (share > WORTH_A_NOTE).then(|| note("drop_last", words))
}

fn frozen(report: &Report) -> Option<Message> {
    let share = report
        .facts
        .frozen_share
        .filter(|&share| share > WORTH_A_NOTE)?;
    let words = format!(
        "The optimizer holds frozen parameters ({} of them). If they are unfrozen later, memory will rise: tune that phase too.",
        percent(share.min(0.99))
    );
    report
        .best
        .as_ref()
        .map(|_| note("frozen_parameters", words))
}

pub fn findings(report: &Report) -> Vec<Message> {
    let of_best = report
        .checks
        .iter()
        .filter_map(|check| match (check.check, check.result) {
            (Kind::Soak, _) => None,
            (_, Standing::Failed) => Some(failure(check)),
            (Kind::NextEpoch, _) if check.result != Standing::NotNeeded => restart(check, report),
            (Kind::LastBatch, _) => dropped(check),
            _ => None,
        });
    let setbacks = report.setbacks.iter().filter_map(|it| setback(it, report));
    setbacks.chain(of_best).chain(frozen(report)).collect()
}

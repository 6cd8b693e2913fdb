//! Decides whether a trial failed, and why, from all the evidence together.

mod advice;
mod output;
mod signs;
mod stall;

pub use advice::advice;
pub use output::shows_fatal_error;
pub use stall::{Patience, Pulse};

use crate::record::Record;
use crate::text;
use crate::trial::{Cause, Status};
use output::Reading;

/// How the trial came to its end.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    /// The supervisor ended it because the meter had seen enough.
    Measured,
    /// The supervisor ended it for this cause, or it never started.
    Stopped(Cause, String),
}

#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub end: End,
    /// The last part of what the trial printed.
    pub output: &'a str,
    pub record: Option<&'a Record>,
    /// Why a record that was written could not be read.
    pub record_error: Option<&'a str>,
    pub steps: u64,
    /// Whether the steps gave a rate.
    pub measured: bool,
    pub non_finite_since: Option<u64>,
    /// Whether the kernel's OOM killer struck while the trial ran.
    pub oom_killed: bool,
    /// Whether the trial is `orchestrate-worker`, whose exit codes have a known meaning.
    pub is_worker: bool,
}

/// The cause of a failure and the line that shows it, or `None` for a success.
pub fn classify(evidence: &Evidence) -> Option<(Cause, String)> {
    diagnose(evidence).map(|(cause, line)| (cause, text::plain(line.trim())))
}

fn diagnose(evidence: &Evidence) -> Option<(Cause, String)> {
    let record = evidence.record;
    let diverged = evidence.non_finite_since.map(|step| {
        (
            Cause::Nan,
            format!("the loss has not been finite since step {step}"),
        )
    });
    let failed_record = record.filter(|record| record.failed());
    if matches!(evidence.end, End::Measured | End::Exited(0)) && failed_record.is_none() {
        let reported = record.is_some_and(|record| record.has_rate() || record.status().is_some());
        if diverged.is_some() || evidence.measured || reported {
            return diverged;
        }
    }
    if let End::Stopped(Cause::HostOom, why) = &evidence.end {
        return Some((Cause::HostOom, why.clone()));
    }

    let output = Reading::of(evidence.output);
    let claim = Reading::of(record.and_then(Record::error).unwrap_or_default());
    if let Some(found) = failed_record.and_then(|record| by_record(record, &claim, &output)) {
        return Some(found);
    }
    if let End::Stopped(cause, why) = &evidence.end {
        // A trial that was slow but still at work has survived whatever it printed.
        // So has one that only logged a missing file or a NaN on its way.
        let explains = |(found, line): &(Cause, String)| {
            output::is_shortage(*found) || output.error.as_ref() == Some(line)
        };
        return output
            .finding
            .clone()
            .filter(|found| *cause == Cause::Hang && explains(found))
            .or_else(|| Some((*cause, why.clone())));
    }
    let sigkill = matches!(evidence.end, End::Signalled(9) | End::Exited(137));
    let found = claim.finding.or(output.finding);
    if evidence.oom_killed
        && found
            .as_ref()
            .map_or(sigkill, |(cause, _)| *cause == Cause::Killed)
    {
        return Some((
            Cause::HostOom,
            "the kernel's out-of-memory killer ended the trial".into(),
        ));
    }
    found.or(diverged).or_else(|| {
        let said = claim.error.or(claim.last).or(output.error);
        Some(by_end(evidence, said, output.last, output.survived))
    })
}

/// What a failed record claims, where its own error text does not speak against it.
fn by_record(record: &Record, claim: &Reading, output: &Reading) -> Option<(Cause, String)> {
    let status = record.status()?;
    let own_line = || claim.error.clone().or(claim.last.clone());
    let line = || {
        own_line()
            .or(output.error.clone())
            .unwrap_or_else(|| format!("the trial's record says {}", status.name()))
    };
    let fits = |about: fn(&str) -> bool| record.error().is_none_or(about);
    let cause = match status {
        Status::NanLoss if claim.finding.is_none() && fits(signs::mentions_non_finite) => {
            Cause::Nan
        }
        Status::NanLoss => return None,
        _ if record.cause().is_some_and(|cause| cause != Cause::Crash) => record.cause()?,
        Status::Oom if claim.finding.is_none() && fits(signs::mentions_memory) => {
            let shown = output
                .finding
                .clone()
                .filter(|(cause, _)| cause.status() == Status::Oom);
            return shown.or_else(|| Some((Cause::GpuOom, line())));
        }
        Status::Timeout => Cause::TooSlow,
        _ => return None,
    };
    Some((cause, line()))
}

/// With no telling line, the way that the trial ended decides.
fn by_end(
    evidence: &Evidence,
    said: Option<String>,
    last: Option<String>,
    survived: Option<(Cause, String)>,
) -> (Cause, String) {
    let or = |fallback: String| said.clone().unwrap_or(fallback);
    match evidence.end {
        End::Exited(137) if evidence.is_worker && said.is_none() => {
            (Cause::GpuOom, "the worker ran out of memory".into())
        }
        End::Exited(138) if evidence.is_worker && said.is_none() => {
            (Cause::Nan, "the worker's loss was not finite".into())
        }
        _ if evidence.record.is_some_and(Record::failed) => (
            Cause::Crash,
            or("the trial's record says that it failed".into()),
        ),
        End::Signalled(signal @ (1 | 2 | 9 | 15)) => (
            Cause::Killed,
            format!(
                "something else ended the trial with {}",
                signal_name(signal)
            ),
        ),
        End::Exited(code @ (129 | 130 | 137 | 143)) => (
            Cause::Killed,
            format!(
                "exit code {code}: something else ended the trial with {}",
                signal_name(code - 128)
            ),
        ),
        End::Signalled(signal) => (
            Cause::Crash,
            or(format!("the trial died of {}", signal_name(signal))),
        ),
        End::Exited(code @ (126 | 127)) => (
            Cause::BadConfig,
            or(last.unwrap_or(format!("exit code {code}: the command could not be run"))),
        ),
        End::Exited(code) if code != 0 => {
            match survived.filter(|(_, line)| said.is_none() && Some(line) == last.as_ref()) {
                Some(last_words) => last_words,
                None => (
                    Cause::Crash,
                    or(last.unwrap_or(format!("the trial exited with code {code}"))),
                ),
            }
        }
        _ => survived.unwrap_or_else(|| match (evidence.record_error, evidence.steps) {
            (Some(error), _) => (Cause::Crash, error.into()),
            (None, 0) => (Cause::BadConfig, NO_STEPS.into()),
            (None, steps) => (
                Cause::BadConfig,
                format!(
                    "the trial ended after {}, {TOO_FEW_STEPS}",
                    text::count(steps, "step")
                ),
            ),
        }),
    }
}

const NO_STEPS: &str =
    "the command exited with 0, but no training step was seen and it wrote no record";
const TOO_FEW_STEPS: &str = "too few to give a rate after the warm-up";

fn signal_name(signal: i32) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = usize::try_from(signal - 1)
        .ok()
        .and_then(|index| NAMES.get(index));
    name.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

/// An error line without its numbers, so that one mistake reads the same in every cell.
pub fn signature(error: &str) -> String {
    error
        .split_whitespace()
        .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
        .collect::<Vec<_>>()
        .join(" ")
}

//! Decides whether a trial failed, and why, from all the evidence together.

use orchestrate_protocol::exit_code::{NON_FINITE_LOSS, OUT_OF_MEMORY};
use orchestrate_protocol::record::{Record, RecordFault};
use orchestrate_protocol::status::{Cause, Status};
use tracing::debug;

use super::output::{self, OutputScan};
use super::{Failure, Reason, Remedy, signs};

/// How the trial's first process came to its end.
#[derive(Clone, Debug, PartialEq)]
pub enum ProcessEnd {
    Exited(i32),
    Signalled(i32),
    /// The supervisor ended it because the meter had seen enough.
    Measured,
    /// The supervisor ended it for this failure, or it never started.
    Stopped(Failure),
}

#[derive(Clone, Debug)]
pub struct Symptoms<'a> {
    pub end: ProcessEnd,
    /// The last part of what the trial printed.
    pub output: &'a str,
    pub record: Option<&'a Record>,
    /// Why a record that was written could not be read.
    pub record_error: Option<&'a RecordFault>,
    /// The first line of the events file that is no event.
    pub junk_line: Option<&'a str>,
    pub steps: u64,
    /// Whether the steps gave a rate.
    pub measured: bool,
    pub non_finite_since: Option<u64>,
    /// Whether the kernel's OOM killer struck while the trial ran.
    pub oom_killed: bool,
    /// Whether the trial is `orchestrate-worker`, whose exit codes have a known meaning.
    pub is_worker: bool,
}

/// `None` for a success.
pub fn classify(symptoms: &Symptoms) -> Option<Failure> {
    let Symptoms { end, record, .. } = symptoms;
    let diverged = symptoms
        .non_finite_since
        .map(|step| Failure::new(Cause::Nan, Reason::NonFiniteSince(step)));
    let failed_record = record.filter(|record| record.failed());
    if matches!(end, ProcessEnd::Measured | ProcessEnd::Exited(0)) && failed_record.is_none() {
        let reported = record.is_some_and(|record| record.rate_fault().is_none());
        if diverged.is_some() || symptoms.measured || reported {
            return diverged;
        }
    }
    if let ProcessEnd::Stopped(failure) = end
        && failure.cause == Cause::HostOom
    {
        return Some(failure.clone());
    }
    let output = OutputScan::of(symptoms.output);
    let in_record = OutputScan::of(record.and_then(Record::error).unwrap_or_default());
    if let Some(found) = failed_record.and_then(|record| by_record(record, &in_record, &output)) {
        return Some(found);
    }
    if let ProcessEnd::Stopped(failure) = end {
        // A trial that was slow but still at work has survived whatever it printed.
        // So has one that only logged a missing file or a NaN on its way.
        if let Some((cause, line)) = output.cause_line
            && failure.cause == Cause::Hang
            && (output::is_root_cause(cause) || output.error.as_ref() == Some(&line))
        {
            return Some(from_line((cause, line)));
        }
        return Some(failure.clone());
    }
    let found = in_record.cause_line.or(output.cause_line).map(from_line);
    if let Some(failure) = &found {
        debug!(
            "a line of its output or its record has a known sign of {}",
            failure.cause
        );
    }
    let was_killed = match &found {
        Some(failure) => failure.cause == Cause::Killed,
        None => matches!(end, ProcessEnd::Signalled(9) | ProcessEnd::Exited(137)),
    };
    if symptoms.oom_killed && was_killed {
        return Some(Failure::new(Cause::HostOom, Reason::KernelOomKill));
    }
    found.or(diverged).or_else(|| {
        debug!("no line has a sign of a known cause, so the way that it ended decides");
        let error_line = in_record.error.or(in_record.last).or(output.error);
        let mut failure = by_end(symptoms, error_line, output.last, output.survived);
        let shown_earlier = Remedy::of_output(failure.cause, symptoms.output);
        failure.remedy = failure.remedy.or(shown_earlier);
        Some(failure)
    })
}

fn from_line((cause, line): (Cause, String)) -> Failure {
    Failure::new(cause, Reason::Line(line))
}

/// What a failed record claims, where its own error text does not speak against it.
fn by_record(record: &Record, in_record: &OutputScan, output: &OutputScan) -> Option<Failure> {
    let status = record.status()?;
    let line = in_record
        .error
        .clone()
        .or(in_record.last.clone())
        .or(output.error.clone());
    let fits = |about: fn(&str) -> bool| record.error().is_none_or(about);
    let cause = match status {
        Status::NanLoss if in_record.cause_line.is_none() && fits(signs::mentions_non_finite) => {
            Cause::Nan
        }
        Status::NanLoss => return None,
        _ if record.cause().is_some_and(|cause| cause != Cause::Crash) => record.cause()?,
        Status::Oom if in_record.cause_line.is_none() && fits(signs::mentions_memory) => {
            if let Some(shown) = output.cause_line.clone()
                && shown.0.status() == Status::Oom
            {
                return Some(from_line(shown));
            }
            Cause::GpuOom
        }
        Status::Timeout => Cause::TooSlow,
        _ => return None,
    };
    Some(Failure::new(
        cause,
        line.map_or(Reason::RecordSays(status), Reason::Line),
    ))
}

/// With no telling line, the way that the trial ended decides.
fn by_end(
    symptoms: &Symptoms,
    error_line: Option<String>,
    last: Option<String>,
    survived: Option<(Cause, String)>,
) -> Failure {
    use ProcessEnd::{Exited, Signalled};
    let line_or = |line: Option<String>, reason| line.map_or(reason, Reason::Line);
    let worker_exited = |code: u8| {
        symptoms.is_worker && error_line.is_none() && symptoms.end == Exited(code.into())
    };
    let (cause, reason) = match symptoms.end {
        _ if worker_exited(OUT_OF_MEMORY) => (Cause::GpuOom, Reason::WorkerOutOfMemory),
        _ if worker_exited(NON_FINITE_LOSS) => (Cause::Nan, Reason::WorkerNonFinite),
        _ if symptoms.record.is_some_and(Record::failed) => {
            (Cause::Crash, line_or(error_line, Reason::RecordFailed))
        }
        Signalled(signal @ (1 | 2 | 9 | 15)) => (Cause::Killed, Reason::KilledBy(signal)),
        Exited(code @ (129 | 130 | 137 | 143)) => (Cause::Killed, Reason::KilledUnderShell(code)),
        Signalled(signal) => (Cause::Crash, line_or(error_line, Reason::DiedOf(signal))),
        Exited(code @ (126 | 127)) => (
            Cause::BadConfig,
            line_or(error_line.or(last), Reason::NotRunnable(code)),
        ),
        Exited(code) if code != 0 => match survived {
            Some((cause, line)) if error_line.is_none() && Some(&line) == last.as_ref() => {
                (cause, Reason::Line(line))
            }
            _ => (
                Cause::Crash,
                line_or(error_line.or(last), Reason::ExitCode(code)),
            ),
        },
        _ => return survived.map_or_else(|| unreported(symptoms), from_line),
    };
    Failure::new(cause, reason)
}

/// A trial that ended well, and gave no rate.
fn unreported(symptoms: &Symptoms) -> Failure {
    if let Some(fault) = symptoms.record_error {
        return Failure::new(Cause::Crash, Reason::BadRecord(fault.clone()));
    }
    let rate_fault = symptoms.record.and_then(Record::rate_fault);
    let reason = match (rate_fault, symptoms.junk_line, symptoms.steps) {
        (Some(fault), ..) => Reason::BadRecord(fault),
        (_, Some(line), 0) => Reason::UnreadableStep(line.into()),
        (.., 0) => Reason::NoSteps,
        (.., steps) => Reason::TooFewSteps(steps),
    };
    Failure::new(Cause::BadConfig, reason)
}

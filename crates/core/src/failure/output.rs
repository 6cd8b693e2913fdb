//! Reads a trial's output for the line that explains its end.

use orchestrate_protocol::status::Cause;

use super::signs;
use crate::text;

/// Only this many of the last lines are read.
const LINES: usize = 4000;

#[derive(Debug, Default)]
pub struct Reading {
    /// The most telling line of a known kind.
    pub finding: Option<(Cause, String)>,
    /// A shortage that the program said it would go on from.
    pub survived: Option<(Cause, String)>,
    /// The last line that states an error of the program's own.
    pub error: Option<String>,
    pub last: Option<String>,
}

/// A shortage explains the errors that follow from it, wherever it stands. Lower is more telling.
fn shortage_rank(cause: Cause) -> Option<usize> {
    [
        Cause::Shm,
        Cause::OpenFiles,
        Cause::GpuOom,
        Cause::HostOom,
        Cause::BatchTooLarge,
    ]
    .iter()
    .position(|&c| c == cause)
}

pub fn is_shortage(cause: Cause) -> bool {
    shortage_rank(cause).is_some()
}

impl Reading {
    pub fn of(output: &str) -> Self {
        let mut lines: Vec<String> = output
            .rsplit(['\n', '\r'])
            .filter(|line| !line.trim().is_empty())
            .take(LINES)
            .map(text::plain)
            .collect();
        lines.reverse();
        let mut reading = Self::default();
        let mut shortages = Vec::new();
        // A sign of another kind counts only while no later error overrules it.
        let mut other: Option<(Cause, String)> = None;
        let (mut frame, mut echo, mut in_source, mut after_panic) = ("", None, false, false);
        for whole in &lines {
            // torchrun puts the rank before each line of a traceback.
            let line = whole
                .strip_prefix("[rank")
                .and_then(|rest| rest.split_once("]: "))
                .map_or(whole.as_str(), |(_, rest)| rest);
            if line.trim_start().starts_with("File \"") {
                (frame, in_source) = (line, true);
                continue;
            }
            // Quoted source code may name any error, and proves none.
            in_source &= line.starts_with("    ");
            if in_source || line.trim().is_empty() {
                continue;
            }
            let found = kind(line.trim(), frame).map(|cause| (cause, line.trim().to_owned()));
            let is_error = signs::is_error(line.trim()) || after_panic;
            after_panic = line.contains("panicked at") && line.ends_with(':');
            reading.last = Some(line.trim().to_owned());
            if !is_error && signs::is_survived(line) && !signs::is_nccl_warning(line) {
                let shortage =
                    found.filter(|(cause, _)| is_shortage(*cause) && !line.contains("Warning: "));
                reading.survived = shortage.or(reading.survived.take());
                continue;
            }
            if is_error && signs::is_echo(line) {
                echo = reading.last.clone();
            } else if is_error {
                (reading.error, other) = (reading.last.clone(), None);
            }
            match found {
                Some(found) if is_shortage(found.0) => shortages.push((!is_error, found)),
                // A launcher kills the other ranks when one fails.
                Some((Cause::Killed, _)) if reading.error.is_some() || other.is_some() => {}
                Some(found) if is_error || other.is_none() => other = Some(found),
                _ => {}
            }
        }
        // A log line about a missing file or a NaN tells nothing once the program has gone on from it.
        let recent = |line: &String| {
            lines
                .iter()
                .rev()
                .take(40)
                .any(|late| late.contains(line.as_str()))
        };
        let other = other.filter(|(cause, line)| {
            reading.error.as_ref() == Some(line) || *cause == Cause::Killed || recent(line)
        });
        let telling = shortages
            .into_iter()
            .min_by_key(|(aside, (cause, _))| (shortage_rank(*cause), *aside));
        reading.finding = telling.map(|(_, found)| found).or(other);
        reading.error = reading.error.or(echo);
        reading
    }
}

fn kind(line: &str, frame: &str) -> Option<Cause> {
    // Semaphores live in /dev/shm. Only the frame tells this from a full disk.
    let in_shm = [
        "synchronize.py",
        "shared_memory.py",
        "heap.py",
        "reductions.py",
    ]
    .iter()
    .any(|file| frame.contains(file));
    if in_shm && line.contains("No space left") {
        Some(Cause::Shm)
    } else {
        signs::kind(line)
    }
}

/// Whether the output holds a shortage that a program seldom gets over.
pub fn shows_fatal_error(output: &str) -> bool {
    Reading::of(output)
        .finding
        .is_some_and(|(cause, _)| is_shortage(cause))
}

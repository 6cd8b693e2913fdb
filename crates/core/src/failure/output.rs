//! Reads a trial's output for the line that explains its end.

use orchestrate_protocol::status::Cause;

use super::handling::handling;
use super::signs;
use crate::text;

/// Only this many of the last lines are read.
const LINES: usize = 4000;

#[derive(Debug, Default)]
pub struct OutputScan {
    /// The most telling line of a known kind.
    pub cause_line: Option<(Cause, String)>,
    /// A root cause that the program error_line it would go on from.
    pub survived: Option<(Cause, String)>,
    /// The last line that states an error of the program's own.
    pub error: Option<String>,
    pub last: Option<String>,
}

pub fn is_root_cause(cause: Cause) -> bool {
    handling(cause).root_priority.is_some()
}

impl OutputScan {
    pub fn of(output: &str) -> Self {
        let mut lines: Vec<String> = output
            .rsplit(['\n', '\r'])
            .filter(|line| !line.trim().is_empty())
            .take(LINES)
            .map(text::plain)
            .collect();
        lines.reverse();
        let mut scan = Self::default();
        let mut root_causes = Vec::new();
        // A sign of another kind counts only while no later error overrules it.
        let mut other: Option<(Cause, String)> = None;
        let (mut frame, mut secondary_error, mut in_source, mut after_panic) =
            ("", None, false, false);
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
            let found =
                cause_of_line(line.trim(), frame).map(|cause| (cause, line.trim().to_owned()));
            let is_error = signs::is_error(line.trim()) || after_panic;
            after_panic = line.contains("panicked at") && line.ends_with(':');
            scan.last = Some(line.trim().to_owned());
            if !is_error && signs::is_survived(line) && !signs::is_nccl_warning(line) {
                let root_cause =
                    found.filter(|(cause, _)| is_root_cause(*cause) && !line.contains("Warning: "));
                scan.survived = root_cause.or(scan.survived.take());
                continue;
            }
            if is_error && signs::is_secondary_error(line) {
                secondary_error = scan.last.clone();
            } else if is_error {
                (scan.error, other) = (scan.last.clone(), None);
            }
            match found {
                Some(found) if is_root_cause(found.0) => root_causes.push((!is_error, found)),
                // A launcher kills the other ranks when one fails.
                Some((Cause::Killed, _)) if scan.error.is_some() || other.is_some() => {}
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
            scan.error.as_ref() == Some(line) || *cause == Cause::Killed || recent(line)
        });
        let root_cause = root_causes
            .into_iter()
            .min_by_key(|(is_only_logged, (cause, _))| {
                (handling(*cause).root_priority, *is_only_logged)
            });
        scan.cause_line = root_cause.map(|(_, found)| found).or(other);
        scan.error = scan.error.or(secondary_error);
        scan
    }
}

fn cause_of_line(line: &str, frame: &str) -> Option<Cause> {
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
        return Some(Cause::Shm);
    }
    // CUDA words a lack of pinned host memory as it does a lack of the GPU's.
    let is_pinning = frame.contains("pin_memory.py") && frame.ends_with("in pin_memory");
    match signs::cause_of_line(line) {
        Some(Cause::GpuOom) if is_pinning => Some(Cause::HostOom),
        cause => cause,
    }
}

/// Whether the output holds a root cause.
pub fn shows_fatal_error(output: &str) -> bool {
    OutputScan::of(output)
        .cause_line
        .is_some_and(|(cause, _)| is_root_cause(cause))
}

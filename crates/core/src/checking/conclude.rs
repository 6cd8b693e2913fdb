//! Settles a trial's checks once it has ended, and says whether its cell is to blame for a failure in one.

use orchestrate_protocol::checks::{Check, Kind, Rung, Standing, Why};
use orchestrate_protocol::status::Cause;

use super::Progress;
use crate::failure::{Failure, ProcessEnd, Reason};
use crate::outcome::{Memory, Outcome, VramSource};
use crate::sampled::Sampled;
use crate::stats::higher;

fn is_lack_of_room(cause: Cause) -> bool {
    use Cause::{BatchTooLarge, GpuOom, HostOom, OpenFiles, Shm};
    matches!(cause, GpuOom | HostOom | Shm | OpenFiles | BatchTooLarge)
}

impl Progress {
    /// The failure that ended the trial, unless it says nothing of the cell. Either way, the check that
    /// was under way is settled.
    pub fn blame(&mut self, failure: Option<Failure>, end: &ProcessEnd) -> Option<Failure> {
        let cause = failure.as_ref().map(|it| it.cause);
        let why = match (cause, end) {
            (None, ProcessEnd::Measured) | (Some(Cause::TooSlow | Cause::Hang), _) => {
                Why::OutOfTime
            }
            (None, _) => Why::ScriptEnded,
            (Some(_), _) => Why::ScriptFailed,
        };
        let mut is_to_blame = !self.has_begun || cause.is_some_and(is_lack_of_room);
        for check in self.checks.values_mut() {
            if check.result == Standing::Trying {
                let has_failed = settle(check, cause, why);
                is_to_blame = !self.has_begun || has_failed && !check.is_beyond_batch;
            }
        }
        if self.has_begun {
            for kind in [
                Kind::WorstBatch,
                Kind::LastBatch,
                Kind::Evaluation,
                Kind::NextEpoch,
            ] {
                let check = self.checks.entry(kind);
                let check = check.or_insert_with(|| Check::new(kind, Standing::NotChecked, why));
                if check.result == Standing::NotChecked {
                    check.why.get_or_insert(why);
                }
            }
        }
        failure.filter(|_| is_to_blame)
    }
}

/// Gives a check that was under way its result, and says whether it failed.
fn settle(check: &mut Check, cause: Option<Cause>, why: Why) -> bool {
    let is_as_in_a_run = check.trying == check.samples && check.margin.is_none();
    let is_reading = check.check == Kind::WorstBatch && check.trying.is_none();
    let has_failed = match (cause, check.check) {
        _ if is_reading => false,
        (Some(cause), _) if is_lack_of_room(cause) => true,
        (Some(Cause::Crash | Cause::BadConfig), Kind::LastBatch) => true,
        // As when the longest text is too long for the model.
        (Some(Cause::Crash | Cause::BadConfig), Kind::WorstBatch) if is_as_in_a_run => {
            check.is_beyond_batch = true;
            true
        }
        _ => false,
    };
    // Metrics may fail on an evaluation that was cut short, when its batches have all come through.
    let came_through = check.check == Kind::Evaluation
        && check
            .rungs
            .last()
            .is_some_and(|rung| Some(rung.samples) == check.samples);
    (check.result, check.why) = match (has_failed, came_through) {
        (true, _) => (Standing::Failed, None),
        (false, true) => (Standing::Passed, None),
        (false, false) => (Standing::NotChecked, Some(why)),
    };
    check.cause = cause.filter(|_| has_failed);
    has_failed
}

/// The trial's checks. What they needed counts towards the cell's peaks.
pub fn conclude(progress: Progress, out: &mut Outcome, sampled: &Sampled) -> Vec<Check> {
    let mut checks: Vec<Check> = progress.checks.into_values().collect();
    for check in &mut checks {
        for rung in check.rungs.iter().filter(|_| !check.is_beyond_batch) {
            reserve(&mut out.memory, rung);
        }
        if check.check == Kind::HostMemory {
            foresee_ram(check, out, sampled);
        }
    }
    checks
}

fn reserve(memory: &mut Memory, rung: &Rung) {
    let Some(mb) = rung.vram_mb else { return };
    memory.saw_vram(Some(mb + memory.context_mb()), VramSource::Trial);
    memory.peak_reserved_mb = higher(memory.peak_reserved_mb, Some(mb));
    let gaps = rung.allocated_mb.map(|tensors| mb - tensors);
    memory.peak_allocated_mb = higher(memory.peak_allocated_mb, rung.allocated_mb);
    memory.peak_fragmented_mb = memory
        .peak_fragmented_mb
        .map(|known| known.max(gaps.unwrap_or(0.0)));
}

fn foresee_ram(check: &mut Check, out: &mut Outcome, sampled: &Sampled) {
    check.ram_mb = out.memory.peak_ram_mb;
    check.other_ram_mb = Some(sampled.other_ram_mb.round()).filter(|&mb| Some(mb) > check.ram_mb);
    let mb = check.ram_mb.unwrap_or(0.0) + check.growth_mb.unwrap_or(0.0);
    if let Some(limit) = sampled.ram_limit
        && mb > limit.mb()
        && out.succeeded()
    {
        (check.result, check.cause) = (Standing::Failed, Some(Cause::HostOom));
        out.result = Err(Failure::new(
            Cause::HostOom,
            Reason::RamForeseen { mb, limit },
        ));
    }
}

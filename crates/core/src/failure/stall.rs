//! Tells a trial that has hung from one that is importing or compiling.
//!
//! A hung trial nearly always sleeps, and a slow start nearly always works. So a trial that
//! neither computes, reads nor prints gets little time, and a busy one gets a lot.

use orchestrate_protocol::status::Cause;

use super::{Failure, Reason};

/// What the supervisor has seen of a trial. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub has_stepped: bool,
    /// Since the last step or evaluation, or the start.
    pub since_progress: f64,
    /// Since it last computed, read or printed.
    pub idle: f64,
    /// The longest time between two steps so far.
    pub longest_gap: f64,
    pub printed_fatal_error: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StallLimits {
    /// The user's limit on time without progress, which replaces all others.
    pub stall_timeout: Option<f64>,
    /// The longest that an earlier trial took to its first step, or to its record.
    pub known_startup: Option<f64>,
    /// Whether the trial may report only when it ends.
    pub may_be_silent: bool,
}

/// Importing a large framework and loading a model take less than this many seconds.
const USUAL_START: f64 = 30.0;

impl Activity {
    /// Whether a job that has never been seen to step has worked for so long that the user should know.
    pub fn is_busy_unseen(&self, elapsed: f64, limits: &StallLimits) -> bool {
        let is_unknown = limits.known_startup.is_none() && !limits.may_be_silent;
        is_unknown && !self.has_stepped && elapsed - self.idle > USUAL_START
    }

    /// The failure, if the trial counts as hung.
    pub fn hang(&self, limits: &StallLimits) -> Option<Failure> {
        let (idle_limit, busy_limit) = match (self.has_stepped, limits.known_startup) {
            (true, _) => (
                (10.0 * self.longest_gap).max(60.0),
                (20.0 * self.longest_gap).max(1200.0),
            ),
            (false, known) => {
                let busy: f64 = if limits.may_be_silent {
                    4.0 * 3600.0
                } else {
                    3600.0
                };
                (
                    known.map_or(600.0, |seconds| (5.0 * seconds).max(120.0)),
                    busy.max(5.0 * known.unwrap_or(0.0)),
                )
            }
        };
        let idle_limit = if self.printed_fatal_error {
            (3.0 * self.longest_gap).max(10.0)
        } else {
            idle_limit
        };
        let hung = match limits.stall_timeout {
            Some(limit) => self.since_progress > limit,
            None => {
                self.idle.min(self.since_progress) > idle_limit || self.since_progress > busy_limit
            }
        };
        let (seconds, has_stepped) = (self.since_progress, self.has_stepped);
        hung.then(|| {
            Failure::new(
                Cause::Hang,
                Reason::Stalled {
                    seconds,
                    has_stepped,
                },
            )
        })
    }

    /// What to call a trial that ran into `--timeout` after `elapsed` seconds.
    pub fn timeout_cause(&self, elapsed: f64) -> Cause {
        let stalled = match self.has_stepped {
            true => {
                self.since_progress
                    > (3.0 * self.longest_gap)
                        .max(0.25 * elapsed)
                        .min(60.0 + self.longest_gap)
            }
            false => self.idle > (0.4 * elapsed).min(60.0),
        };
        if stalled { Cause::Hang } else { Cause::TooSlow }
    }
}

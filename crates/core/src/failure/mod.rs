//! Why a trial failed. `classify` decides it, and `orchestrate_report::failure` puts it into words.

mod caught;
mod classify;
mod handling;
mod output;
mod remedy;
mod signs;
mod stall;

use itertools::Itertools;
use orchestrate_protocol::record::RecordFault;
use orchestrate_protocol::status::{Cause, Status};

use crate::cell::Cell;

pub use caught::{Caught, printed_oom};
pub use classify::{ProcessEnd, Symptoms, classify};
pub use handling::{Crowding, handling};
pub use output::shows_fatal_error;
pub use remedy::Remedy;
pub use stall::{Activity, StallLimits};

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    pub reason: Reason,
    /// `None` where the cause's general advice is all that can be given.
    pub remedy: Option<Remedy>,
}

/// What showed the failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// A line that the trial printed. Any other reason becomes a line too, before it is stored.
    Line(String),
    /// An error that the job caught, and went on from.
    Caught(String),
    NotStarted {
        program: String,
        error: String,
    },
    NotRunnable(i32),
    ExitCode(i32),
    DiedOf(i32),
    KilledBy(i32),
    /// The exit code by which a shell tells of a signal.
    KilledUnderShell(i32),
    KernelOomKill,
    /// It filled a GPU whose driver raises no error for that.
    Spilled,
    OverRamLimit {
        used_mb: f64,
        limit: RamLimit,
    },
    /// What the job will take once its workers have copied their pages.
    RamForeseen {
        mb: f64,
        limit: RamLimit,
    },
    TimedOut {
        seconds: f64,
        steps: u64,
    },
    Stalled {
        seconds: f64,
        has_stepped: bool,
    },
    EventFlood,
    NonFiniteSince(u64),
    WorkerOutOfMemory,
    WorkerNonFinite,
    RecordSays(Status),
    RecordFailed,
    BadRecord(RecordFault),
    /// The first line of the events file that is no event.
    UnreadableStep(String),
    NoSteps,
    /// It ran a model over a loader's batches, and ended without training.
    OnlyInferred,
    TooFewSteps(u64),
    NoLoader,
    RuledOutBy(Cell),
    OutOfBudget,
}

/// The MiB of host memory that a trial may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RamLimit {
    /// `--max-ram`.
    Given(f64),
    /// A slot's part of what is free.
    Shared(f64),
    Free(f64),
}

impl RamLimit {
    pub fn mb(self) -> f64 {
        let (Self::Given(mb) | Self::Shared(mb) | Self::Free(mb)) = self;
        mb
    }
}

impl Failure {
    pub fn new(cause: Cause, reason: Reason) -> Self {
        let remedy = Remedy::of(cause, &reason);
        Self {
            cause,
            reason,
            remedy,
        }
    }

    pub fn line(&self) -> Option<&str> {
        match &self.reason {
            Reason::Line(line) => Some(line),
            _ => None,
        }
    }

    /// Its line without the numbers, so that one mistake reads the same in every cell.
    pub fn signature(&self) -> String {
        let line = self.line().unwrap_or_default();
        // Python adds its guess at a misspelt name in the main process, but not in a loader's worker.
        let error = line.split_once(". Did you mean").map_or(line, |it| it.0);
        error
            .split_whitespace()
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
            .join(" ")
    }

    /// Whether the batch was too large for the dataset, and not for a kernel.
    pub fn is_lack_of_data(&self) -> bool {
        self.cause == Cause::BatchTooLarge && self.line().is_some_and(signs::mentions_data)
    }
}

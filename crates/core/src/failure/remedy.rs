//! The next step for a failure, where its reason tells more than its cause does.

use orchestrate_protocol::status::Cause;
use serde::{Deserialize, Serialize};

use super::{RamLimit, Reason, signs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    RaiseRamLimit,
    WaitForFirstStep,
    UnquoteCommand,
    NameInterpreter,
    ReportSteps,
    TrainLonger,
    PassBatchSize,
    LoadProbe,
    InstallModule,
    UseWorkers,
    FreeDisk,
    MendReport,
    GiveTerminal,
    GiveInput,
    NewerDriver,
    OlderCuda,
}

impl Remedy {
    pub(super) fn of(cause: Cause, reason: &Reason) -> Option<Self> {
        match reason {
            Reason::OverRamLimit {
                limit: RamLimit::Given(_),
                ..
            } => Some(Self::RaiseRamLimit),
            Reason::TimedOut { steps: 0, .. } if cause == Cause::TooSlow => {
                Some(Self::WaitForFirstStep)
            }
            Reason::NotStarted { program, .. } => Self::of_program(program),
            Reason::BadRecord(_) | Reason::UnreadableStep(_) => Some(Self::MendReport),
            Reason::NoSteps | Reason::OnlyInferred => Some(Self::ReportSteps),
            Reason::TooFewSteps(_) => Some(Self::TrainLonger),
            Reason::NoLoader => Some(Self::PassBatchSize),
            Reason::Line(line) => {
                Self::of_printed(cause, line).or(Self::of_first_release(cause, line))
            }
            _ => None,
        }
    }

    /// What only an earlier line of the output shows.
    pub(super) fn of_output(cause: Cause, output: &str) -> Option<Self> {
        (cause == Cause::Crash && signs::lacks_terminal(output)).then_some(Self::GiveTerminal)
    }

    fn of_program(program: &str) -> Option<Self> {
        if program.contains(' ') {
            Some(Self::UnquoteCommand)
        } else {
            program.ends_with(".py").then_some(Self::NameInterpreter)
        }
    }

    fn of_printed(cause: Cause, line: &str) -> Option<Self> {
        match cause {
            Cause::BadConfig if signs::is_missing_module(line) => Some(Self::InstallModule),
            Cause::BadConfig if signs::needs_workers(line) => Some(Self::UseWorkers),
            Cause::BadConfig if signs::is_from_probe(line) => Some(Self::LoadProbe),
            Cause::BadConfig if signs::is_old_driver(line) => Some(Self::NewerDriver),
            Cause::BadConfig if signs::is_old_gpu(line) => Some(Self::OlderCuda),
            Cause::Crash if signs::is_end_of_input(line) => Some(Self::GiveInput),
            Cause::Crash if signs::is_full_disk(line) => Some(Self::FreeDisk),
            _ => None,
        }
    }

    /// The first release stored no remedy, only its own error lines. This list never grows.
    fn of_first_release(cause: Cause, line: &str) -> Option<Self> {
        if let Some(rest) = line.strip_prefix("could not start `") {
            return Self::of_program(rest.split_once('`')?.0);
        }
        match cause {
            Cause::HostOom if line.ends_with("(--max-ram)") => Some(Self::RaiseRamLimit),
            Cause::TooSlow if line.ends_with(" and 0 steps") => Some(Self::WaitForFirstStep),
            Cause::BadConfig if line.starts_with("the command exited with 0,") => {
                Some(Self::ReportSteps)
            }
            Cause::BadConfig if line.starts_with("the trial ended after") => {
                Some(Self::TrainLonger)
            }
            Cause::BadConfig if line.starts_with("no DataLoader fed") => Some(Self::PassBatchSize),
            _ => None,
        }
    }
}

//! All that sets one command that runs trials apart from another, on the command line.

use clap::Arg;
use orchestrate_common::error::Result;
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::job::Job;
use orchestrate_core::plan::Plan;
use orchestrate_report::Format;
use orchestrate_store::StoredRun;

use super::options::Options;

pub trait RunCommand {
    /// Those of the shared options that not every command takes, and this one does.
    fn own_flags(&self) -> &[&str];

    /// Fits an option's help to the command.
    fn help(&self, arg: Arg) -> Arg {
        arg
    }

    /// Checks the options and completes the job. `flags` is the layer that was typed.
    fn prepare(&self, _flags: &Options, _options: &Options, _job: &mut Job) -> Result<()> {
        Ok(())
    }

    fn space(&self, options: &Options, hardware: &Hardware) -> Result<Space>;

    fn adapt_plan(&self, _options: &Options, _plan: &mut Plan) {}

    /// Prints the report, and returns whether it holds an answer.
    fn print(&self, run: StoredRun, output: Output) -> Result<bool>;
}

/// How a report is printed, and when.
#[derive(Clone, Copy)]
pub struct Output {
    pub format: Format,
    pub details: bool,
    pub occasion: Occasion,
}

/// When a report is printed.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The run has its answer, or has spent its budget.
    Finished,
    CutShort,
    /// For `report`, which also shows what earlier ranges left in the folder.
    Report,
}

//! The commands. Each returns its exit code.

mod compare;
mod completions;
mod doctor;
mod estimate;
mod monitor;
mod report;
mod search;
mod setup_worker;

use orchestrate_core::plan::Mode;

use crate::error::Result;
use crate::settings::{Command, Request};

pub async fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Grid(args) => search::run(Request::new(Mode::Grid, args)?).await,
        Command::Tune(args) => search::run(Request::new(Mode::Tune, args)?).await,
        Command::Resume(args) => search::resume(args).await,
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Vram(args) => search::run(Request::new(Mode::Vram, args)?).await,
        Command::Validate(args) => search::run(Request::new(Mode::Validate, args)?).await,
        Command::Estimate(args) => estimate::run(&args),
        Command::Monitor(args) => monitor::run(&args),
        Command::Doctor(args) => doctor::run(&args).await,
        Command::Completions { shell } => completions::run(shell),
        Command::SetupWorker(args) => setup_worker::run(&args),
    }
}

//! The commands. Each returns its exit code.

mod compare;
mod report;
mod search;

pub use compare::CompareArgs;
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
    }
}

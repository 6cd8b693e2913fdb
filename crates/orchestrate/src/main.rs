//! The `orchestrate` command. `docs/architecture.md` shows how the crates fit together.

mod cli;
mod commands;
mod help;
mod options_page;
mod settings;

use std::process::ExitCode;

use clap::CommandFactory;
use orchestrate_common::error::Error;
use orchestrate_common::say;
use orchestrate_report::page;
use orchestrate_run::{launch, slurm};

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    let helper = launch::guardian::main_if_asked(&args);
    if let Some(code) = helper.or_else(|| orchestrate_sandbox::main_if_asked(&args)) {
        return code;
    }
    say::honour_no_color();
    let work = async {
        match &args[..] {
            [_, role, round] if role == slurm::job::ROLE => slurm::job::run(round.into()).await,
            [_, role] if role == options_page::ROLE => {
                page::print(&options_page::render(&cli::Cli::command())).map(|()| 0)
            }
            _ => help::parse::<cli::Cli>(&args)?.run().await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = match runtime {
        Ok(runtime) => runtime.block_on(work),
        Err(cause) => Err(Error::system("start the event loop", &cause)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        say::error(&error);
        error.exit_code
    }))
}

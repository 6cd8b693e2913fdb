//! The `orchestrate` command. `docs/architecture.md` shows how its folders fit together.

mod carried;
mod commands;
mod error;
mod files;
mod install;
mod launch;
mod render;
mod run;
mod settings;
mod slurm;
mod store;
mod supervise;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    if let Some(code) = launch::guardian::main_if_asked(&args) {
        return code;
    }
    render::say::honour_no_color();
    let work = async {
        match &args[..] {
            [_, role, round] if role == slurm::job::ROLE => slurm::job::run(round.into()).await,
            _ => commands::dispatch(settings::parse(args).command).await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = match runtime {
        Ok(runtime) => runtime.block_on(work),
        Err(cause) => Err(error::Error::system("start the event loop", &cause)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        render::say::error(&error);
        error.exit_code
    }))
}

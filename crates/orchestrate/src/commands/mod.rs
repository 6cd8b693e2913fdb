//! The commands, each under its own name. Each returns its exit code.

pub mod compare;
pub mod completions;
pub mod doctor;
pub mod estimate;
mod grid;
mod ladder;
pub mod monitor;
mod ranking;
pub mod report;
pub mod resume;
pub mod setup_worker;
pub mod trials;
mod tune;
mod validate;
mod vram;

use clap::Arg;
use orchestrate_common::error::{Error, Result};
use orchestrate_core::plan::Mode;

use crate::settings::{Options, RunCommand};

fn run_command(mode: Mode) -> &'static dyn RunCommand {
    match mode {
        Mode::Grid => &grid::Grid,
        Mode::Tune => &tune::Tune,
        Mode::Vram => &vram::Vram,
        Mode::Validate => &validate::Validate,
    }
}

/// The command that has this flag, if this one does not.
fn other_owner(mode: Mode, flag: &str) -> Option<Mode> {
    let owns = |mode: &Mode| run_command(*mode).own_flags().contains(&flag);
    if owns(&mode) {
        return None;
    }
    [Mode::Grid, Mode::Tune, Mode::Vram, Mode::Validate]
        .into_iter()
        .find(owns)
}

/// Fits the help of the shared options to a command.
pub fn help_for(mode: Mode) -> impl Fn(Arg) -> Arg {
    move |arg| {
        let is_anothers = other_owner(mode, arg.get_id().as_str()).is_some();
        run_command(mode).help(arg.hide(is_anothers))
    }
}

/// Refuses flags that the command would ignore. The config file serves every command, so it may hold them.
fn check_flags(mode: Mode, flags: &Options) -> Result<()> {
    for flag in flags.given().keys() {
        if let Some(owner) = other_owner(mode, flag) {
            let flag = flag.replace('_', "-");
            return Err(Error::input(
                format!("--{flag} is an option of `orchestrate {owner}`"),
                "leave it out; your command's own options go after the `--`",
            ));
        }
    }
    Ok(())
}

//! `--help` fits a screen, and names the options that it leaves to `--help-all`.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};

use super::Cli;

/// Exits on bad usage, and after printing help.
pub fn parse(args: Vec<OsString>) -> Cli {
    let matches = Cli::command().mut_subcommands(fit).get_matches_from(args);
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn fit(command: Command) -> Command {
    let left_out = command.get_arguments().filter(|arg| arg.is_hide_short_help_set() && !arg.is_hide_set());
    let names: Vec<String> = left_out.filter_map(Arg::get_long).map(|name| format!("--{name}")).collect();
    let example = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let brief = Arg::new("help").short('h').long("help").action(ArgAction::HelpShort).help("Print help");
    let command = command.disable_help_flag(true).arg(brief);
    if names.is_empty() {
        return command;
    }
    command
        .arg(Arg::new("help-all").long("help-all").action(ArgAction::HelpLong).hide(true))
        .after_help(format!("--help-all also explains {}\n\n{example}", names.join(" ")))
        .after_long_help(example)
}

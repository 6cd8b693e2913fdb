//! `--help` fits a screen, and leaves the rarer options to `--help-all`.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Command, Parser};
use orchestrate_common::error::{Error, Result};

/// Exits on bad usage, and after printing help.
pub fn parse<Cli: Parser>(args: &[OsString]) -> Result<Cli> {
    let matches = Cli::command()
        .mut_subcommands(fit)
        .try_get_matches_from(args);
    match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => Ok(cli),
        Err(error) if error.use_stderr() => {
            with_missing_dashes(error, &Cli::command(), args).exit()
        }
        Err(help) => {
            if let Err(error) = help.print()
                && error.kind() != std::io::ErrorKind::BrokenPipe
            {
                return Err(Error::file("write", Path::new("the help"), &error));
            }
            std::process::exit(0)
        }
    }
}

/// A stray word is most likely the start of the user's own command.
fn with_missing_dashes(mut error: clap::Error, cli: &Command, args: &[OsString]) -> clap::Error {
    let command = args.get(1).and_then(|name| cli.find_subcommand(name));
    if error.kind() == ErrorKind::UnknownArgument
        && command.is_some_and(|command| command.get_arguments().any(Arg::is_last_set))
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && !word.starts_with('-')
    {
        let tip = format!("if your command starts here, write `-- {word}`");
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error
}

fn fit(command: Command) -> Command {
    let left_out = command
        .get_arguments()
        .filter(|arg| arg.is_hide_short_help_set() && !arg.is_hide_set());
    let names: Vec<String> = left_out
        .filter_map(Arg::get_long)
        .map(|name| format!("--{name}"))
        .collect();
    let brief = Arg::new("help")
        .short('h')
        .long("help")
        .action(ArgAction::HelpShort);
    let all = Arg::new("help-all")
        .long("help-all")
        .action(ArgAction::HelpLong)
        .hide(true);
    let about = if names.is_empty() {
        "Print help"
    } else {
        "Print help; --help-all has more options"
    };
    let command = command
        .disable_help_flag(true)
        .arg(brief.help(about))
        .arg(all);
    // `vram` and `validate` share these options, but seldom need them.
    if !["grid", "tune", "resume"].contains(&command.get_name()) {
        return command;
    }
    let example = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    command
        .after_help(format!("More: {}\n\n{example}", names.join(" ")))
        .after_long_help(example)
}

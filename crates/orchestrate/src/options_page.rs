//! Writes `docs/reference/options.md` from the command line's definition. `just snapshots` runs it.

use clap::{Arg, Command};

/// The only argument of the command that prints the page.
pub const ROLE: &str = "--options-page";

const INTRODUCTION: &str = "\
<!-- Generated from the command line's definition by `just snapshots`. -->
# Options

Every command takes `-v`, which shows each decision and its reason, and `--help`. The [reference](usage.md#options)
says how values are written, and where each option is explained.
";

pub fn render(cli: &Command) -> String {
    let mut page = INTRODUCTION.to_owned();
    let grid = cli.find_subcommand("grid").expect("it is a command");
    let of_grid: Vec<String> = shown(grid).map(row).collect();
    for command in cli.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
        page += &format!("\n## {name}\n\n{about}.\n");
        let mut rows: Vec<String> = shown(command).map(row).collect();
        let shared = rows.iter().filter(|row| of_grid.contains(row)).count();
        if name != "grid" && 2 * shared > of_grid.len() {
            rows.retain(|row| !of_grid.contains(row));
            page += &like_grid(command, grid);
        }
        if !rows.is_empty() {
            page += "\n| Option | Meaning | Default |\n|---|---|---|\n";
            page += &rows.concat();
        }
    }
    page
}

fn shown(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_hide_set())
}

fn like_grid(command: &Command, grid: &Command) -> String {
    let lacking = shown(grid).filter(|arg| shown(command).all(|own| own.get_id() != arg.get_id()));
    let lacking: Vec<String> = lacking.map(|arg| format!("`{}`", name(arg))).collect();
    let but = if lacking.is_empty() {
        String::new()
    } else {
        format!(" except {}", lacking.join(", "))
    };
    format!("It takes the options of [`grid`](#grid){but}. These are its own, or differ:\n")
}

fn name(arg: &Arg) -> String {
    let positional = || arg.get_id().as_str().to_uppercase();
    arg.get_long()
        .map_or_else(positional, |long| format!("--{long}"))
}

fn row(arg: &Arg) -> String {
    let mut usage = name(arg);
    let mut choices = Vec::new();
    if arg.get_action().takes_values() {
        if let (Some(_), Some([value, ..])) = (arg.get_long(), arg.get_value_names()) {
            usage += &format!(" {value}");
        }
        let values = arg.get_possible_values().into_iter();
        choices.extend(values.map(|value| format!("`{}`", value.get_name())));
    }
    let help = arg.get_help().unwrap_or_default().to_string();
    let (meaning, default) = match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning, default.trim_end_matches(']').into()),
        None => {
            let first = arg.get_default_values().first();
            (
                &*help,
                first.map(|it| it.to_string_lossy()).unwrap_or_default(),
            )
        }
    };
    let choices = if choices.is_empty() || arg.is_hide_possible_values_set() {
        String::new()
    } else {
        format!(": {}", choices.join(", "))
    };
    let cells = [
        format!("`{usage}`"),
        format!("{meaning}{choices}"),
        default.into(),
    ];
    format!(
        "| {} |\n",
        cells.map(|it| it.replace('|', "\\|")).join(" | ")
    )
}

//! The config file. Each key is read by the parser of the flag with its name, so the two cannot drift apart.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::{Arg, CommandFactory, Parser};
use itertools::Itertools;
use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files;
use toml::{Spanned, Value};

use super::options::Options;
use super::spelling::nearest;

const MAX_BYTES: u64 = 1024 * 1024;

#[derive(Debug, Default)]
pub struct Config {
    pub options: Options,
    pub command: Vec<String>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

pub fn read(path: &Path) -> Result<Config> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .on("read the config file", path)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::input(
            format!("{} is larger than the limit of 1 MiB", path.display()),
            "check that --config names a TOML file",
        ));
    }
    let text = files::decode(&bytes).ok_or_else(|| {
        Error::input(
            format!("{} is not UTF-8 text", path.display()),
            "save it as UTF-8",
        )
    })?;
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut config = parse(&text).map_err(|(offset, message, hint)| {
        let line = text
            .as_bytes()
            .iter()
            .take(offset)
            .filter(|&&byte| byte == b'\n')
            .count()
            + 1;
        Error::input(format!("{}, line {line}: {message}", path.display()), hint)
    })?;
    config.options = config.options.anchored(path.parent().unwrap_or(path))?;
    Ok(config)
}

/// The place in the text, the cause and the next step.
type Fault = (usize, String, String);

fn parse(text: &str) -> std::result::Result<Config, Fault> {
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let hint =
            "the file is TOML, where ranges and words go in plain quotes: batch = \"8..256\"";
        (
            error.span().map_or(0, |span| span.start),
            error.message().trim().to_owned(),
            hint.to_owned(),
        )
    })?;
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let flags = Flags::command();
    let mut config = Config::default();
    let mut seen = BTreeMap::new();
    for (key, value) in entries {
        let fault = |message: String, hint: &str| (key.span().start, message, hint.to_owned());
        let name = key.get_ref().trim().to_lowercase().replace(['_', ' '], "-");
        if name == "command" {
            config.command = command(&value).ok_or_else(|| {
                fault(
                    "`command` is not a list of words".into(),
                    "write command = [\"python\", \"train.py\"]",
                )
            })?;
            continue;
        }
        let name = match name.as_str() {
            "worker" if value.is_table() => "set",
            "axes" => "axis",
            name => name,
        };
        let is_named = |flag: &&Arg| {
            flag.get_long() == Some(name)
                || flag
                    .get_all_aliases()
                    .is_some_and(|all| all.contains(&name))
        };
        let Some(flag) = flags.get_arguments().find(is_named) else {
            let known = flags.get_arguments().filter_map(Arg::get_long).chain([
                "command",
                "num-workers",
                "batch-size",
            ]);
            let hint = match nearest(name, known) {
                _ if value.is_table() => "options stand at the top of the file; the only tables are [worker] and [axis]".into(),
                Some("num-workers") => "did you mean `workers`?".into(),
                Some("batch-size") => "did you mean `batch`?".into(),
                Some(near) => format!("did you mean `{}`?", near.replace('-', "_")),
                None => "the keys are the flags of `orchestrate grid --help`; the worker's settings go under [worker]".into(),
            };
            return Err(fault(format!("unknown key `{key}`"), &hint));
        };
        if let Some(twin) = seen.insert(flag.get_id().clone(), key.get_ref().clone()) {
            return Err(fault(
                format!("`{key}` and `{twin}` are the same option"),
                "keep one of them",
            ));
        }
        let hint = format!(
            "`{key}` takes what --{} takes: {}",
            flag.get_long().unwrap_or(name),
            flag.get_help().unwrap_or_default()
        );
        let layer = words(flag, &value)
            .and_then(|words| Flags::try_parse_from(words).map_err(|error| why(&error)));
        let layer = layer.map_err(|why| fault(format!("`{key}`: {why}"), &hint))?;
        config.options = layer.options.over(config.options);
    }
    Ok(config)
}

fn why(error: &clap::Error) -> String {
    let first_line = || {
        error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ")
            .to_owned()
    };
    std::error::Error::source(error).map_or_else(first_line, ToString::to_string)
}

fn command(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::String(line) => shlex::split(line),
        Value::Array(words) => words
            .iter()
            .map(|word| (!word.is_table() && !word.is_array()).then(|| flat(word)))
            .collect(),
        _ => None,
    }
}

fn flat(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(flat).join(","),
        other => other.to_string(),
    }
}

/// The command-line words that say what the value says.
fn words(flag: &Arg, value: &Value) -> std::result::Result<Vec<String>, String> {
    let long = flag.get_long().unwrap_or_default();
    let repeats = matches!(flag.get_action(), clap::ArgAction::Append);
    match value {
        _ if !flag.get_action().takes_values() => match flat(value).to_lowercase().as_str() {
            "true" | "yes" => Ok(vec![format!("--{long}")]),
            "false" | "no" => Ok(Vec::new()),
            _ => Err("write true or false".into()),
        },
        Value::Table(table) if repeats => Ok(table
            .iter()
            .map(|(key, value)| format!("--{long}={key}={}", flat(value)))
            .collect()),
        Value::Array(items) if repeats => Ok(items
            .iter()
            .map(|item| format!("--{long}={}", flat(item)))
            .collect()),
        Value::Table(_) => Err("it takes a value, not a table".into()),
        _ => Ok(vec![format!("--{long}={}", flat(value).trim())]),
    }
}

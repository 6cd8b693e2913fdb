//! Gets the probe into Python interpreters, and notices when it cannot get in.

use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::digest;

use crate::embedded::{self, ProbeSources, cache_dir};

/// Unpacks the probe into the user's cache, or into the run folder if there is none to write to.
pub fn unpack(run_dir: &Path) -> Result<PathBuf> {
    let into = |parent: &Path| {
        let home = parent.join(format!(
            "probe-{}",
            digest(&embedded::hashes::<ProbeSources>())
        ));
        embedded::unpack::<ProbeSources>(&home).map(|()| home)
    };
    match cache_dir().map(|cache| into(&cache)) {
        Some(Ok(home)) => Ok(home),
        _ => into(run_dir).on("unpack the Python probe into", run_dir),
    }
}

pub fn is_python(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    name.strip_prefix("python").is_some_and(|version| {
        version
            .chars()
            .all(|c| c.is_ascii_digit() || ".dt".contains(c))
    })
}

/// The first of an interpreter's own options that makes it skip the probe.
fn isolating_flag<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<char> {
    while let Some(flags) = arguments.next()?.strip_prefix('-') {
        let Some(at) = flags.find(['I', 'E', 'S', 'c', 'm', 'W', 'X', '-']) else {
            continue;
        };
        match flags[at..].chars().next()? {
            'c' | 'm' => break,
            'W' | 'X' if at + 1 == flags.len() => _ = arguments.next(),
            'W' | 'X' | '-' => {}
            flag => return Some(flag),
        }
    }
    None
}

fn cannot_load(why: &str, mend: &str) -> Error {
    Error::input(
        format!(
            "the probe cannot load into this Python command, so your files would not be protected: {why}"
        ),
        format!("{mend}, or pass --no-protect to run without the probe"),
    )
}

fn check(flag: Option<char>, keeps_path: bool) -> Result<()> {
    match flag {
        Some(flag) => Err(cannot_load(
            &format!("python -{flag} skips it"),
            &format!("drop -{flag}"),
        )),
        None if !keeps_path => Err(cannot_load(
            "the command replaces PYTHONPATH",
            "add to it instead, as in PYTHONPATH=src:$PYTHONPATH",
        )),
        None => Ok(()),
    }
}

/// Refuses a command that plainly starts Python without the probe.
pub fn check_command(command: &[String]) -> Result<()> {
    let inline = command
        .first()
        .is_some_and(|program| program.ends_with("sh"));
    let words: Vec<&str> = command
        .iter()
        .flat_map(|word| {
            if inline {
                word.split_whitespace().collect()
            } else {
                vec![word.as_str()]
            }
        })
        .collect();
    let Some(at) = words.iter().position(|word| is_python(word)) else {
        return Ok(());
    };
    let replaces = |word: &&str| {
        word.strip_prefix("PYTHONPATH=")
            .is_some_and(|value| !value.contains("PYTHONPATH"))
    };
    let clears = |pair: &[&str]| {
        matches!(
            pair,
            ["env", "-i"] | ["-u" | "unset", "PYTHONPATH" | "PYTHONPATH;"]
        )
    };
    check(
        isolating_flag(words[at + 1..].iter().copied()),
        !words[..at].iter().any(replaces) && !words[..at].windows(2).any(clears),
    )
}

/// Refuses a running interpreter that a wrapper has started without the probe.
pub fn check_process(pid: u32, probe: &Path) -> Result<()> {
    let read = |file: &str| {
        std::fs::read(format!("/proc/{pid}/{file}"))
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .unwrap_or_default()
    };
    let (command, environment) = (read("cmdline"), read("environ"));
    let mut words = command.split('\0');
    if !words.next().is_some_and(is_python) || environment.is_empty() {
        return Ok(());
    }
    let path = environment
        .split('\0')
        .find_map(|variable| variable.strip_prefix("PYTHONPATH="));
    let mut folders = path.unwrap_or_default().split(':').map(Path::new);
    let first_hook =
        folders.find(|folder| folder.is_absolute() && folder.join("sitecustomize.py").exists());
    check(isolating_flag(words), first_hook == Some(probe))
}

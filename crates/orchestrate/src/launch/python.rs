//! Gets the probe into Python interpreters, and notices when it cannot get in.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use include_dir::{Dir, File, include_dir};

use super::digest;
use crate::error::{Error, OnFile, Result};

static PROBE: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");

fn python_files(dir: &'static Dir) -> Vec<&'static File<'static>> {
    let own = dir.files().filter(|file| file.path().extension().is_some_and(|ending| ending == "py"));
    own.chain(dir.dirs().flat_map(python_files)).collect()
}

pub fn cache_dir() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(configured.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("orchestrate"))
}

/// Unpacks the probe into the user's cache, or into the run folder if there is none to write to.
pub fn unpack(run_dir: &Path) -> Result<PathBuf> {
    let files = python_files(&PROBE);
    let contents: Vec<u8> = files.iter().flat_map(|file| file.contents()).copied().collect();
    let into = |parent: &Path| -> std::io::Result<PathBuf> {
        let home = parent.join(format!("probe-{}", digest(&contents)));
        let mut missing = files
            .iter()
            .filter(|file| std::fs::read(home.join(file.path())).ok().as_deref() != Some(file.contents()));
        missing.try_for_each(|file| {
            let path = home.join(file.path());
            std::fs::create_dir_all(path.parent().unwrap_or(&home))?;
            crate::store::write_atomically(&path, file.contents())
        })?;
        Ok(home)
    };
    match cache_dir().map(|cache| into(&cache)) {
        Some(Ok(home)) => Ok(home),
        _ => into(run_dir).on("unpack the Python probe into", run_dir),
    }
}

/// `folder`, and then whatever the variable holds now.
pub fn prepended(variable: &str, folder: &Path) -> OsString {
    let mut value = folder.as_os_str().to_owned();
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        value.extend([":".as_ref(), rest.as_os_str()]);
    }
    value
}

pub fn is_python(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    name.strip_prefix("python")
        .is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || ".dt".contains(c)))
}

/// The first of an interpreter's own options that makes it skip the probe.
fn isolating_flag<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<char> {
    while let Some(flags) = arguments.next()?.strip_prefix('-') {
        let Some(at) = flags.find(['I', 'E', 'S', 'c', 'm', 'W', 'X', '-']) else { continue };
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
        Some(flag) => Err(cannot_load(&format!("python -{flag} skips it"), &format!("drop -{flag}"))),
        None if !keeps_path => Err(cannot_load(
            "the command replaces PYTHONPATH",
            "add to it instead, as in PYTHONPATH=src:$PYTHONPATH",
        )),
        None => Ok(()),
    }
}

/// Refuses a command that plainly starts Python without the probe.
pub fn check_command(command: &[String]) -> Result<()> {
    let inline = command.first().is_some_and(|program| program.ends_with("sh"));
    let words: Vec<&str> = command
        .iter()
        .flat_map(|word| if inline { word.split_whitespace().collect() } else { vec![word.as_str()] })
        .collect();
    let Some(at) = words.iter().position(|word| is_python(word)) else { return Ok(()) };
    let replaces =
        |word: &&str| word.strip_prefix("PYTHONPATH=").is_some_and(|value| !value.contains("PYTHONPATH"));
    let clears =
        |pair: &[&str]| matches!(pair, ["env", "-i"] | ["-u" | "unset", "PYTHONPATH" | "PYTHONPATH;"]);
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
    let path = environment.split('\0').find_map(|variable| variable.strip_prefix("PYTHONPATH="));
    let mut folders = path.unwrap_or_default().split(':').map(Path::new);
    let first_hook = folders.find(|folder| folder.is_absolute() && folder.join("sitecustomize.py").exists());
    check(isolating_flag(words), first_hook == Some(probe))
}

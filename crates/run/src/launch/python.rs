//! Gets the probe into Python interpreters, and notices when it cannot get in.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::statvfs::{FsFlags, statvfs};
use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::files::digest;
use orchestrate_common::say;
use orchestrate_core::job::Job;
use orchestrate_protocol::variables;

use crate::embedded::{self, ProbeSources, cache_dir};
use crate::search_path::{appended, prepended};

/// It puts the probe back on a `PYTHONPATH` that a wrapper has replaced.
const KEEPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkeep_probe.so"));
const KEEPER_NAME: &str = "libkeep_probe.so";

/// Unpacks the probe into the user's cache, or into the run folder if there is none to write to.
pub fn unpack(run_dir: &Path) -> Result<PathBuf> {
    let into = |parent: &Path| -> io::Result<PathBuf> {
        let contents = [&embedded::hashes::<ProbeSources>(), KEEPER].concat();
        let home = parent.join(format!("probe-{}", digest(&contents)));
        embedded::unpack::<ProbeSources>(&home)?;
        embedded::place(&home.join(KEEPER_NAME), KEEPER)?;
        Ok(home)
    };
    match cache_dir().map(|cache| into(&cache)) {
        Some(Ok(home)) => Ok(home),
        _ => into(run_dir).on("unpack the Python probe into", run_dir),
    }
}

/// The variables by which the interpreters that `program` starts find the probe.
pub fn variables_for(program: &str, probe: &Path) -> Vec<(&'static str, OsString)> {
    let mut variables = vec![
        ("PYTHONPATH", prepended("PYTHONPATH", probe)),
        // Trials end by SIGKILL, which would lose whatever output is still buffered.
        ("PYTHONUNBUFFERED", "1".into()),
    ];
    // The dynamic loader ends a name at a space, and complains in every process of one that it cannot load.
    let can_preload = !probe.to_string_lossy().contains(' ')
        && statvfs(probe).is_ok_and(|disk| !disk.flags().contains(FsFlags::ST_NOEXEC));
    if can_preload && !is_python(program) {
        let keeper = probe.join(KEEPER_NAME);
        variables.extend([
            ("LD_PRELOAD", appended("LD_PRELOAD", &keeper)),
            (variables::PROBE_HOME, probe.into()),
        ]);
    }
    variables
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

fn isolated(flag: char) -> Error {
    cannot_load(
        &format!("python -{flag} skips it"),
        &format!("drop -{flag}"),
    )
}

/// Refuses a command that plainly starts Python without the probe, unless the program reports for itself.
pub fn check_command(job: &Job) -> Result<()> {
    let is_inline = job.command.first().is_some_and(|it| it.ends_with("sh"));
    let words = job.command.iter().flat_map(|word| {
        if is_inline {
            word.split_whitespace().collect()
        } else {
            vec![word.as_str()]
        }
    });
    match isolating_flag(words.skip_while(|word| !is_python(word)).skip(1)) {
        Some(flag) if job.reports_itself() => say::note_once(&format!(
            "python -{flag} skips the probe, so this program's files and trackers are not protected"
        )),
        Some(flag) => return Err(isolated(flag)),
        None => {}
    }
    Ok(())
}

/// Refuses a running interpreter that has loaded torch and not the probe. Those that a launcher starts for
/// its own ends, as uv and Poetry do, load neither.
pub fn check_process(pid: u32, probe: &Path) -> Result<()> {
    let read = |file: &str| {
        fs::read(format!("/proc/{pid}/{file}"))
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .unwrap_or_default()
    };
    let (command, environment) = (read("cmdline"), read("environ"));
    let mut words = command.split('\0');
    if !words.next().is_some_and(is_python) {
        return Ok(());
    }
    let path = environment
        .split('\0')
        .find_map(|variable| variable.strip_prefix("PYTHONPATH="));
    let mut folders = path.unwrap_or_default().split(':').map(Path::new);
    let first_hook =
        folders.find(|folder| folder.is_absolute() && folder.join("sitecustomize.py").exists());
    let flag = isolating_flag(words);
    if flag.is_none() && first_hook == Some(probe) {
        return Ok(());
    }
    let libraries = read("maps");
    match flag {
        _ if !libraries.contains("/libtorch") => Ok(()),
        Some(flag) => Err(isolated(flag)),
        None if libraries.contains(KEEPER_NAME) => Ok(()),
        None => Err(cannot_load(
            "the command replaces PYTHONPATH, and LD_PRELOAD could not put the probe back",
            "add to it instead, as in PYTHONPATH=src:$PYTHONPATH",
        )),
    }
}

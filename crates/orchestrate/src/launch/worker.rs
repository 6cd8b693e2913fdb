//! Finds `orchestrate-worker` and a libtorch that suits it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use orchestrate_core::text;

use super::python;
use crate::error::{Error, Result};

const NAME: &str = "orchestrate-worker";
/// The release of libtorch that the worker's tch is made for.
const TORCH: &str = "2.11";

#[derive(Debug)]
pub struct Worker {
    pub path: PathBuf,
    /// `LD_LIBRARY_PATH`, unless the worker finds its libraries by itself.
    pub library_path: Option<OsString>,
}

pub fn find() -> Result<Worker> {
    let path = binary()?;
    let library_path = libtorch(&path)?.map(|torch| python::prepended("LD_LIBRARY_PATH", &torch.join("lib")));
    Ok(Worker { path, library_path })
}

fn binary() -> Result<PathBuf> {
    if let Some(named) = std::env::var_os("ORCHESTRATE_WORKER") {
        let missing = |_| {
            Error::input(
                format!("ORCHESTRATE_WORKER names {}, which is no program", named.display()),
                "correct it, or unset it",
            )
        };
        return which::which(&named).map_err(missing);
    }
    let beside =
        std::env::current_exe().ok().map(|own| own.with_file_name(NAME)).filter(|path| path.is_file());
    beside.or_else(|| which::which(NAME).ok()).ok_or_else(|| {
        let hint = "to tune your own script, put its command after `--`; to build the worker, run scripts/setup in the repository";
        Error::input(format!("no command was given, and {NAME} is neither beside orchestrate nor on PATH"), hint)
    })
}

/// The version in a pip install's `torch` folder, or in an unpacked libtorch.
fn version(torch: &Path) -> Option<String> {
    let read = |file: &str| std::fs::read_to_string(torch.join(file)).ok();
    let from_pip = || {
        Some(
            read("version.py")?
                .lines()
                .find(|line| line.starts_with("__version__"))?
                .split(['\'', '"'])
                .nth(1)?
                .to_owned(),
        )
    };
    read("build-version").map(|text| text.trim().to_owned()).or_else(from_pip)
}

fn suits(torch: &Path) -> bool {
    version(torch)
        .is_some_and(|version| version.strip_prefix(TORCH).is_some_and(|rest| rest.starts_with('.')))
}

fn of_python() -> Option<PathBuf> {
    let locate = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
    let output = Command::new("python3").args(["-c", locate]).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| PathBuf::from(String::from_utf8_lossy(&output.stdout).trim()))
}

fn mismatch(torch: &Path, source: &str) -> Error {
    let found = version(torch).map_or("holds no libtorch".into(), |version| format!("is libtorch {version}"));
    Error::input(
        format!("the worker needs libtorch {TORCH}, but {source} ({}) {found}", torch.display()),
        format!("run scripts/setup, or point LIBTORCH at the `torch` folder of a torch {TORCH} install"),
    )
}

/// `LIBTORCH`, the one that scripts/setup installed, Python's, or else the worker's own choice.
fn libtorch(worker: &Path) -> Result<Option<PathBuf>> {
    if let Some(named) = std::env::var_os("LIBTORCH").filter(|named| !named.is_empty()).map(PathBuf::from) {
        return if suits(&named) { Ok(Some(named)) } else { Err(mismatch(&named, "LIBTORCH")) };
    }
    if let Some(installed) =
        worker.ancestors().take(4).map(|folder| folder.join(".venv/libtorch")).find(|torch| suits(torch))
    {
        return Ok(Some(installed));
    }
    let pythons = of_python();
    if pythons.as_deref().is_some_and(suits) {
        return Ok(pythons);
    }
    let tried = Command::new(worker).arg("--version").stdin(Stdio::null()).output();
    let complaint = tried.map_or_else(
        |error| error.to_string(),
        |output| text::plain(&String::from_utf8_lossy(&output.stderr)),
    );
    match pythons {
        _ if !complaint.contains("shared lib") && !complaint.contains("symbol") => Ok(None),
        Some(torch) => Err(mismatch(&torch, "Python's torch")),
        None => Err(Error::input(
            format!("the worker cannot load libtorch {TORCH}: {complaint}"),
            "run scripts/setup, or set LIBTORCH",
        )),
    }
}

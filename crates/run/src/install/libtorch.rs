//! Finds a libtorch that suits the worker, or downloads one into a private environment.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::say;

use super::{SETUP, step};

/// The release of libtorch that the worker's tch is made for.
pub const RELEASE: &str = "2.11";
const REQUIREMENTS: &str = include_str!("../../../../scripts/requirements/worker.txt");
/// In the cache, this link leads to the libtorch that `setup-worker` settled on.
const LINK: &str = "libtorch";

/// The version in a pip install's `torch` folder, or in an unpacked libtorch.
pub fn version(torch: &Path) -> Option<String> {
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
    read("build-version")
        .map(|text| text.trim().to_owned())
        .or_else(from_pip)
}

fn suits(torch: &Path) -> bool {
    version(torch).is_some_and(|version| {
        version
            .strip_prefix(RELEASE)
            .is_some_and(|rest| rest.starts_with('.'))
    })
}

/// The `torch` folder of an interpreter, whatever its release.
pub fn of_python(python: &Path) -> Option<PathBuf> {
    let locate =
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
    let output = Command::new(python)
        .args(["-c", locate])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| PathBuf::from(String::from_utf8_lossy(&output.stdout).trim()))
}

pub fn mismatch(torch: &Path, source: &str, hint: &str) -> Error {
    let found = version(torch).map_or("holds no libtorch".into(), |version| {
        format!("is libtorch {version}")
    });
    Error::input(
        format!(
            "the worker needs libtorch {RELEASE}, but {source} ({}) {found}",
            torch.display()
        ),
        hint,
    )
}

/// `LIBTORCH`, that of the checkout in which `worker` was built, that of `setup-worker`, or Python's.
pub fn find(worker: Option<&Path>, python: &Path) -> Result<Option<PathBuf>> {
    if let Some(named) = std::env::var_os("LIBTORCH")
        .filter(|named| !named.is_empty())
        .map(PathBuf::from)
    {
        let hint = format!(
            "point it at the `torch` folder of a torch {RELEASE} install, or unset it and run {SETUP}"
        );
        return if suits(&named) {
            Ok(Some(named))
        } else {
            Err(mismatch(&named, "LIBTORCH", &hint))
        };
    }
    let checkouts = worker
        .into_iter()
        .flat_map(Path::ancestors)
        .take(4)
        .map(|folder| folder.join(".venv/libtorch"));
    let remembered = super::home().and_then(|home| home.join(LINK).read_link().ok());
    let installed = checkouts.chain(remembered).find(|torch| suits(torch));
    Ok(installed.or_else(|| of_python(python).filter(|torch| suits(torch))))
}

/// Makes later runs find `torch`, whichever environment is active then.
pub fn remember(home: &Path, torch: &Path) -> Result<()> {
    let (link, draft) = (home.join(LINK), home.join("libtorch.new"));
    let _ = std::fs::remove_file(&draft);
    std::os::unix::fs::symlink(torch, &draft)
        .and_then(|()| std::fs::rename(&draft, &link))
        .on("link", &link)
}

/// Installs torch into a virtual environment of our own, and returns its `torch` folder.
pub fn download(home: &Path, python: &Path) -> Result<PathBuf> {
    // These would show the user's packages to pip, or send its files among them.
    let isolated = |python: &Path| {
        let mut command = Command::new(python);
        for variable in [
            "PYTHONPATH",
            "PYTHONHOME",
            "PIP_TARGET",
            "PIP_PREFIX",
            "PIP_ROOT",
            "PIP_PYTHON",
        ] {
            command.env_remove(variable);
        }
        command.current_dir(home);
        command
    };
    let hint = "name a Python of version 3.10 or later with --python";
    let python = which::which(python).map_err(|_| {
        Error::input(
            format!(
                "{} is needed to download torch, but is no program",
                python.display()
            ),
            hint,
        )
    })?;
    let recent = "import sys; sys.exit(sys.version_info < (3, 10))";
    step(
        &format!(
            "torch {RELEASE} needs a newer Python than {}",
            python.display()
        ),
        isolated(&python).args(["-c", recent]),
        hint,
    )?;

    let venv = home.join(format!("torch-{RELEASE}"));
    say::status(&format!(
        "Downloading torch {RELEASE} into {} (about 5 GB on disk)",
        venv.display()
    ));
    // An earlier attempt may have been cut short, and pip would take its remains for an install.
    step(
        "could not make a virtual environment",
        isolated(&python).args(["-m", "venv", "--clear"]).arg(&venv),
        "on Debian and Ubuntu, install python3-venv; or name another Python with --python",
    )?;
    let own_python = venv.join("bin/python");
    let requirements = REQUIREMENTS.lines().filter(|line| !line.starts_with('#'));
    let hint = format!(
        "see pip's message above; with no network, point LIBTORCH at the `torch` folder of a torch {RELEASE} install"
    );
    step(
        "could not download torch",
        isolated(&own_python)
            .args([
                "-m",
                "pip",
                "install",
                "--no-user",
                "--no-compile",
                "--no-cache-dir",
                "--disable-pip-version-check",
            ])
            .args(requirements),
        &hint,
    )?;
    let versions = std::fs::read_dir(venv.join("lib")).on("read", &venv)?;
    let torch = versions
        .flatten()
        .map(|entry| entry.path().join("site-packages/torch"))
        .find(|torch| suits(torch));
    torch.ok_or_else(|| {
        Error::input(
            format!("pip left no torch {RELEASE} in {}", venv.display()),
            hint,
        )
    })
}

//! Knows the caches in which libraries keep models and compiled kernels, and adds a trial's new files to them.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::disk;

/// The places that one cache may have, as a variable and a path below it. The first whose variable is set counts.
pub type Cache = &'static [(&'static str, &'static str)];

#[rustfmt::skip]
pub const CACHES: &[Cache] = &[
    &[("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub"), ("HOME", ".cache/huggingface/hub")],
    &[("HF_DATASETS_CACHE", ""), ("HF_HOME", "datasets"), ("XDG_CACHE_HOME", "huggingface/datasets"), ("HOME", ".cache/huggingface/datasets")],
    &[("HF_MODULES_CACHE", ""), ("HF_HOME", "modules"), ("XDG_CACHE_HOME", "huggingface/modules"), ("HOME", ".cache/huggingface/modules")],
    &[("HF_XET_CACHE", ""), ("HF_HOME", "xet"), ("XDG_CACHE_HOME", "huggingface/xet"), ("HOME", ".cache/huggingface/xet")],
    &[("TORCH_HOME", "hub"), ("XDG_CACHE_HOME", "torch/hub"), ("HOME", ".cache/torch/hub")],
    &[("PYTORCH_KERNEL_CACHE_PATH", ""), ("XDG_CACHE_HOME", "torch/kernels"), ("HOME", ".cache/torch/kernels")],
    &[("TORCH_EXTENSIONS_DIR", ""), ("XDG_CACHE_HOME", "torch_extensions"), ("HOME", ".cache/torch_extensions")],
    &[("TRITON_CACHE_DIR", ""), ("TRITON_HOME", ".triton"), ("HOME", ".triton")],
    &[("CUDA_CACHE_PATH", ""), ("HOME", ".nv/ComputeCache")],
    &[("CUPY_CACHE_DIR", ""), ("HOME", ".cupy/kernel_cache")],
    &[("XDG_CACHE_HOME", "matplotlib"), ("HOME", ".cache/matplotlib")],
    &[("TORCHINDUCTOR_CACHE_DIR", "")],
    &[("JAX_COMPILATION_CACHE_DIR", "")],
    &[("NUMBA_CACHE_DIR", "")],
];

/// A launcher that cannot write here does not start. An overlay lets it, and keeps nothing.
#[rustfmt::skip]
const OF_LAUNCHERS: &[Cache] = &[
    &[("UV_CACHE_DIR", ""), ("XDG_CACHE_HOME", "uv"), ("HOME", ".cache/uv")],
    &[("XDG_CACHE_HOME", "mamba/proc"), ("HOME", ".cache/mamba/proc")],
];

/// A folder whose name starts so is a cache wherever it is, as under a `cache_dir=` argument.
pub const NAMES: &[&str] = &[
    "__pycache__",
    "models--",
    "datasets--",
    ".locks",
    "torchinductor_",
];

/// In the scratch folder: the probe lists here the caches that a wrapper or the script has moved.
const ANNOUNCED: &str = "caches";

pub struct Caches {
    pub folders: Vec<PathBuf>,
}

impl Caches {
    pub fn find(cwd: &Path, scratch: &Path) -> Self {
        Self::among(CACHES, cwd, scratch)
    }

    pub fn with_launchers(cwd: &Path, scratch: &Path) -> Self {
        Self::among(&[CACHES, OF_LAUNCHERS].concat(), cwd, scratch)
    }

    fn among(caches: &[Cache], cwd: &Path, scratch: &Path) -> Self {
        let place = |(variable, below): &(&str, &str)| {
            let value = env::var_os(variable).filter(|value| !value.is_empty())?;
            Some(cwd.join(value).join(below))
        };
        let announced = fs::read_to_string(scratch.join(ANNOUNCED)).unwrap_or_default();
        let folders = caches
            .iter()
            .filter_map(|cache| cache.iter().find_map(place))
            .chain(announced.lines().map(PathBuf::from))
            .map(|folder| disk::resolve(&folder))
            // A variable that points at the project, or above it, must not waive the protection.
            .filter(|folder| !cwd.starts_with(folder))
            .collect();
        Self { folders }
    }

    pub fn hold(&self, path: &Path) -> bool {
        let is_cache = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            NAMES.iter().any(|start| name.starts_with(start))
        };
        self.folders.iter().any(|folder| path.starts_with(folder))
            || path.ancestors().skip(1).any(is_cache)
    }
}

/// Puts the trial's `copy` of a cache's file at `path`, in one step. Fails rather than replace an older entry.
pub fn add(copy: &Path, path: &Path) -> io::Result<()> {
    let (folder, text) = (path.parent().unwrap_or(path), path.to_string_lossy());
    // A killed trial's lock would be held for ever.
    let is_lock = text.ends_with(".lock") || text.ends_with("/lock");
    let is_orphan = folder.ends_with("__pycache__") && !folder.with_file_name("").exists();
    if is_lock || is_orphan {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    let spare = tempfile::Builder::new()
        .prefix(".orchestrate-")
        .make_in(folder, |spare| {
            fs::hard_link(copy, spare).or_else(|_| disk::copy(copy, spare))
        })?;
    let is_bookkeeping = [".pyc", ".incomplete", "/ComputeCache/index"]
        .iter()
        .any(|ending| text.ends_with(ending));
    if is_bookkeeping {
        spare.persist(path)?;
    } else {
        spare.persist_noclobber(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_gains_new_files_but_no_lock_and_keeps_its_old_ones() {
        let base = tempfile::tempdir().unwrap();
        let (copy, cache) = (base.path().join("copy"), base.path().join("cache"));
        fs::write(&copy, "new").unwrap();
        fs::create_dir(&cache).unwrap();
        fs::write(cache.join("old"), "old").unwrap();

        add(&copy, &cache.join("deep/new")).unwrap();
        add(&copy, &cache.join("lock")).unwrap();
        add(&copy, &cache.join("unreal/__pycache__/a.pyc")).unwrap();
        assert!(add(&copy, &cache.join("old")).is_err());

        assert_eq!(fs::read(cache.join("deep/new")).unwrap(), b"new");
        assert_eq!(fs::read(cache.join("old")).unwrap(), b"old");
        assert_eq!(disk::children(&cache).count(), 2);
    }
}

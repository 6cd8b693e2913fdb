//! Checks which libtorch was loaded, and loads its CUDA half, which the linker leaves out.

use std::ffi::{CStr, OsStr, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use crate::failure::Failure;

/// The release that tch was generated from.
const WANTED: (u8, u8) = (2, 11);

/// The libtorch in this process.
pub struct Libtorch {
    pub version: String,
    folder: PathBuf,
}

impl Libtorch {
    /// Fails if it is not the release that the worker was built for.
    pub fn loaded() -> Result<Self> {
        let mismatch = |found: String| {
            let wanted = format!("{}.{}", WANTED.0, WANTED.1);
            Failure::config(
                format!("the worker needs libtorch {wanted}, but loaded {found}"),
                format!("point LD_LIBRARY_PATH at the lib folder of torch {wanted}, or unset it"),
            )
        };
        let process = Library::this();
        // SAFETY: this is the function's signature in every release that has it.
        let abi_version =
            unsafe { process.get::<extern "C" fn() -> u64>(b"aoti_torch_abi_version") }
                .map_err(|_| mismatch("an older one".to_owned()))?;
        let [major, minor, patch, ..] = abi_version().to_be_bytes();
        let version = format!("{major}.{minor}.{patch}");
        let folder = folder_of(*abi_version as *const c_void).context("cannot locate libtorch")?;
        if (major, minor) != WANTED {
            return Err(mismatch(format!("{version} from {}", folder.display())).into());
        }
        Ok(Self { version, folder })
    }

    /// Must come before libtorch is first asked about CUDA, since it remembers the answer.
    pub fn load_cuda(&self) -> Result<()> {
        for path in self.runtime_compilers() {
            // A job that needs one of these and lacks it gets libtorch's own error later.
            let _ = load(&path);
        }
        load(&self.folder.join("libtorch_cuda.so"))
    }

    /// cuDNN and NVRTC open these by bare name, which does not find them in a pip install.
    fn runtime_compilers(&self) -> Vec<PathBuf> {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let names = ["libnvrtc.so.", "libnvrtc-builtins.so.", "libnvJitLink.so."];
        list(self.folder.join("../../nvidia"))
            .flat_map(|package| list(package.path().join("lib")))
            .filter(|file| {
                let name = file.file_name();
                names
                    .iter()
                    .any(|start| name.as_bytes().starts_with(start.as_bytes()))
            })
            .map(|file| file.path())
            .collect()
    }
}

fn load(path: &Path) -> Result<()> {
    // SAFETY: these are libtorch's own libraries, and they stay loaded for good.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) }?;
    std::mem::forget(library);
    Ok(())
}

/// The folder of the shared library that holds `address`.
fn folder_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and on success `dli_fname` is a C string that the loader keeps.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 {
            return None;
        }
        CStr::from_ptr(info.dli_fname)
    };
    Some(
        Path::new(OsStr::from_bytes(file.to_bytes()))
            .parent()?
            .to_owned(),
    )
}

//! Lists the sources of the probe and of the worker, which `src/carried.rs` puts inside the binary.
//!
//! Files are watched, and not folders, so that the bytecode which Python leaves beside them costs no rebuild.
//! A new source is found once the file that imports it changes.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn sources(folder: &Path, endings: &[&str]) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(sources(&path, endings)?);
        } else if path.is_file()
            && endings
                .iter()
                .any(|ending| path.extension() == Some(ending.as_ref()))
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// Writes an array of (path within `folder`, contents) to `OUT_DIR/list`.
fn carry(list: &str, folder: &str, endings: &[&str]) -> io::Result<()> {
    let mut entries = String::new();
    for path in sources(Path::new(folder), endings)? {
        println!("cargo::rerun-if-changed={}", path.display());
        let name = path.strip_prefix(folder).map_err(io::Error::other)?;
        let whole = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?})"#);
        entries += &format!("({name:?}, include_bytes!({whole})),\n");
    }
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&out).join(list), format!("[\n{entries}]"))
}

fn main() -> io::Result<()> {
    carry("probe.rs", "../../python/probe", &["py"])?;
    carry("worker.rs", "../worker", &["rs", "cpp", "h", "toml"])
}

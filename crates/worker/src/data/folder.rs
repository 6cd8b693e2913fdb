//! Lists a folder of class folders.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::failure::Failure;

const LAYOUT: &str = "put the JPEG or PNG files in one folder per class, as in DATA/cat/1.jpg";

/// Every image with its label, in a fixed order. A folder with a `train` split stands for that split.
pub fn list(root: &Path) -> Result<Vec<(PathBuf, u32)>, Failure> {
    let train = root.join("train");
    let is_split = WalkDir::new(&train)
        .min_depth(1)
        .max_depth(1)
        .into_iter()
        .flatten()
        .any(|entry| entry.path().is_dir());
    let root = if is_split { &train } else { root };

    let walk = WalkDir::new(root)
        .min_depth(1)
        .follow_links(true)
        .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
        .into_iter()
        .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut images: Vec<(PathBuf, u32)> = Vec::new();
    let mut label = 0;
    for entry in walk {
        let entry = entry.map_err(|error| {
            let hint = "check its permissions, and remove any broken link";
            Failure::config(format!("cannot list {}: {error}", root.display()), hint)
        })?;
        if entry.depth() == 1 {
            label = images.last().map_or(0, |(_, last)| last + 1);
        } else if entry.file_type().is_file() && is_image(entry.path()) {
            images.push((entry.into_path(), label));
        }
    }
    if images.is_empty() {
        let message = format!(
            "{} has no class folder with a JPEG or PNG file",
            root.display()
        );
        return Err(Failure::config(message, LAYOUT));
    }
    Ok(images)
}

fn is_image(path: &Path) -> bool {
    let is = |found: &OsStr| {
        ["jpg", "jpeg", "png"]
            .iter()
            .any(|known| found.eq_ignore_ascii_case(known))
    };
    path.extension().is_some_and(is)
}

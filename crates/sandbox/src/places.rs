//! Finds the places that a job is about: its project, and the paths that its command and its files name.

use std::collections::BTreeSet;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;

const PROJECT_MARKS: [&str; 4] = [".git", ".hg", "pyproject.toml", "setup.py"];
/// A larger file is data, and no script or configuration.
const MAX_TEXT_BYTES: u64 = 256 * 1024;

/// Every path exists, is absolute, and has no links in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    pub cwd: PathBuf,
    /// The working directory, where its links lead, the project, and what the command names.
    pub named: BTreeSet<PathBuf>,
    /// The home and temporary folders, and what variables and the named files point at.
    pub mentioned: BTreeSet<PathBuf>,
}

impl Places {
    pub fn of(cwd: &Path, command: &[String]) -> Self {
        let cwd = disk::resolve(cwd);
        let mut named = BTreeSet::from([cwd.clone()]);
        let is_project = |folder: &&Path| PROJECT_MARKS.iter().any(|m| folder.join(m).exists());
        named.extend(
            cwd.ancestors()
                .filter(is_project)
                .last()
                .map(Path::to_owned),
        );
        let words = command
            .iter()
            .flat_map(|word| pieces(word).chain([word.as_str()]));
        named.extend(words.filter_map(|word| existing_part(&cwd, word)));
        let links = disk::children(&cwd).filter(|entry| entry.is_symlink());
        let targets = links.filter_map(|link| link.canonicalize().ok());
        named.extend(targets.filter(|target| target.parent().is_some() && disk::may_write(target)));

        let mut texts: Vec<String> = named.iter().filter_map(|path| text_of(path)).collect();
        texts.extend(env::vars_os().filter_map(|(_, value)| value.into_string().ok()));
        texts.push("/tmp /var/tmp".into());
        let mentioned = texts
            .iter()
            .flat_map(|text| pieces(text))
            .filter(|word| {
                word.starts_with('/') || word.starts_with("../") || word.starts_with("~/")
            })
            .filter_map(|word| existing_part(&cwd, word))
            .filter(|path| disk::may_write(path))
            .collect();
        Self {
            cwd,
            named,
            mentioned,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.iter().chain(&self.mentioned)
    }

    pub fn is_in_named(&self, path: &Path) -> bool {
        self.named.iter().any(|place| path.starts_with(place))
    }
}

/// The parts of a text that could be paths, as in `--out=a`, `data.roots=[a,b]` or a line of shell.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "=,:;'\"`()[]<>|&".contains(c))
        .filter(|piece| !piece.is_empty())
}

/// As much of a path as exists, unless that is only the root.
fn existing_part(cwd: &Path, word: &str) -> Option<PathBuf> {
    let path = match word.strip_prefix("~/") {
        Some(rest) => env::home_dir()?.join(rest),
        None => cwd.join(word),
    };
    let found = path.ancestors().find_map(|part| part.canonicalize().ok());
    found.filter(|path| path.parent().is_some())
}

fn text_of(path: &Path) -> Option<String> {
    let meta = path.metadata().ok()?;
    (meta.is_file() && meta.len() <= MAX_TEXT_BYTES).then(|| fs::read_to_string(path).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_project_and_paths_however_the_command_writes_them() {
        let base = tempfile::tempdir().unwrap();
        let base = base.path().canonicalize().unwrap();
        for folder in ["repo/.git", "repo/src", "a", "b", "c d", "e", "f"] {
            fs::create_dir_all(base.join(folder)).unwrap();
        }
        let at = |name: &str| base.join(name).display().to_string();
        fs::write(
            base.join("repo/src/job.yaml"),
            format!("out: {}", at("f/new")),
        )
        .unwrap();
        let command = [
            format!("--out={}", at("a/not/yet")),
            "roots=[../../b,none]".into(),
            at("c d"),
            format!("train > {}; true", at("e/log")),
            "job.yaml".into(),
        ];

        let places = Places::of(&base.join("repo/src"), &command);

        for name in ["repo", "repo/src", "a", "b", "c d", "e"] {
            assert!(places.named.contains(&base.join(name)), "{name}");
        }
        assert!(places.mentioned.contains(&base.join("f")));
    }
}

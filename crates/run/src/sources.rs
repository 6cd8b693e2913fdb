//! The scripts and config files behind a command: those that it names, those that its shell
//! wrappers name, and the local modules that its Python imports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use orchestrate_common::files::digest;
use orchestrate_core::job::Job;
use orchestrate_protocol::variables;

const MAX_FILES: usize = 300;
/// A larger file is known by its size alone.
const MAX_BYTES: u64 = 4 * 1024 * 1024;
const CODE: [&str; 10] = [
    "py", "sh", "bash", "zsh", "rb", "pl", "js", "jl", "lua", "R",
];
const CONFIG: [&str; 9] = [
    "toml", "yaml", "yml", "json", "jsonnet", "cfg", "conf", "ini", "gin",
];

#[derive(Debug, Default)]
pub struct Sources {
    /// A digest for each path, which is relative to the job's folder where it lies within it.
    pub digests: BTreeMap<String, String>,
    /// The `ORCHESTRATE_…` variables that the command or its code names.
    pub variables: BTreeSet<String>,
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ending| endings.iter().any(|known| ending == *known))
}

pub fn is_config(path: &str) -> bool {
    has_ending(Path::new(path), &CONFIG)
}

impl Sources {
    pub fn of(job: &Job) -> Self {
        let mut sources = Self::default();
        let mut queue: Vec<PathBuf> = job
            .command
            .iter()
            .map(|word| job.cwd.join(word))
            .filter(|path| is_source(path))
            .collect();
        queue.extend(
            job.command
                .first()
                .filter(|program| {
                    program.contains('/') && !crate::launch::python::is_python(program)
                })
                .map(|program| job.cwd.join(program)),
        );
        queue.extend(
            job.worker
                .get("model")
                .map(PathBuf::from)
                .filter(|model| model.is_absolute()),
        );
        let line = job.command.join(" ");
        sources.note_variables(&line);
        queue.extend(named_in(&line, &[&job.cwd]));
        let mut next = 0;
        while sources.digests.len() < MAX_FILES
            && let Some(path) = queue.get(next)
        {
            next += 1;
            let path: PathBuf = path.components().collect();
            let name = path
                .strip_prefix(&job.cwd)
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned();
            let Some(size) = path
                .metadata()
                .ok()
                .filter(|meta| meta.is_file() && !sources.digests.contains_key(&name))
                .map(|meta| meta.len())
            else {
                continue;
            };
            let bytes = if size <= MAX_BYTES {
                std::fs::read(&path).unwrap_or_default()
            } else {
                size.to_string().into_bytes()
            };
            sources.digests.insert(name, digest(&bytes));
            let Ok(text) = str::from_utf8(&bytes) else {
                continue;
            };
            sources.note_variables(text);
            let folders = [path.parent().unwrap_or(&job.cwd), &job.cwd];
            let first_line = text
                .lines()
                .next()
                .filter(|line| line.starts_with("#!"))
                .unwrap_or_default();
            if has_ending(&path, &["py"]) || first_line.contains("python") {
                queue.extend(imported_by(text, &folders));
            } else if has_ending(&path, &["sh", "bash", "zsh"]) || first_line.contains("sh") {
                queue.extend(named_in(text, &folders));
            }
        }
        sources
    }

    fn note_variables(&mut self, text: &str) {
        let name_at = |(at, _): (usize, &str)| {
            text[at..]
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
                .map(str::to_owned)
        };
        self.variables
            .extend(text.match_indices(variables::PREFIX).filter_map(name_at));
    }
}

fn is_source(path: &Path) -> bool {
    (has_ending(path, &CODE) || has_ending(path, &CONFIG)) && path.is_file()
}

/// The sources that a shell text names.
fn named_in(text: &str, folders: &[&Path]) -> Vec<PathBuf> {
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || "\"'=;&|()".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    // In `$DIR/train.py`, the variable is most likely the wrapper's own folder.
    let files = words.iter().map(|word| {
        if word.contains('$') {
            word.split_once('/').map_or(*word, |(_, rest)| rest)
        } else {
            word
        }
    });
    let files = files.flat_map(|word| {
        folders
            .iter()
            .flat_map(move |folder| [folder.join(word), folder.join(word.trim_start_matches('/'))])
    });
    let modules = words
        .windows(2)
        .filter(|pair| pair[0] == "-m")
        .flat_map(|pair| module_files(pair[1], folders, "__main__.py"));
    files
        .filter(|path| is_source(path))
        .chain(modules)
        .collect()
}

fn module_files(module: &str, folders: &[&Path], in_package: &str) -> Vec<PathBuf> {
    let relative = module.trim_start_matches('.').replace('.', "/");
    let places = folders.iter().flat_map(|folder| {
        [
            folder.join(format!("{relative}.py")),
            folder.join(&relative).join(in_package),
        ]
    });
    places.filter(|path| path.is_file()).collect()
}

fn imported_by(python: &str, folders: &[&Path]) -> Vec<PathBuf> {
    let mut modules = Vec::new();
    for line in python.lines() {
        let mut words = line
            .split(|c: char| c.is_whitespace() || ",()".contains(c))
            .filter(|word| !word.is_empty());
        match words.next() {
            Some("import") => modules.extend(words.map(str::to_owned)),
            Some("from") => {
                let package = words.next().unwrap_or_default();
                modules.extend(
                    words
                        .skip(1)
                        .map(|name| format!("{package}.{name}"))
                        .chain([package.to_owned()]),
                );
            }
            _ => {}
        }
    }
    // A copy of our own package names our variables, but is no sign that the script uses them.
    modules.retain(|module| module.split('.').next() != Some("orchestrate"));
    modules
        .iter()
        .flat_map(|module| module_files(module, folders, "__init__.py"))
        .collect()
}

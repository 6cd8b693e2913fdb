//! The source files that a command or a script refers to.

use std::path::{Path, PathBuf};

use orchestrate_core::job::Job;

use crate::launch::python::is_python;

const CODE: [&str; 10] = [
    "py", "sh", "bash", "zsh", "rb", "pl", "js", "jl", "lua", "R",
];
const CONFIG: [&str; 9] = [
    "toml", "yaml", "yml", "json", "jsonnet", "cfg", "conf", "ini", "gin",
];

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ending| endings.iter().any(|known| ending == *known))
}

pub fn is_config(path: &str) -> bool {
    has_ending(Path::new(path), &CONFIG)
}

/// Its script and its config files, a program that it names by a path, and the worker's TorchScript file.
pub fn of_job(job: &Job) -> Vec<PathBuf> {
    let words = job.command.iter().map(|word| job.cwd.join(word));
    let program = job.command.first();
    let program = program.filter(|program| program.contains('/') && !is_python(program));
    let model = job.worker.get("model").map(PathBuf::from);
    words
        .filter(|path| is_source(path))
        .chain(program.map(|program| job.cwd.join(program)))
        .chain(model.filter(|model| model.is_absolute()))
        .chain(named_in(&job.command.join(" "), &[&job.cwd]))
        .collect()
}

/// The local modules that a Python file imports, or the sources that a shell script names.
pub fn of_file(path: &Path, text: &str, cwd: &Path) -> Vec<PathBuf> {
    let folders = [path.parent().unwrap_or(cwd), cwd];
    let shebang = text.lines().next().filter(|line| line.starts_with("#!"));
    let shebang = shebang.unwrap_or_default();
    if has_ending(path, &["py"]) || shebang.contains("python") {
        imported_by(text, &folders)
    } else if has_ending(path, &["sh", "bash", "zsh"]) || shebang.contains("sh") {
        named_in(text, &folders)
    } else {
        Vec::new()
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

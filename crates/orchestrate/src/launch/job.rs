//! What is being tuned: a command, or the built-in worker with its settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use orchestrate_core::trial::Facts;
use serde::{Deserialize, Serialize};

use super::placeholders;
use crate::files::digest;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// With its placeholders. Empty for the built-in worker.
    pub command: Vec<String>,
    pub cwd: PathBuf,
    pub worker: BTreeMap<String, String>,
    /// Whether the probe guards the user's files.
    pub protect: bool,
    /// The `ORCHESTRATE_…` variables that the command or its code names.
    pub variables: BTreeSet<String>,
}

/// The variable that gives a trial the value of a placeholder.
pub fn variable(name: &str) -> String {
    let kind = if placeholders::BUILT_IN.contains(&name) {
        ""
    } else {
        "AXIS_"
    };
    format!("ORCHESTRATE_{kind}{}", name.to_uppercase())
}

impl Job {
    pub fn is_worker(&self) -> bool {
        self.command.is_empty()
    }

    pub fn has_placeholder(&self, name: &str) -> bool {
        self.command
            .iter()
            .flat_map(|word| placeholders::names(word))
            .any(|found| found == name)
    }

    /// Whether the job takes a value: by its placeholder, by its variable, or as a setting of the worker.
    pub fn takes(&self, name: &str) -> bool {
        self.is_worker() || self.has_placeholder(name) || self.variables.contains(&variable(name))
    }

    /// Whether the program was written to report to `orchestrate`.
    pub fn reports_itself(&self) -> bool {
        self.has_placeholder("output") || self.variables.contains("ORCHESTRATE_EVENTS")
    }

    /// Whether the probe watched the job train, and saw no DataLoader.
    pub fn lacks_loader(&self, facts: &Facts) -> bool {
        !self.reports_itself()
            && facts.versions.contains_key("python")
            && facts.num_workers.is_none()
    }

    /// The job in one line, as a user would type it.
    pub fn describe(&self) -> String {
        if !self.is_worker() {
            return shell_line(&self.command);
        }
        let settings = self
            .worker
            .iter()
            .flat_map(|(key, value)| ["--set".to_owned(), format!("{key}={value}")]);
        shell_line(
            &["orchestrate-worker".to_owned()]
                .into_iter()
                .chain(settings)
                .collect::<Vec<_>>(),
        )
    }

    /// The script or model, and a few digits that tell its variants apart.
    pub fn folder_name(&self) -> String {
        let script = self
            .command
            .iter()
            .find(|word| word.ends_with(".py") || word.ends_with(".sh"));
        let module = self
            .command
            .windows(2)
            .find(|pair| pair[0] == "-m")
            .map(|pair| &pair[1]);
        let named = script
            .or(module)
            .or(self.command.first())
            .or(self.worker.get("model"));
        let stem = named
            .and_then(|name| Path::new(name).file_stem()?.to_str())
            .unwrap_or("worker");
        let stem: String = stem
            .chars()
            .filter(|c| c.is_alphanumeric() || "-_".contains(*c))
            .take(40)
            .collect();
        format!("{stem}-{}", &digest(self.describe().as_bytes())[..6])
    }
}

/// Words as one line for a shell, quoted only where they must be.
pub fn shell_line(words: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty()
            && word.chars().all(|c| {
                c.is_alphanumeric() || "-_=./:+@%{}".contains(c) || c == ',' && !word.contains('{')
            })
    };
    let quote = |word: &String| {
        if is_plain(word) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

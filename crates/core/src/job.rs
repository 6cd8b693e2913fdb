//! What is being tuned: a command, or the built-in worker with its settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::variables;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::placeholders;
use crate::text::shell_line;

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
    /// Without it, the probe tells from what the job does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
}

/// Which of a PyTorch job's loops is tuned.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Training,
    Inference,
}

impl Kind {
    /// What a trial found it to be, if there was any doubt.
    pub fn found(facts: &Facts) -> Option<Self> {
        facts
            .inference
            .map(|it| if it { Self::Inference } else { Self::Training })
    }
}

/// The variable that gives a trial the value of a placeholder.
pub fn variable(name: &str) -> String {
    if placeholders::BUILT_IN.contains(&name) {
        format!("{}{}", variables::PREFIX, name.to_uppercase())
    } else {
        variables::axis(name)
    }
}

/// The DataLoader argument that an axis stands for.
pub fn loader_option(axis: &str) -> Option<&'static str> {
    match axis {
        "prefetch" | "prefetch_factor" => Some("prefetch_factor"),
        "pin_memory" => Some("pin_memory"),
        "persistent_workers" => Some("persistent_workers"),
        _ => None,
    }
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
        self.has_placeholder("output") || self.variables.contains(variables::EVENTS)
    }

    /// Whether the probe watched the job train, and saw no DataLoader.
    pub fn lacks_loader(&self, facts: &Facts) -> bool {
        !self.reports_itself() && facts.is_python() && facts.num_workers.is_none()
    }

    /// The job in one line, as a user would type it.
    pub fn describe(&self) -> String {
        if !self.is_worker() {
            return shell_line(&self.command);
        }
        let mut words = vec!["orchestrate-worker".to_owned()];
        for (key, value) in &self.worker {
            words.extend(["--set".to_owned(), format!("{key}={value}")]);
        }
        shell_line(&words)
    }
}

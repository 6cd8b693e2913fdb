//! The command line and the variables of one trial. `docs/protocol.md` is their specification.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrate_core::cell::{Cell, Space};
use orchestrate_core::measure::{Rule, Task};
use serde_json::{Map, Value, json};

use super::{Job, Launcher, placeholders, python, secrets, variable};
use crate::error::{Error, Result};
use crate::store::TrialFiles;

/// What `{warmup_steps}` and `{measure_steps}` become where no count is fixed.
const USUAL_STEPS: (u64, u64) = (100, 300);
/// The worker then trains until it is stopped.
const ENDLESS: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Invocation {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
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

fn loader_value(option: &str, text: &str) -> Option<Value> {
    match option {
        "prefetch_factor" => text.parse::<u32>().ok().filter(|&n| n > 0).map(Value::from),
        _ => text.to_lowercase().parse::<bool>().ok().map(Value::from),
    }
}

/// Refuses a command that cannot be run, or that some value of the space would never reach.
pub(super) fn check(job: &Job, space: &Space) -> Result<()> {
    if !job.cwd.is_dir() {
        return Err(Error::input(
            format!("the job's folder {} is gone", job.cwd.display()),
            "give the whole command again, with --out, from where the job is now",
        ));
    }
    let known = || {
        placeholders::BUILT_IN
            .into_iter()
            .chain(space.axes.keys().map(String::as_str))
    };
    // A word with spaces may be program text, with braces of its own.
    for name in job
        .command
        .iter()
        .filter(|word| !word.contains(char::is_whitespace))
        .flat_map(|word| placeholders::names(word))
    {
        let slip = known().find(|known| {
            strsim::damerau_levenshtein(&name.to_lowercase(), known) <= 1 && name.len() > 3
        });
        if let Some(meant) = slip.filter(|_| known().all(|known| known != name)) {
            return Err(Error::input(
                format!("the command has an unknown placeholder, {{{name}}}"),
                format!("did you mean {{{meant}}}?"),
            ));
        }
    }
    for name in job
        .command
        .iter()
        .flat_map(|word| placeholders::names(word))
    {
        if let Some(needed) = name
            .strip_prefix("env:")
            .filter(|_| secrets::reveal(&name).is_none())
        {
            return Err(Error::input(
                format!("the command needs the variable {needed}, whose value is not stored"),
                format!("export {needed} again"),
            ));
        }
    }
    for (name, values) in space.axes.iter().filter(|(name, _)| !job.takes(name)) {
        let Some(option) = loader_option(name) else {
            let hint = format!(
                "put {{{name}}} in the command; only prefetch, pin_memory and persistent_workers can be set without"
            );
            return Err(Error::input(
                format!("nothing in the command takes the axis `{name}`"),
                hint,
            ));
        };
        if let Some(value) = values
            .iter()
            .find(|value| loader_value(option, value).is_none())
        {
            let hint = "prefetch takes whole numbers from 1; pin_memory and persistent_workers take true and false";
            return Err(Error::input(
                format!("`{value}` is no value for the DataLoader's {option}"),
                hint,
            ));
        }
    }
    if job.protect {
        python::check_command(&job.command)
    } else {
        Ok(())
    }
}

impl Launcher {
    pub fn invocation(
        &self,
        cell: &Cell,
        rule: &Rule,
        accumulate: u32,
        files: &TrialFiles,
    ) -> Invocation {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut values: BTreeMap<&str, String> = BTreeMap::from([
            ("batch", cell.batch_size.to_string()),
            ("workers", cell.num_workers.to_string()),
            ("accumulate", accumulate.to_string()),
            ("scratch", text(&files.scratch)),
            ("seed", files.seed().to_string()),
            ("events", text(&files.events)),
        ]);
        let mut env: BTreeMap<String, String> = values
            .iter()
            .map(|(name, value)| {
                (
                    format!("ORCHESTRATE_{}", name.to_uppercase()),
                    value.clone(),
                )
            })
            .collect();
        env.extend(
            cell.axes
                .iter()
                .map(|(name, value)| (variable(name), value.clone())),
        );
        if let Task::Profile(profiling) = rule.task {
            env.insert("ORCHESTRATE_PROFILE".into(), json!(profiling).to_string());
        }
        if let Some(worker) = &self.worker {
            return Invocation {
                command: self.worker_command(
                    text(&worker.path),
                    cell,
                    rule,
                    accumulate,
                    text(&files.record),
                ),
                env,
            };
        }

        values.retain(|name, _| placeholders::BUILT_IN.contains(name));
        values.insert("output", text(&files.record));
        values.insert(
            "warmup_steps",
            rule.warmup_steps.unwrap_or(USUAL_STEPS.0).to_string(),
        );
        values.insert(
            "measure_steps",
            rule.measure_steps.unwrap_or(USUAL_STEPS.1).to_string(),
        );
        values.extend(
            cell.axes
                .iter()
                .map(|(name, value)| (name.as_str(), value.clone())),
        );
        let fill = |word: &String| {
            placeholders::fill(word, |name| {
                values.get(name).cloned().or_else(|| secrets::reveal(name))
            })
        };
        let probe = json!({
            "set": self.loader_settings(cell),
            "protect": self.job.protect,
            "self_reporting": self.job.reports_itself(),
            // All that is in this folder is unprotected, so it must not be the one that the job lives in.
            "run_dir": if self.job.cwd.starts_with(&files.run_dir) { files.events.parent() } else { Some(files.run_dir.as_path()) },
        });
        env.insert("ORCHESTRATE_PROBE".into(), probe.to_string());
        Invocation {
            command: self.job.command.iter().map(fill).collect(),
            env,
        }
    }

    /// The values that have no placeholder, for the probe to set on the training loader.
    fn loader_settings(&self, cell: &Cell) -> Map<String, Value> {
        let first = [
            ("batch", "batch_size", json!(cell.batch_size)),
            ("workers", "num_workers", json!(cell.num_workers)),
        ];
        let further = cell.axes.iter().filter_map(|(name, value)| {
            let option = loader_option(name)?;
            Some((name.as_str(), option, loader_value(option, value)?))
        });
        let open = first
            .into_iter()
            .chain(further)
            .filter(|(name, _, _)| !self.job.has_placeholder(name));
        open.map(|(_, option, value)| (option.to_owned(), value))
            .collect()
    }

    fn worker_command(
        &self,
        program: String,
        cell: &Cell,
        rule: &Rule,
        accumulate: u32,
        record: String,
    ) -> Vec<String> {
        // Where memory is the point, the worker must still be there when NVML is asked.
        let measure = rule
            .warmup_steps
            .and(rule.measure_steps)
            .filter(|_| rule.task != Task::Memory)
            .unwrap_or(ENDLESS);
        let mut command = vec![
            program,
            "-b".into(),
            cell.batch_size.to_string(),
            "-w".into(),
            cell.num_workers.to_string(),
            "-o".into(),
            record,
        ];
        command.extend([
            "--warmup_steps".into(),
            rule.warmup_steps.unwrap_or(USUAL_STEPS.0).to_string(),
            "--measure_steps".into(),
            measure.to_string(),
        ]);
        let mut settings = self.job.worker.clone();
        settings.extend(cell.axes.clone());
        settings.extend((accumulate > 1).then(|| ("accumulate".into(), accumulate.to_string())));
        command.extend(
            settings
                .iter()
                .flat_map(|(key, value)| ["--set".into(), format!("{key}={value}")]),
        );
        command
    }
}

//! The command line and the variables of one trial. `docs/reference/protocol.md` is their specification.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrate_common::secrets;
use orchestrate_core::cell::Cell;
use orchestrate_core::edit::Edit;
use orchestrate_core::job::variable;
use orchestrate_core::measure::Rule;
use orchestrate_core::placeholders;
use orchestrate_core::search::Assignment;
use orchestrate_core::trial::Task;
use orchestrate_protocol::variables;
use orchestrate_sandbox::{Entrance, Sandbox};
use orchestrate_store::TrialFiles;
use serde_json::json;

use super::Launcher;
use super::probe_orders::ProbeOrders;
use crate::edited::Copies;

/// What `{warmup_steps}` and `{measure_steps}` become where no count is fixed.
const USUAL_STEPS: (u64, u64) = (100, 300);
/// The worker then trains until it is stopped.
const ENDLESS: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Invocation {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub entrance: Entrance,
}

impl Launcher {
    pub fn invocation(
        &self,
        assignment: &Assignment,
        set_accumulation: Option<u32>,
        edited: Option<(&Edit, &Copies)>,
        files: &TrialFiles,
        sandbox: Option<&Sandbox>,
    ) -> Invocation {
        let seed = files.seed();
        let accumulate = set_accumulation.unwrap_or(1);
        // From here on, the files go by the names that they have in the sandbox.
        let mut files = files.clone();
        let mut entrance = Entrance::default();
        if let Some(sandbox) = sandbox {
            (files.scratch, files.events) = (sandbox.scratch.clone(), sandbox.events.clone());
            entrance = sandbox.entrance.clone();
        }
        let Assignment { cell, rule, .. } = assignment;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut values: BTreeMap<&str, String> = BTreeMap::from([
            ("batch", cell.batch_size.to_string()),
            ("workers", cell.num_workers.to_string()),
            ("accumulate", accumulate.to_string()),
            ("scratch", text(&files.scratch)),
        ]);
        let mut env = BTreeMap::from([
            (variables::SEED.to_owned(), seed.to_string()),
            (variables::EVENTS.to_owned(), text(&files.events)),
        ]);
        env.extend(
            values
                .iter()
                .map(|(name, value)| (variable(name), value.clone())),
        );
        env.extend(
            cell.axes
                .iter()
                .map(|(name, value)| (variable(name), value.clone())),
        );
        if let Task::Profile(profiling) = rule.task {
            env.insert(variables::PROFILE.into(), json!(profiling).to_string());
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
                entrance,
            };
        }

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
        let probe = ProbeOrders {
            job: &self.job,
            assignment,
            accumulate: set_accumulation,
            edited,
            files: &files,
            sandbox,
            affinity: &self.affinity,
        };
        let moved = sandbox.iter().flat_map(|sandbox| &sandbox.variables);
        env.extend(moved.map(|(name, value)| (name.to_string(), text(value.as_ref()))));
        let mut command = self.job.command.clone();
        if let Some((edit, _)) = edited {
            command = edit.command(&command);
            env.extend(edit.variables());
        }
        env.insert(variables::PROBE.into(), probe.to_json().to_string());
        Invocation {
            command: command.iter().map(fill).collect(),
            env,
            entrance,
        }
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
        let measure = match rule.warmup_steps.and(rule.measure_steps) {
            Some(steps) if rule.task != Task::Memory => steps,
            _ => ENDLESS,
        };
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

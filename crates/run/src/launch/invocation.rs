//! The command line and the variables of one trial. `docs/reference/protocol.md` is their specification.

use std::collections::BTreeMap;
use std::path::Path;

use crate::edited::Copies;
use crate::{checks, orders};
use orchestrate_common::secrets;
use orchestrate_core::cell::Cell;
use orchestrate_core::edit::Edit;
use orchestrate_core::job::{loader_option, variable};
use orchestrate_core::measure::Rule;
use orchestrate_core::placeholders;
use orchestrate_core::scout_trial::starts_with_own;
use orchestrate_core::search::Assignment;
use orchestrate_core::training::checkpointing_of;
use orchestrate_core::trial::Task;
use orchestrate_protocol::knobs::Sets;
use orchestrate_protocol::variables;
use orchestrate_sandbox::{Entrance, Sandbox};
use orchestrate_store::TrialFiles;
use serde_json::{Map, Value, json};

use crate::launch::Launcher;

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

pub(super) fn loader_value(option: &str, text: &str) -> Option<Value> {
    match option {
        "prefetch_factor" => text.parse::<u32>().ok().filter(|&n| n > 0).map(Value::from),
        _ => text.to_lowercase().parse::<bool>().ok().map(Value::from),
    }
}

impl Launcher {
    pub fn invocation(
        &self,
        assignment: &Assignment,
        accumulate: Option<u32>,
        edited: Option<(&Edit, &Copies)>,
        files: &TrialFiles,
        sandbox: Option<&Sandbox>,
    ) -> Invocation {
        let seed = files.seed();
        let switches = self.switches(assignment, accumulate, edited.map(|(edit, _)| edit));
        let accumulate = accumulate.unwrap_or(1);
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
        let edit = edited.map(|(edit, _)| edit);
        let mut probe = json!({
            "set": self.loader_settings(assignment, edit),
            "kind": self.job.kind,
            "switches": switches,
            "protect": self.job.protect,
            "guard": sandbox.map(|sandbox| &sandbox.guard),
            "self_reporting": self.job.reports_itself(),
            // All that is in this folder is unprotected, so it must not be the one that the job lives in.
            "run_dir": if self.job.cwd.starts_with(&files.run_dir) { files.events.parent() } else { Some(files.run_dir.as_path()) },
        });
        if let Some(slot) = self.affinity.orders() {
            probe["slot"] = slot;
        }
        let moved = sandbox.iter().flat_map(|sandbox| &sandbox.variables);
        env.extend(moved.map(|(name, value)| (name.to_string(), text(value.as_ref()))));
        if let Some(brief) = &assignment.scout
            && !self.job.reports_itself()
        {
            probe["scout"] = json!({
                "orders": orders::path(&files),
                "workers": brief.workers.last(),
                "accumulates": brief.keeping.effective.is_some(),
            });
        }
        if assignment.diagnoses {
            probe["diagnose"] = true.into();
        }
        if let Some(brief) = &assignment.tryout {
            probe["tryout"] = json!({
                "orders": orders::path(&files),
                "waits_for_data": brief.waits_for_data,
                "epoch_seconds": brief.epoch_seconds,
            });
        }
        if !assignment.speedups.is_empty() {
            probe["speedups"] = json!(assignment.speedups);
        }
        let mut command = self.job.command.clone();
        match edited {
            Some((edit, copies)) => {
                command = edit.command(&command);
                env.extend(edit.variables());
                probe["edited"] = json!(copies);
                probe["edits_workers"] = json!(edit.sets(Sets::Workers));
            }
            None => probe["knobs"] = json!({"command": command, "cwd": text(&self.job.cwd)}),
        }
        if let Some(allowance) = assignment.checks {
            let seconds = allowance.order(0.0, None).seconds;
            probe["checks"] = json!({"order": checks::path(&files), "seconds": seconds});
        }
        env.insert(variables::PROBE.into(), probe.to_string());
        Invocation {
            command: command.iter().map(fill).collect(),
            env,
            entrance,
        }
    }

    /// The values that have neither a placeholder nor a knob, for the probe to set through a framework.
    fn switches(
        &self,
        assignment: &Assignment,
        accumulate: Option<u32>,
        edit: Option<&Edit>,
    ) -> Value {
        let has_knob = |sets| edit.is_some_and(|edit| edit.sets(sets));
        let is_given = self.job.takes("accumulate") || has_knob(Sets::Accumulation);
        let mut switches = json!({});
        if let Some(batches) = accumulate
            && !is_given
            && !starts_with_own(&self.job, assignment, "batch")
        {
            switches["accumulate"] = batches.into();
        }
        if let Some(on) = checkpointing_of(&assignment.cell.axes)
            && !has_knob(Sets::Checkpointing)
        {
            switches["checkpointing"] = on.into();
        }
        switches
    }

    /// The values that have neither a placeholder nor a knob, for the probe to set on the training loader.
    fn loader_settings(&self, assignment: &Assignment, edit: Option<&Edit>) -> Map<String, Value> {
        let cell = &assignment.cell;
        let first = [
            (Sets::Batch, ("batch", "batch_size", json!(cell.batch_size))),
            (
                Sets::Workers,
                ("workers", "num_workers", json!(cell.num_workers)),
            ),
        ];
        let first = first
            .into_iter()
            .filter(|(sets, _)| !edit.is_some_and(|edit| edit.sets(*sets)))
            .map(|(_, setting)| setting)
            .filter(|(name, _, _)| !starts_with_own(&self.job, assignment, name));
        let further = cell.axes.iter().filter_map(|(name, value)| {
            let option = loader_option(name)?;
            Some((name.as_str(), option, loader_value(option, value)?))
        });
        let open = first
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

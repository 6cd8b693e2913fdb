//! What the probe is told to do in one trial. `docs/reference/probe.md` describes its side.

use orchestrate_core::edit::Edit;
use orchestrate_core::job::{Job, loader_option};
use orchestrate_core::scout_trial::starts_with_own;
use orchestrate_core::search::Assignment;
use orchestrate_core::training::checkpointing_of;
use orchestrate_protocol::knobs::Sets;
use orchestrate_sandbox::Sandbox;
use orchestrate_store::TrialFiles;
use serde_json::{Map, Value, json};

use super::affinity::Affinity;
use crate::edited::Copies;
use crate::{checks, orders};

pub struct ProbeOrders<'a> {
    pub job: &'a Job,
    pub assignment: &'a Assignment,
    /// `None` leaves the script's own accumulation.
    pub accumulate: Option<u32>,
    pub edited: Option<(&'a Edit, &'a Copies)>,
    /// By the names that they have in the sandbox.
    pub files: &'a TrialFiles,
    pub sandbox: Option<&'a Sandbox>,
    pub affinity: &'a Affinity,
}

pub fn loader_value(option: &str, text: &str) -> Option<Value> {
    match option {
        "prefetch_factor" => text.parse::<u32>().ok().filter(|&n| n > 0).map(Value::from),
        _ => text.to_lowercase().parse::<bool>().ok().map(Value::from),
    }
}

impl ProbeOrders<'_> {
    pub fn to_json(&self) -> Value {
        let (job, assignment, files) = (self.job, self.assignment, self.files);
        // All that is in this folder is unprotected, so it must not be the one that the job lives in.
        let run_dir = if job.cwd.starts_with(&files.run_dir) {
            files.events.parent()
        } else {
            Some(files.run_dir.as_path())
        };
        let mut probe = json!({
            "set": self.loader_settings(),
            "kind": job.kind,
            "switches": self.switches(),
            "protect": job.protect,
            "guard": self.sandbox.map(|sandbox| &sandbox.guard),
            "self_reporting": job.reports_itself(),
            "run_dir": run_dir,
        });
        if let Some(slot) = self.affinity.orders() {
            probe["slot"] = slot;
        }
        if let Some(brief) = &assignment.scout
            && !job.reports_itself()
        {
            probe["scout"] = json!({
                "orders": orders::path(files),
                "workers": brief.workers.last(),
                "accumulates": brief.keeping.effective.is_some(),
            });
        }
        if assignment.diagnoses {
            probe["diagnose"] = true.into();
        }
        if let Some(brief) = &assignment.tryout {
            probe["tryout"] = json!({
                "orders": orders::path(files),
                "waits_for_data": brief.waits_for_data,
                "epoch_seconds": brief.epoch_seconds,
            });
        }
        if !assignment.speedups.is_empty() {
            probe["speedups"] = json!(assignment.speedups);
        }
        if let Some((_, copies)) = self.edited {
            probe["edited"] = json!(copies);
            probe["edits_workers"] = json!(self.has_knob(Sets::Workers));
        } else {
            probe["knobs"] = json!({"command": job.command, "cwd": job.cwd.to_string_lossy()});
        }
        if let Some(allowance) = assignment.checks {
            let seconds = allowance.order(0.0, None).seconds;
            probe["checks"] = json!({"order": checks::path(files), "seconds": seconds});
        }
        probe
    }

    fn has_knob(&self, sets: Sets) -> bool {
        self.edited.is_some_and(|(edit, _)| edit.sets(sets))
    }

    /// The values that have neither a placeholder nor a knob, for the probe to set through a framework.
    fn switches(&self) -> Value {
        let assignment = self.assignment;
        let is_given = self.job.takes("accumulate") || self.has_knob(Sets::Accumulation);
        let mut switches = json!({});
        if let Some(batches) = self.accumulate
            && !is_given
            && !starts_with_own(self.job, assignment, "batch")
        {
            switches["accumulate"] = batches.into();
        }
        if let Some(on) = checkpointing_of(&assignment.cell.axes)
            && !self.has_knob(Sets::Checkpointing)
        {
            switches["checkpointing"] = on.into();
        }
        switches
    }

    /// The values that have neither a placeholder nor a knob, for the probe to set on the training loader.
    fn loader_settings(&self) -> Map<String, Value> {
        let (assignment, cell) = (self.assignment, &self.assignment.cell);
        let first = [
            (Sets::Batch, ("batch", "batch_size", json!(cell.batch_size))),
            (
                Sets::Workers,
                ("workers", "num_workers", json!(cell.num_workers)),
            ),
        ];
        let first = first
            .into_iter()
            .filter(|(sets, _)| !self.has_knob(*sets))
            .map(|(_, setting)| setting)
            .filter(|(name, _, _)| !starts_with_own(self.job, assignment, name));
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
}

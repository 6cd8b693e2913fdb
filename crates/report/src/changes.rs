//! What the user has to edit to get the best cell: the `changes` of the answer, and the diff of their files.

use std::path::Path;

use itertools::Itertools;
use orchestrate_common::secrets;
use orchestrate_core::edit::{Edit, KnobValue};
use orchestrate_core::job::{Job, loader_option, variable};
use orchestrate_core::rank::{Report, Verdict};
use orchestrate_core::results::Results;
use orchestrate_core::training::CHECKPOINTING;
use orchestrate_core::trial::Trial;
use orchestrate_core::{knobs, placeholders};
use orchestrate_protocol::knobs::{LoaderSite, Place, Sets, Spelling};
use serde::Serialize;
use serde_json::Value;

use crate::message::{Message, note};

const COMMAND: &str = "command";

#[derive(Debug, Serialize)]
pub struct Change {
    /// `command`, a config file's path, or `FILE:LINE`.
    #[serde(rename = "where")]
    pub place: String,
    pub name: String,
    /// Null where the user's present value is unknown.
    pub from: Value,
    pub to: Value,
}

/// How the best cell got its values when it ran.
pub struct Means<'a> {
    pub job: &'a Job,
    /// `None` where it leaves nothing to paste.
    pub edit: Option<&'a Edit>,
    pub loader: Option<&'a LoaderSite>,
    /// Whether that loader has options that are an error with 0 workers.
    pub needs_workers: bool,
}

/// One value of the best cell.
pub struct Setting<'a> {
    /// Its placeholder.
    pub name: &'a str,
    /// The DataLoader's argument, if it has one.
    pub option: Option<&'a str>,
    pub value: String,
    sets: Option<Sets>,
    own: Option<String>,
}

impl<'a> Means<'a> {
    pub fn of(job: &'a Job, report: &Report, results: &'a Results) -> Self {
        let best = report.best.as_ref().map(|best| best.outcome.cell());
        let edit = best.and_then(|cell| knobs::proven_edit(results, &cell));
        Self {
            job,
            edit: edit.filter(|edit| edit.changed().next().is_some() || job.takes("batch")),
            loader: knobs::found(results).and_then(|found| found.loader.as_ref()),
            needs_workers: knobs::found(results).is_some_and(|found| found.needs_workers),
        }
    }

    /// The values of the best cell that no knob of the user's gave it.
    pub fn other_settings<'r>(&self, report: &'r Report) -> Vec<Setting<'r>> {
        let Some(best) = &report.best else {
            return Vec::new();
        };
        let (cell, own) = (best.outcome.cell(), report.gain.as_ref());
        let own = own.and_then(|gain| gain.baseline.as_ref());
        let first = [
            (
                "batch",
                Some("batch_size"),
                Sets::Batch,
                cell.batch_size,
                own.map(|it| it.batch_size),
            ),
            (
                "workers",
                Some("num_workers"),
                Sets::Workers,
                cell.num_workers,
                own.map(|it| it.num_workers)
                    .or(report.facts.own_num_workers),
            ),
            (
                "accumulate",
                None,
                Sets::Accumulation,
                best.accumulate,
                report.own.accumulate,
            ),
        ];
        let first = first.map(|(name, option, sets, value, own)| Setting {
            name,
            option,
            value: value.to_string(),
            sets: Some(sets),
            own: own.map(|own| own.to_string()),
        });
        let further = best.outcome.axes.iter().map(|(name, value)| Setting {
            name,
            option: loader_option(name),
            value: value.clone(),
            sets: (name == CHECKPOINTING).then_some(Sets::Checkpointing),
            own: None,
        });
        let is_edited = |it: &Setting| {
            self.edit
                .zip(it.sets)
                .is_some_and(|(edit, sets)| edit.sets(sets))
        };
        let all = first.into_iter().chain(further);
        let job_decides = |it: &Setting| match it.sets {
            _ if self.job.has_placeholder(it.name) => false,
            Some(Sets::Workers) => report.facts.most_workers == Some(0),
            Some(Sets::Accumulation) => report.facts.derived(best.accumulate),
            _ => false,
        };
        all.filter(|it| !is_edited(it) && !job_decides(it))
            .collect()
    }

    /// Empty if the user is to keep what they have.
    pub fn changes(&self, report: &Report) -> Vec<Change> {
        if report.verdict == Some(Verdict::Keep) {
            return Vec::new();
        }
        let edited = self.edit.iter().flat_map(|edit| edit.changed());
        let others = self.other_settings(report);
        let others = others
            .iter()
            .filter(|it| it.own.as_ref() != Some(&it.value));
        edited
            .map(|value| self.of_knob(value))
            .chain(others.filter_map(|it| self.of_setting(it, report)))
            .collect()
    }

    /// Why the number to paste is not the headline's, or that no knob stands behind it.
    pub fn notes(&self, report: &Report) -> Option<Message> {
        let best = report
            .best
            .as_ref()
            .filter(|_| report.verdict != Some(Verdict::Keep))?;
        let batch = best.outcome.batch_size;
        let mut edited = self.edit.iter().flat_map(|edit| edit.changed());
        if let Some(KnobValue { knob, to }) = edited.find(|it| it.knob.sets == Sets::Batch) {
            let each = if report.facts.world_size > Some(1) {
                "per rank"
            } else {
                "what the model trains on at once"
            };
            let name = secrets::mask(&knob.name);
            let words = format!("The batch of {batch} is {each}. To get it, {name} takes {to}.");
            return (*to != batch).then(|| note("knob_scaled", words));
        }
        let others = self.other_settings(report);
        let is_forced = |it: &Setting| {
            it.sets == Some(Sets::Batch)
                && !self.job.takes(it.name)
                && it.own.as_ref() != Some(&it.value)
        };
        let line = self
            .loader_line()
            .filter(|_| others.iter().any(is_forced))?;
        let words = format!(
            "This setting was not tested through a flag, key or line of yours. Only the loader built at {line} was changed, so whatever else hangs on its batch size is untested."
        );
        Some(note("knob_not_proved", words))
    }

    fn of_knob(&self, KnobValue { knob, to }: &KnobValue) -> Change {
        let value = |number: u32| match knob.spelling {
            Spelling::Number { .. } => Value::from(number),
            Spelling::Switch { .. } => Value::from(number > 0),
        };
        let place = match &knob.place {
            Place::File {
                path,
                is_config: true,
                ..
            } => self.shown(path),
            Place::File { path, line, .. } => format!("{}:{line}", self.shown(path)),
            Place::Word { .. } | Place::End | Place::Variable => COMMAND.into(),
        };
        Change {
            place,
            name: secrets::mask(&knob.name),
            from: value(knob.holds),
            to: value(*to),
        }
    }

    fn of_setting(&self, setting: &Setting, report: &Report) -> Option<Change> {
        let (job, name) = (self.job, setting.name);
        let is_named = job.has_placeholder(name) || job.variables.contains(&variable(name));
        let is_as_it_was =
            report.plan.effective_batch.is_none() || job.is_worker() && setting.value == "1";
        if name == "accumulate" && !is_named && is_as_it_was {
            return None;
        }
        // A trial of an older release did not say where its loader was built.
        let loader = has_loader(report).then(|| self.loader_line().unwrap_or("DataLoader".into()));
        let (place, name) = match (name, setting.option.zip(loader)) {
            ("batch", _) if job.is_worker() => (COMMAND.into(), "-b".into()),
            ("workers", _) if job.is_worker() => (COMMAND.into(), "-w".into()),
            _ if job.is_worker() => (COMMAND.into(), format!("--set {name}")),
            _ if job.has_placeholder(name) => (COMMAND.into(), flag_of(&job.command, name)),
            // No knob was found, so the loader's line is the nearest that can be named.
            ("accumulate" | CHECKPOINTING, _) if !is_named => {
                let what = if name == CHECKPOINTING {
                    "gradient_checkpointing"
                } else {
                    "gradient accumulation"
                };
                (self.loader_line().unwrap_or(COMMAND.into()), what.into())
            }
            (_, Some((option, line))) if !is_named => (line, option.into()),
            _ => (COMMAND.into(), variable(name)),
        };
        let value = |text: &String| {
            text.parse::<u32>()
                .map_or(secrets::mask(text).into(), Value::from)
        };
        Some(Change {
            place,
            name: secrets::mask(&name),
            from: setting.own.as_ref().map_or(Value::Null, value),
            to: value(&setting.value),
        })
    }

    /// `FILE:LINE` of the training loader.
    pub fn loader_line(&self) -> Option<String> {
        let site = self.loader?;
        Some(format!("{}:{}", self.shown(&site.path), site.line))
    }

    fn inside<'p>(&self, path: &'p str) -> Option<&'p str> {
        Path::new(path).strip_prefix(&self.job.cwd).ok()?.to_str()
    }

    fn shown(&self, path: &str) -> String {
        secrets::mask(self.inside(path).unwrap_or(path))
    }

    /// The edit of the files, under a line that says how to make it. It has no context, which might hold a
    /// secret that would have to be masked.
    pub fn diff(&self, has_more: bool) -> Option<String> {
        let lines = &self.edit.filter(|edit| !edit.lines.is_empty())?.lines;
        let are_inside = lines.iter().all(|it| self.inside(&it.path).is_some());
        let how = match are_inside {
            _ if lines.iter().any(|it| it.has_secret) => "by hand, as a secret in it is masked",
            true => "which `patch -p0` takes",
            false => "which `patch -p0 -d /` takes",
        };
        let more = if has_more {
            ", and what follows it"
        } else {
            ""
        };
        let mut diff = format!("this edit, {how}{more}\n");
        for of_file in lines.chunk_by(|one, next| one.path == next.path) {
            let path = &of_file[0].path;
            let path = self.inside(path).filter(|_| are_inside).unwrap_or(path);
            // Without the tab, a name ends at its first space.
            let end = if path.contains(' ') { "\t" } else { "" };
            diff += &format!("--- {path}{end}\n+++ {path}{end}\n");
            for it in of_file {
                let end = if it.old.ends_with('\n') {
                    ""
                } else {
                    "\n\\ No newline at end of file\n"
                };
                diff += &format!(
                    "@@ -{0} +{0} @@\n-{1}{end}+{2}{end}",
                    it.line, it.old, it.new
                );
            }
        }
        diff.pop();
        Some(diff)
    }
}

pub fn has_loader(report: &Report) -> bool {
    report.facts.is_python() && report.facts.num_workers.is_some()
}

/// For the line of progress of a trial that counts for no cell.
pub fn why_discarded(trial: &Trial) -> String {
    let Some(edit) = &trial.edit else {
        return "changing the loader alone cannot give this job that batch, so it runs again through your own setting".into();
    };
    let wrong = edit
        .changed()
        .filter(|it| edit.refuted.contains(&it.knob.sets));
    let names = wrong.map(|it| secrets::mask(&it.knob.name)).join(" and ");
    format!("changing {names} did not give that, so it runs again another way")
}

/// The user's word for a placeholder: `--bs` in `--bs {batch}` and in `--bs={batch}`.
fn flag_of(command: &[String], name: &str) -> String {
    let holds = |part: &&str| placeholders::names(part).iter().any(|it| it == name);
    let parts: Vec<&str> = command.iter().flat_map(|word| word.split(' ')).collect();
    let at = parts.iter().position(holds).unwrap_or(0);
    let key = parts[at].split(['=', '{']).next().unwrap_or_default();
    match parts[..at].last() {
        _ if !key.is_empty() => key.into(),
        Some(flag) if flag.starts_with('-') => (*flag).into(),
        _ => format!("{{{name}}}"),
    }
}

//! What to paste, so that the real run gets every value of the best cell.

use orchestrate_core::job::{Job, loader_option, variable};
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text::shell_line;
use orchestrate_core::{placeholders, text};

use crate::message::{Message, warning};

/// One value of the best cell.
struct Setting<'a> {
    /// Its placeholder.
    name: &'a str,
    /// The DataLoader's argument, if it has one.
    option: Option<&'a str>,
    value: String,
}

fn settings(best: &Row) -> Vec<Setting<'_>> {
    let cell = best.outcome.cell();
    let first = [
        ("batch", Some("batch_size"), cell.batch_size),
        ("workers", Some("num_workers"), cell.num_workers),
        ("accumulate", None, best.accumulate),
    ];
    let first = first.map(|(name, option, value)| Setting {
        name,
        option,
        value: value.to_string(),
    });
    let further = best.outcome.axes.iter().map(|(name, value)| Setting {
        name,
        option: loader_option(name),
        value: value.clone(),
    });
    first.into_iter().chain(further).collect()
}

/// The DataLoader's arguments that the probe set, the command with its values, and what neither can say.
pub fn lines(job: &Job, best: &Row, report: &Report) -> String {
    if job.is_worker() {
        return of_worker(job.clone(), best);
    }
    let settings = settings(best);
    let (passed, open): (Vec<_>, Vec<_>) =
        settings.iter().partition(|it| job.has_placeholder(it.name));
    let has_loader =
        report.facts.versions.contains_key("python") && report.facts.num_workers.is_some();
    // A compiled program does not show which variables it reads, but the cell reached it somehow.
    let is_opaque = !has_loader && passed.is_empty();
    let is_read = |name| {
        job.variables.contains(&variable(name)) || is_opaque && matches!(name, "batch" | "workers")
    };
    let mut words: Vec<String> = settings
        .iter()
        .filter(|it| is_read(it.name))
        .map(|it| {
            format!(
                "{}={}",
                variable(it.name),
                shell_line(std::slice::from_ref(&it.value))
            )
        })
        .collect();

    let mut lines = Vec::new();
    if has_loader {
        lines.extend(loader(&open, best));
    }
    if !passed.is_empty() || !words.is_empty() {
        let value_of = |name: &str| {
            passed
                .iter()
                .find(|it| it.name == name)
                .map(|it| it.value.clone())
        };
        let command: Vec<String> = job
            .command
            .iter()
            .map(|word| placeholders::fill(word, value_of))
            .collect();
        words.push(shell_line(&command));
        lines.push(words.join(" "));
    }
    lines.extend(accumulation_to_set(job, report).map(|words| format!("# and {words}")));
    lines.join("\n")
}

fn of_worker(mut job: Job, best: &Row) -> String {
    let cell = best.outcome.cell();
    job.worker.extend(cell.axes);
    job.worker
        .extend((best.accumulate > 1).then(|| ("accumulate".into(), best.accumulate.to_string())));
    format!(
        "{} -b {} -w {}",
        job.describe(),
        cell.batch_size,
        cell.num_workers
    )
}

fn loader(settings: &[&Setting], best: &Row) -> Option<String> {
    let has_workers = best.outcome.cell().num_workers > 0;
    let is_legal =
        |option: &&str| has_workers || !matches!(*option, "prefetch_factor" | "persistent_workers");
    let python = |value: &str| {
        value
            .to_lowercase()
            .replace("true", "True")
            .replace("false", "False")
    };
    let arguments: Vec<String> = settings
        .iter()
        .filter_map(|it| {
            Some(format!(
                "{}={}",
                it.option.filter(is_legal)?,
                python(&it.value)
            ))
        })
        .collect();
    (!arguments.is_empty()).then(|| format!("DataLoader(..., {})", arguments.join(", ")))
}

/// What is left to the user under `--effective-batch`, if the job does not take the accumulation.
fn accumulation_to_set(job: &Job, report: &Report) -> Option<String> {
    if job.takes("accumulate") {
        return None;
    }
    let effective = report.plan.effective_batch?;
    let each = if report.facts.world_size.unwrap_or(1) > 1 {
        " on each rank"
    } else {
        ""
    };
    Some(format!(
        "set gradient accumulation to {}, for an effective batch of {effective}{each}",
        text::count(report.best.as_ref()?.accumulate, "step")
    ))
}

pub fn unmeasured_accumulation(job: &Job, report: &Report) -> Option<Message> {
    let message = format!(
        "The command has no {{accumulate}}, so trials could not set the accumulation, and the rates leave out its effect. In the real run, {}.",
        accumulation_to_set(job, report)?
    );
    Some(warning("accumulation_unmeasured", message))
}

//! What to paste, so that the real run gets every value of the best cell.

use itertools::Itertools;
use orchestrate_core::job::{Job, variable};
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text::shell_line;
use orchestrate_core::training::CHECKPOINTING;
use orchestrate_core::{placeholders, text};
use orchestrate_protocol::knobs::Sets;

use crate::changes::{self, Means, Setting};
use crate::message::{Message, warning};

/// The edit of the files, the loader's arguments that the probe set, the command with its values, and what
/// none of them can say.
pub fn lines(means: &Means, best: &Row, report: &Report) -> String {
    let job = means.job;
    if job.is_worker() {
        return of_worker(job.clone(), best);
    }
    let settings = means.other_settings(report);
    let (passed, open): (Vec<_>, Vec<_>) =
        settings.iter().partition(|it| job.has_placeholder(it.name));
    let has_loader = changes::has_loader(report);
    // A compiled program does not show which variables it reads, but the cell reached it somehow.
    let is_opaque = !has_loader && passed.is_empty() && means.edit.is_none();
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

    let variables = means.edit.iter().flat_map(|edit| edit.variables());
    words.extend(variables.map(|(name, value)| format!("{name}={value}")));
    let command = means
        .edit
        .map_or(job.command.clone(), |edit| edit.command(&job.command));

    let mut lines = Vec::new();
    if has_loader {
        lines.extend(loader(&open, best, means));
    }
    if !passed.is_empty() || !words.is_empty() || command != job.command {
        let value_of = |name: &str| {
            passed
                .iter()
                .find(|it| it.name == name)
                .map(|it| it.value.clone())
        };
        let command: Vec<String> = command
            .iter()
            .map(|word| placeholders::fill(word, value_of))
            .collect();
        words.push(shell_line(&command));
        lines.push(words.join(" "));
    }
    lines.extend(accumulation_to_set(means, report).map(|words| format!("# and {words}")));
    let is_switched = |it: &&Setting| it.name == CHECKPOINTING && !job.has_placeholder(it.name);
    lines.extend(
        open.iter()
            .copied()
            .find(is_switched)
            .map(|it| format!("# and turn activation checkpointing {}", it.value)),
    );
    let diff = means.diff(!lines.is_empty());
    diff.into_iter().chain(lines).join("\n")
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

fn loader(settings: &[&Setting], best: &Row, means: &Means) -> Option<String> {
    let has_workers = best.outcome.cell().num_workers > 0;
    let is_legal =
        |option: &&str| has_workers || !matches!(*option, "prefetch_factor" | "persistent_workers");
    let python = |value: &str| {
        value
            .to_lowercase()
            .replace("true", "True")
            .replace("false", "False")
    };
    let mut arguments: Vec<String> = settings
        .iter()
        .filter_map(|it| {
            Some(format!(
                "{}={}",
                it.option.filter(is_legal)?,
                python(&it.value)
            ))
        })
        .collect();
    if means.needs_workers && !has_workers {
        arguments.push("persistent_workers=False, prefetch_factor=None".into());
    }
    let batched_by = means.loader.map_or("DataLoader", |site| &site.batched_by);
    let class_of = |argument: &&String| match argument.starts_with("batch_size") {
        true => batched_by,
        false => "DataLoader",
    };
    let place = means
        .loader_line()
        .map_or(String::new(), |line| format!("  # at {line}"));
    let by_class = arguments.iter().chunk_by(class_of);
    let calls = by_class
        .into_iter()
        .map(|(class, mut its)| format!("{class}(..., {}){place}", its.join(", ")));
    (!arguments.is_empty()).then(|| calls.collect_vec().join("\n"))
}

/// What is left to the user, if neither a placeholder nor a knob gives the accumulation.
fn accumulation_to_set(means: &Means, report: &Report) -> Option<String> {
    let best = report.best.as_ref()?;
    let is_given =
        means.job.takes("accumulate") || means.edit.is_some_and(|it| it.sets(Sets::Accumulation));
    if is_given
        || report.facts.derived(best.accumulate)
        || report.own.accumulate == Some(best.accumulate)
        || report.plan.effective_batch.is_none()
    {
        return None;
    }
    let effective = best.outcome.batch_size.saturating_mul(best.accumulate);
    let each = if report.facts.world_size.unwrap_or(1) > 1 {
        " on each rank"
    } else {
        ""
    };
    Some(format!(
        "set gradient accumulation to {}, for an effective batch of {effective}{each}",
        text::count(best.accumulate, "step")
    ))
}

pub fn unmeasured_accumulation(means: &Means, report: &Report) -> Option<Message> {
    report
        .best
        .as_ref()
        .filter(|best| best.accumulated != Some(best.accumulate))?;
    let message = format!(
        "The command has no {{accumulate}}, and no flag, key or line was found for it, so the accumulation could not be set, and the rates leave out its effect. In the real run, {}.",
        accumulation_to_set(means, report)?
    );
    Some(warning("accumulation_unmeasured", message))
}

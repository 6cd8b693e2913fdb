//! The report of `validate`.

use console::{measure_text_width, truncate_str};
use itertools::Itertools;
use orchestrate_common::error::Result;
use orchestrate_core::cell::Cell;
use orchestrate_core::text;
use orchestrate_core::trial::Levels;
use orchestrate_core::validate::{Finding, Training, Validation};
use orchestrate_protocol::profile::{Operation, Profile};
use orchestrate_store::StoredRun;

use crate::figures::{list, or_dash, size};
use crate::ladder::{self, LadderReport};
use crate::message::{Message, note, warning};
use crate::page::{Page, columns, labelled, title};
use crate::sheet::{Section, Sheet};
use crate::table::{Entry, Table};
use crate::{Format, failure, figures};

/// Returns whether a batch came through its epochs.
pub fn print(run: StoredRun, format: Format) -> Result<bool> {
    let validation = Validation::new(run.results, &run.manifest.plan);
    let findings = Message::sorted(validation.findings.iter().map(message));
    let page = LadderReport::new(run, findings, validation);
    let validation = &page.report;
    let facts = validation.training.iter().flat_map(training);
    let mut sections = vec![page.batch_section()];
    sections.extend(validation.profile.as_ref().map(profile_section));
    let sheet = Sheet {
        title: headline(validation),
        lead: [page.job.clone()]
            .into_iter()
            .chain(facts.map(|(name, value)| format!("{name}: {value}")))
            .collect(),
        findings: &page.findings,
        sections,
    };
    page.print_as(format, &sheet)?;
    Ok(page.report.training.is_some())
}

fn message(finding: &Finding) -> Message {
    match finding {
        Finding::Unfinished(cell, purpose) => warning(
            "unfinished",
            format!("The run is unfinished: {cell} ({purpose}) is next."),
        ),
        Finding::Ladder(finding) => ladder::message(finding),
        Finding::SteppedDown(batch) => warning(
            "stepped_down",
            format!(
                "Batch {batch} came through its first steps, but ran out of memory in the full run."
            ),
        ),
        Finding::NoEpochs => note(
            "no_epochs",
            "The job does not show where an epoch ends, so it ran to its own end.",
        ),
        Finding::EndedEarly { done, asked } => warning(
            "ended_early",
            format!(
                "The job ended by itself after {} of the {asked} asked for. Raise its own limit.",
                text::count(done, "whole epoch")
            ),
        ),
        Finding::OverLimit(limit) => warning(
            "over_limit",
            format!("It fits, but takes more GPU memory than the limit of {limit} (--max-vram)."),
        ),
        Finding::Disturbed(why) => warning(
            "disturbed",
            format!("The time and the rate are in doubt: {why}."),
        ),
        Finding::NoProfiler => note(
            "no_profile",
            "There is no profile, since only PyTorch scripts and the worker have a profiler.",
        ),
        Finding::ProfileFailed { failure, trial_id } => {
            let why = failure
                .as_ref()
                .map_or("the trial reported none".into(), failure::line);
            warning(
                "no_profile",
                format!("There is no profile: {why}. See trials/{trial_id}.log."),
            )
        }
        Finding::NoGpuProfile => warning(
            "no_gpu_profile",
            "The profiler saw no GPU work, so operations are ranked by CPU time. CUPTI may be missing, or in use by another profiler.",
        ),
    }
}

fn headline(validation: &Validation) -> String {
    match &validation.training {
        Some(run) => format!("Validated: {}", Cell::new(run.batch_size, run.num_workers)),
        None => "Not validated: no batch has come through its epochs".into(),
    }
}

impl Page for LadderReport<'_, Validation> {
    fn blocks(&self) -> Vec<Vec<String>> {
        let report = &self.report;
        let some = |batches: &[u32]| {
            if batches.is_empty() {
                "none".into()
            } else {
                list(batches)
            }
        };
        let mut facts = vec![
            ("Batches passed".into(), some(&report.passed)),
            ("Batches failed".into(), some(&report.failed)),
        ];
        facts.extend(report.training.iter().flat_map(training));
        vec![
            vec![title(&headline(report))],
            labelled(&facts),
            report.training.as_ref().map(machine).unwrap_or_default(),
            report.profile.as_ref().map(profile).unwrap_or_default(),
            self.troubles(),
        ]
    }

    fn findings(&self) -> &[Message] {
        &self.findings
    }
}

/// The figures that are known, each before its name.
fn known(parts: &[(Option<String>, &str)]) -> Option<String> {
    let parts: Vec<String> = parts
        .iter()
        .filter_map(|(figure, name)| Some(format!("{} {name}", figure.as_ref()?)))
        .collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn training(run: &Training) -> Vec<(String, String)> {
    let (size, percent) = (
        |mb: Option<f64>| mb.map(text::memory),
        |value: Option<f64>| value.map(|_| figures::percent(value)),
    );
    let trained = run.totals.map(|totals| {
        let epochs = totals.epochs.map_or(String::new(), |epochs| {
            format!("{}, ", text::count(epochs, "epoch"))
        });
        format!(
            "{epochs}{}, {} samples",
            text::count(totals.steps, "step"),
            text::whole(totals.samples)
        )
    });
    let seconds = run.totals.map(|totals| text::duration(totals.seconds));
    let waiting = run.reader_ratio.map(|ratio| 100.0 * ratio);
    let rows = [
        ("Trained", trained),
        (
            "Time",
            known(&[
                (seconds, "from the first step to the last"),
                (Some(text::duration(run.wall_seconds)), "in all"),
            ]),
        ),
        (
            "Throughput",
            run.ips
                .map(|ips| format!("{} samples/s after the warm-up", text::figure(ips))),
        ),
        (
            "Final loss",
            run.final_loss.map(|loss| format!("{loss:.4}")),
        ),
        (
            "Utilisation",
            known(&[
                (percent(run.avg_gpu_util), "GPU"),
                (percent(run.avg_cpu_pct), "CPU"),
                (percent(waiting), "waiting for data"),
            ]),
        ),
        (
            "Peak GPU memory",
            known(&[
                (size(run.peak_allocated_mb), "allocated"),
                (size(run.peak_reserved_mb), "reserved"),
                (size(run.peak_process_mb), "in all"),
            ]),
        ),
        ("Peak host memory", size(run.peak_ram_mb)),
    ];
    rows.into_iter()
        .filter_map(|(name, value)| Some((name.into(), value?)))
        .collect()
}

fn machine(run: &Training) -> Vec<String> {
    let row = |(name, levels): (&str, Levels)| {
        let Levels {
            before_mb,
            peak_mb,
            after_mb,
        } = levels;
        peak_mb.map(|_| vec![name.into(), size(before_mb), size(peak_mb), size(after_mb)])
    };
    let mut rows = vec![
        ["In use on the whole", "before", "peak", "after"]
            .map(String::from)
            .to_vec(),
    ];
    rows.extend(
        [("GPU", run.machine.gpu), ("host", run.machine.host)]
            .into_iter()
            .filter_map(row),
    );
    columns(&rows, "  ")
}

fn profile_title(profile: &Profile) -> String {
    let by = profile.gpu_ms.map_or("CPU", |_| "GPU");
    let steps = text::count(profile.steps, "step");
    format!("Top operations by {by} time, over {steps} of a separate trial")
}

fn profile_section(profile: &Profile) -> Section {
    let titles = [
        "Operation",
        "GPU ms",
        "CPU ms",
        "Calls",
        "MiB",
        "Shapes",
        "Called from",
    ];
    let entries = |it: &Operation| {
        let figure = |value| Entry::number(value, text::figure);
        let entries = vec![
            Entry::words(&it.name),
            figure(it.gpu_ms),
            figure(it.cpu_ms),
            Entry::number(Some(it.calls as f64), text::whole),
            figure(it.memory_mb),
            Entry::words(it.shapes.iter().join(" ")),
            Entry::words(it.stack.iter().join(", ")),
        ];
        (false, entries)
    };
    let rows = profile.operations.iter().map(entries).collect();
    let table = Table::new(&titles, rows, profile.operations.len());
    Section::new("profile", profile_title(profile), table)
}

fn profile(profile: &Profile) -> Vec<String> {
    let name =
        |operation: &Operation| truncate_str(&text::plain(&operation.name), 50, "…").into_owned();
    let widest = profile
        .operations
        .iter()
        .map(|operation| measure_text_width(&name(operation)))
        .max()
        .unwrap_or(0);
    let has_memory = profile
        .operations
        .iter()
        .any(|operation| operation.memory_mb.is_some());
    let figure = |value: Option<f64>| or_dash(value.map(text::figure));
    let row = |name: String, figures: [String; 4]| {
        [format!("{name:widest$}")]
            .into_iter()
            .chain(figures.into_iter().take(3 + usize::from(has_memory)))
            .collect()
    };
    let mut rows: Vec<Vec<String>> = vec![row(
        "operation".into(),
        ["GPU ms", "CPU ms", "calls", "MiB"].map(String::from),
    )];
    for op in &profile.operations {
        rows.push(row(
            name(op),
            [
                figure(op.gpu_ms),
                figure(op.cpu_ms),
                op.calls.to_string(),
                figure(op.memory_mb),
            ],
        ));
    }
    rows.push(row(
        "all".into(),
        [
            figure(profile.gpu_ms),
            figure(profile.cpu_ms),
            String::new(),
            String::new(),
        ],
    ));

    let mut lines = vec![profile_title(profile)];
    for (index, line) in columns(&rows, "  ").into_iter().enumerate() {
        lines.push(line);
        if let Some(op) = index
            .checked_sub(1)
            .and_then(|index| profile.operations.get(index))
        {
            lines.extend(
                op.shapes
                    .iter()
                    .chain(&op.stack)
                    .map(|detail| format!("    {}", text::plain(detail))),
            );
        }
    }
    lines
}

//! The report of `validate`, for a terminal.

use console::{measure_text_width, truncate_str};
use orchestrate_core::cell::Cell;
use orchestrate_core::finding::Finding;
use orchestrate_core::profile::{Operation, Profile};
use orchestrate_core::text;
use orchestrate_core::tools::{Levels, Training, Validation};

use super::{Stored, ToolReport, batches, labelled, list, memory, or_dash, title};
use crate::render::figures;
use crate::render::table::columns;

impl ToolReport for Stored<'_, Validation> {
    fn blocks(&self) -> Vec<Vec<String>> {
        let report = &self.report;
        let headline = report.training.as_ref().map_or(
            "Not validated: no batch has come through its epochs".into(),
            |training| {
                format!(
                    "Validated: {}",
                    Cell::new(training.batch_size, training.num_workers)
                )
            },
        );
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
            vec![title(&headline)],
            labelled(&facts),
            report.training.as_ref().map(machine).unwrap_or_default(),
            report.profile.as_ref().map(profile).unwrap_or_default(),
            batches::troubles(&report.batches, self.folder),
        ]
    }

    fn findings(&self) -> &[Finding] {
        &self.report.findings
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
    let trained = run.course.map(|course| {
        let epochs = course.epochs.map_or(String::new(), |epochs| {
            format!("{}, ", text::count(epochs, "epoch"))
        });
        format!(
            "{epochs}{}, {} samples",
            text::count(course.steps, "step"),
            text::whole(course.samples)
        )
    });
    let seconds = run.course.map(|course| text::duration(course.seconds));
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
        peak_mb.map(|_| {
            vec![
                name.into(),
                memory(before_mb),
                memory(peak_mb),
                memory(after_mb),
            ]
        })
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

    let by = if profile.gpu_ms.is_some() {
        "GPU"
    } else {
        "CPU"
    };
    let mut lines = vec![format!(
        "Top operations by {by} time, over {} of a separate trial",
        text::count(profile.steps, "step")
    )];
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

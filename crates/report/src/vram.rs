//! The report of `vram`.

use console::style;
use orchestrate_common::error::Result;
use orchestrate_core::memory::{BatchRow, Verdict};
use orchestrate_core::text;
use orchestrate_core::vram::{Finding, MemoryTable};
use orchestrate_store::StoredRun;

use crate::figures::{list, mib};
use crate::ladder::{self, LadderReport};
use crate::message::{Message, note, warning};
use crate::page::{Page, columns, title};
use crate::sheet::Sheet;
use crate::{Format, figures, page};

/// Returns whether any batch fits.
pub fn print(run: StoredRun, format: Format) -> Result<bool> {
    let table = MemoryTable::new(run.results, &run.manifest.plan, &run.manifest.hardware);
    let findings = Message::sorted(table.findings.iter().map(message));
    let page = LadderReport::new(run, findings, table);
    let (table, job) = (&page.report, page.job.clone());
    let sheet = Sheet {
        title: answer(table),
        lead: [vec![job], about_model(table), costs(table)].concat(),
        findings: &page.findings,
        sections: vec![page.batch_section()],
    };
    page.print_as(format, &sheet)?;
    Ok(page.report.largest_batch.is_some())
}

fn message(finding: &Finding) -> Message {
    match finding {
        Finding::Unfinished { next_batch } => warning(
            "unfinished",
            format!("The run is unfinished: batch {next_batch} is next."),
        ),
        Finding::Ladder(finding) => ladder::message(finding),
        Finding::HostMemoryOnly => note(
            "host_memory",
            "The job showed no GPU memory, so the figures are of host memory, which is sampled and can miss a brief peak.",
        ),
        Finding::ShortTrials => note(
            "short_trials",
            "A few steps do not meet the longest batch or an evaluation. `orchestrate validate` runs whole epochs.",
        ),
    }
}

fn answer(table: &MemoryTable) -> String {
    let found = |batch| format!("Largest batch that fits, of those tried: {batch}");
    (table.largest_batch).map_or("No batch has been seen to fit.".into(), found)
}

fn about_model(table: &MemoryTable) -> Vec<String> {
    let parameters =
        (table.parameters).map(|all| format!("Parameters: {}", text::whole(all as f64)));
    let loaded = |mb| format!("Allocated once the model has loaded: {}", text::memory(mb));
    let lines = [parameters, table.model_vram_mb.map(loaded)];
    lines.into_iter().flatten().collect()
}

fn costs(table: &MemoryTable) -> Vec<String> {
    let costs = table
        .fixed_mb
        .zip(table.per_sample_mb)
        .map(|(fixed, each)| {
            format!(
                "Cost in {}: {} MiB fixed, and {} MiB a sample.",
                figures::kind_of_memory(table.figure),
                text::whole(fixed),
                text::figure(each)
            )
        });
    let largest = table.predicted_largest_batch.zip(table.limit_mb);
    let predicted = largest.map(|(batch, limit)| {
        let limit = text::memory(limit);
        format!("Predicted to keep within {limit}: up to batch {batch}.")
    });
    costs.into_iter().chain(predicted).collect()
}

impl Page for LadderReport<'_, MemoryTable> {
    fn blocks(&self) -> Vec<Vec<String>> {
        let report = &self.report;
        let mut lead = vec![page::wrap(&self.job, "")];
        lead.extend(about_model(report).iter().map(|line| format!("  {line}")));

        let mut table = vec![format!(
            "Peak MiB in {}, optimizer state included",
            text::count(report.steps, "step")
        )];
        table.extend(batch_table(&report.batches));
        table.extend(
            (!report.untried.is_empty()).then(|| page::wrap(&list(&report.untried), "Not tried: ")),
        );

        let mut ending = costs(report);
        ending.push(title(&answer(report)));
        let notes = self.findings.iter().map(page::finding).collect();
        vec![lead, table, self.troubles(), notes, ending]
    }

    /// They come before the answer, which is the last line.
    fn findings(&self) -> &[Message] {
        &[]
    }
}

fn batch_table(rows: &[BatchRow]) -> Vec<String> {
    let on_gpu = rows
        .iter()
        .any(|row| row.peak_reserved_mb.or(row.peak_process_mb).is_some());
    let line = |batch: String, gpu: [String; 4], host: String| {
        [batch]
            .into_iter()
            .chain(gpu.into_iter().take(if on_gpu { 4 } else { 0 }))
            .chain([host])
            .collect::<Vec<_>>()
    };
    let mut cells = vec![line(
        "batch".into(),
        ["allocated", "reserved", "process", "of GPU"].map(String::from),
        "host RAM".into(),
    )];
    for row in rows {
        let gpu = [
            mib(row.peak_allocated_mb),
            mib(row.peak_reserved_mb),
            mib(row.peak_process_mb),
            figures::percent(row.vram_pct),
        ];
        cells.push(line(row.batch_size.to_string(), gpu, mib(row.peak_ram_mb)));
    }
    let mut lines = columns(&cells, "  ");
    for (line, row) in lines[1..]
        .iter_mut()
        .zip(rows)
        .filter(|(_, row)| row.verdict != Verdict::Fits)
    {
        let peak = if row.verdict == Verdict::OutOfMemory {
            "; the peak before it"
        } else {
            ""
        };
        *line += &format!("  {}{peak}", style(ladder::verdict(row)).red());
    }
    lines
}

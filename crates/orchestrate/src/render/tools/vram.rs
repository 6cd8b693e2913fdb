//! The report of `vram`, for a terminal.

use orchestrate_core::finding::Finding;
use orchestrate_core::text;
use orchestrate_core::tools::MemoryTable;

use super::{Stored, ToolReport, batches, list, title};
use crate::render::page;

impl ToolReport for Stored<'_, MemoryTable> {
    fn blocks(&self) -> Vec<Vec<String>> {
        let report = &self.report;
        let mut lead = vec![page::wrap(&self.job, "")];
        lead.extend(
            report
                .parameters
                .map(|count| format!("  Parameters: {}", text::whole(count as f64))),
        );
        lead.extend(report.model_vram_mb.map(|mb| {
            format!(
                "  Allocated once the model has loaded: {}",
                text::memory(mb)
            )
        }));

        let mut table = vec![format!(
            "Peak MiB in {}, optimizer state included",
            text::count(report.steps, "step")
        )];
        table.extend(batches::table(&report.batches));
        table.extend(
            (!report.untried.is_empty()).then(|| page::wrap(&list(&report.untried), "Not tried: ")),
        );

        let costs = report
            .fixed_mb
            .zip(report.per_sample_mb)
            .map(|(fixed, each)| {
                format!(
                    "Cost in {}: {} MiB fixed, and {} MiB a sample.",
                    report.figure.name(),
                    text::whole(fixed),
                    text::figure(each)
                )
            });
        let predicted =
            report
                .predicted_largest_batch
                .zip(report.limit_mb)
                .map(|(batch, limit)| {
                    format!(
                        "Predicted to keep within {}: up to batch {batch}.",
                        text::memory(limit)
                    )
                });
        let mut ending: Vec<String> = costs.into_iter().chain(predicted).collect();
        ending.push(title(
            &report
                .largest_batch
                .map_or("No batch has been seen to fit.".into(), |batch| {
                    format!("Largest batch that fits, of those tried: {batch}")
                }),
        ));
        let notes = report.findings.iter().map(page::finding).collect();
        vec![
            lead,
            table,
            batches::troubles(&report.batches, self.folder),
            notes,
            ending,
        ]
    }

    /// They come before the answer, which is the last line.
    fn findings(&self) -> &[Finding] {
        &[]
    }
}

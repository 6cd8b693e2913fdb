//! The batches that `vram` and `validate` tried: their memory, and why some did not run.

use console::style;
use orchestrate_core::text;
use orchestrate_core::tools::{BatchRow, Verdict};

use super::mib;
use crate::render::table::columns;
use crate::render::{figures, page};
use crate::store::{Folder, shorten};

pub fn verdict(row: &BatchRow) -> String {
    let cause = row.cause.map_or("failed", |cause| cause.name());
    let words = match row.verdict {
        Verdict::Fits => "fits".into(),
        Verdict::OutOfMemory => format!("OOM ({cause})"),
        Verdict::TooLittleData => "too little data".into(),
        Verdict::OtherBatch => "ran another batch".into(),
        Verdict::Failed => format!("{} ({cause})", row.status.name()),
    };
    if row.in_full && row.verdict != Verdict::Fits {
        words + " in the full run"
    } else {
        words
    }
}

pub fn table(rows: &[BatchRow]) -> Vec<String> {
    let on_gpu = rows
        .iter()
        .any(|row| row.peak_reserved_mb.or(row.peak_process_mb).is_some());
    let line = |batch: String, gpu: [String; 4], host: String| {
        [batch]
            .into_iter()
            .chain(gpu.into_iter().filter(|_| on_gpu))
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
        *line += &format!("  {}{peak}", style(verdict(row)).red());
    }
    lines
}

/// The first batch of each kind that did not fit, with its next step.
pub fn troubles(rows: &[BatchRow], folder: &Folder) -> Vec<String> {
    let mut rows: Vec<&BatchRow> = rows
        .iter()
        .filter(|row| row.verdict != Verdict::Fits)
        .collect();
    rows.dedup_by_key(|row| (row.verdict, row.cause));
    let mut lines = Vec::new();
    for row in rows {
        lines.push(
            style(format!("Batch {}: {}", row.batch_size, verdict(row)))
                .red()
                .to_string(),
        );
        lines.extend(
            row.error
                .iter()
                .map(|error| page::wrap(&console::truncate_str(error, 180, "…"), "  ")),
        );
        if let Some(advice) = row.advice {
            lines.push(format!(
                "  log: {}",
                text::plain(&shorten(&folder.trial_path(&row.trial_id, "log")))
            ));
            lines.push(page::wrap(advice, "  hint: "));
        }
    }
    lines
}

//! What the trials showed that a rate and a peak would hide, in words.

use orchestrate_common::secrets;
use orchestrate_core::rank::{Evidence, Report, Row};
use orchestrate_core::text::{duration, figure, memory};
use orchestrate_protocol::status::Cause;

use crate::message::{Message, background, note, warning};

/// Of a job's own line, so many characters are quoted.
const QUOTED: usize = 120;

/// Whether more room could change the answer.
fn memory_matters(report: &Report) -> bool {
    let is_too_large = |row: &Row| !row.within_limits || row.outcome.cause() == Some(Cause::GpuOom);
    let is_half_full = |row: &Row| row.outcome.memory.vram_pct > Some(50.0);
    !report.setbacks.is_empty()
        || report
            .trials
            .iter()
            .any(|row| is_too_large(row) || is_half_full(row))
}

pub fn message(evidence: &Evidence, report: &Report) -> Message {
    match evidence {
        Evidence::WorkersRepeat => warning(
            "workers_repeat",
            "Each worker delivers the whole IterableDataset, so more than one only repeats the data, and an epoch is no shorter. Split it by torch.utils.data.get_worker_info() to gain from more.",
        ),
        Evidence::PrintedOom(cell, line) => {
            let line = secrets::mask(line);
            let line = console::truncate_str(&line, QUOTED, "…");
            warning(
                "printed_oom",
                format!(
                    "At {cell} the job said that it ran out of memory, and went on, so its rate may count samples that it dropped. Such a setting is recommended only if there is no other. It printed: {line}"
                ),
            )
        }
        Evidence::SoakEndedEarly { seconds, asked } => {
            let (lasted, asked) = (duration(*seconds), duration(*asked));
            warning(
                "soak_ended_early",
                format!(
                    "The soak lasted {lasted}, not {asked}: the job ended by itself. Let it train for longer, and use --fresh."
                ),
            )
        }
        Evidence::SoakSlower { short_ips, ips } => {
            let (percent, short) = (100.0 * (1.0 - ips / short_ips), figure(*short_ips));
            warning(
                "soak_slower",
                format!(
                    "The soak ran {percent:.0}% slower than the short runs ({short} samples/s), so the rate is the soak's. The other settings have only short runs, and were ranked by those."
                ),
            )
        }
        Evidence::Fragmented {
            batch_size,
            reserved_mb,
            allocated_mb,
            needed_mb,
            can_expand,
        } => {
            let (reserved, allocated) = (memory(*reserved_mb), memory(*allocated_mb));
            let mut words = format!(
                "Shapes vary, so at batch {batch_size} the allocator kept {reserved} for {allocated} of tensors."
            );
            if let Some(mb) = needed_mb {
                words += &format!(
                    " Its fit is judged by {}, which counts the gaps between them.",
                    memory(*mb)
                );
            }
            if *can_expand {
                words += " PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True closes such gaps, and may let a larger batch fit.";
            }
            match memory_matters(report) {
                true => note("fragmentation", words),
                false => background("fragmentation", words),
            }
        }
    }
}

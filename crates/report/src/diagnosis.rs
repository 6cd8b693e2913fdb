//! Why the best cell is no faster, in two or three sentences.

use itertools::Itertools;
use orchestrate_common::secrets;
use orchestrate_core::diagnosis::{Cap, Diagnosis, LoaderLimit, Share, StepSplit};
use orchestrate_core::rank::Report;
use orchestrate_core::text::{count, figure};

use crate::message::{Message, note};

/// A smaller part of a step or of the loader's time gets no words.
const NOTABLE: f64 = 0.1;
/// Of a job's own warning, so many characters are quoted.
const QUOTED: usize = 160;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The parts of a step that are known, in the order in which they come.
pub fn parts(step: &StepSplit, on_gpu: bool) -> [(&'static str, Option<f64>); 4] {
    let rest = match (step.gpu, on_gpu) {
        (Some(_), _) => "the host's own work",
        (None, true) => "the work of the GPU and the host",
        (None, false) => "computing",
    };
    [
        ("waiting for data", Some(step.data)),
        ("copying to the GPU", step.copy),
        ("the GPU's work", step.gpu),
        (rest, Some(step.host)),
    ]
}

/// Empty if nothing is known of a step's time.
pub fn lines(report: &Report) -> Vec<String> {
    let Some(
        it @ Diagnosis {
            step: Some(step), ..
        },
    ) = &report.diagnosis
    else {
        return Vec::new();
    };
    let known = parts(step, report.on_gpu())
        .into_iter()
        .filter_map(|(name, share)| Some((name, share?)));
    let split = known
        .filter(|(_, share)| *share >= 0.005)
        .sorted_by(|a, b| b.1.total_cmp(&a.1))
        .map(|(name, share)| format!("{} {name}", percent(share)))
        .join(", ");
    let ceiling = it.ceiling_ips.map_or(String::new(), |ips| {
        format!(" With a free loader: {} samples/s.", figure(ips))
    });
    let mut lines = vec![format!("A step is {split}.{ceiling}")];
    match &it.loader_limit {
        Some(limit) => lines.extend(slowest(&it.costs, limit).into_iter().chain([needed(limit)])),
        // Where the GPU is always busy, the host loses nothing by waiting for it.
        None if step.host >= NOTABLE => lines.extend(stalls(&it.stalls)),
        None => {}
    }
    lines
}

fn named(shares: &[Share]) -> String {
    let notable = shares
        .iter()
        .enumerate()
        .take(3)
        .filter(|(at, it)| *at == 0 || it.share >= NOTABLE);
    notable
        .map(|(_, it)| format!("{} {}", percent(it.share), it.name))
        .join(", ")
}

fn slowest(costs: &[Share], limit: &LoaderLimit) -> Option<String> {
    let ips = figure(limit.without_top_cost_ips?);
    let has_several = costs.get(1).is_some_and(|it| it.share >= NOTABLE);
    let top = if has_several { "the first" } else { "it" };
    Some(format!(
        "Loading is {}. Without {top}: up to {ips} samples/s.",
        named(costs)
    ))
}

fn needed(limit: &LoaderLimit) -> String {
    let unit = match limit.cap {
        Some(Cap::Unsplit | Cap::Waiting { .. } | Cap::Shards { .. }) => "worker",
        _ => "core",
    };
    let why_not = limit
        .cap
        .map_or(String::new(), |it| format!(", {}", cap(it)));
    format!(
        "Keeping up would take {}{why_not}.",
        count(limit.workers_for_ceiling, unit)
    )
}

fn cap(cap: Cap) -> String {
    match cap {
        Cap::Unsplit => "but the stream is not split among them".into(),
        Cap::Shards { shards } => format!(
            "but the stream has {}: split it into more files",
            count(shards, "shard")
        ),
        Cap::Waiting {
            share,
            reads_storage: true,
        } => format!(
            "which wait on storage {} of the time: use a faster disk, or larger files",
            percent(share)
        ),
        Cap::Waiting {
            share,
            reads_storage: false,
        } => format!(
            "which wait {} of the time (as on a network), so they may outnumber the cores",
            percent(share)
        ),
        Cap::Threads { each, cores } => format!(
            "and each worker's {each:.1} busy threads oversubscribe the {}: limit them, as with OMP_NUM_THREADS=1",
            count(cores, "core")
        ),
        Cap::Quota { cores, of } => {
            format!("but a CPU quota or affinity leaves {cores} of the machine's {of}")
        }
        Cap::Cores { cores } => format!("but the machine has {cores}"),
    }
}

fn stalls(stalls: &[Share]) -> Option<String> {
    let all: f64 = stalls.iter().map(|it| it.share).sum();
    (all >= NOTABLE / 2.0).then(|| {
        format!(
            "The host stops to wait for the GPU, which then runs dry: {}. Read values less often, and copy with non_blocking=True.",
            named(stalls)
        )
    })
}

/// The first of the job's warnings. JSON and the page have them all.
pub fn warning(report: &Report) -> Option<Message> {
    let line = secrets::mask(report.diagnosis.as_ref()?.warnings.first()?);
    let line = console::truncate_str(&line, QUOTED, "…");
    Some(note("slow_warning", format!("The job warns: {line}")))
}

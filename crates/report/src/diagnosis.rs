//! Why the best cell is no faster, in two or three sentences.

use itertools::Itertools;
use orchestrate_common::secrets;
use orchestrate_core::diagnosis::{Cap, Diagnosis, LoaderLimit, Share, StepSplit};
use orchestrate_core::rank::{Bottleneck, Report};
use orchestrate_core::text::{count, figure};

use crate::figures;
use crate::message::{Message, note};

/// A smaller part of a step or of the loader's time gets no words.
const NOTABLE: f64 = 0.1;
/// Of a job's own warning, so many characters are quoted.
const QUOTED: usize = 160;
/// A job that waits on its GPU keeps it at least this busy.
const BUSY_GPU_PCT: f64 = 75.0;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The parts of a step that are known, in the order in which they come.
pub fn parts(step: &StepSplit) -> [(&'static str, Option<f64>); 4] {
    let rest = match step.gpu {
        Some(_) => "work on the CPU",
        None => "computing",
    };
    [
        ("waiting for data", Some(step.data)),
        ("copying to the GPU", step.copy),
        ("the GPU's work", step.gpu),
        (rest, Some(step.host)),
    ]
}

/// From the share of a step that waits for data, where no more is known.
fn by_waits(report: &Report) -> Option<String> {
    let best = &report.best.as_ref()?.outcome;
    let share = figures::share(best.reader_ratio());
    let busy = best.usage.avg_gpu_util.filter(|_| report.on_gpu());
    let device = match report.on_gpu() {
        true => "the GPU",
        false => "the model's computation",
    };
    Some(match report.bottleneck? {
        Bottleneck::Loader => format!(
            "It waits on the loader for {share} of each step, so faster loading would speed it up."
        ),
        Bottleneck::Compute if busy.is_some_and(|percent| percent < BUSY_GPU_PCT) => format!(
            "The loader keeps up ({share} of each step), but the GPU is busy only {} of the time, so the training loop's own work on the CPU holds it back.",
            figures::percent(busy)
        ),
        Bottleneck::Compute => {
            format!("It waits on {device}; the loader keeps up ({share} of each step).")
        }
    })
}

/// The part that holds the job back.
fn culprit(diagnosis: &Diagnosis, step: &StepSplit, workers: u32) -> &'static str {
    let (data, copy) = (step.data, step.copy.unwrap_or(0.0));
    let largest_other = step.host.max(step.gpu.unwrap_or(0.0)).max(copy);
    // With no workers, loading and computing take turns, so neither waits for the other.
    let is_loader = diagnosis.loader_limit.is_some() && (workers > 0 || data > largest_other);
    match step.gpu {
        Some(gpu) if 100.0 * gpu >= BUSY_GPU_PCT && data < NOTABLE => "The GPU",
        Some(gpu) if is_loader && data >= NOTABLE && step.host > data.max(gpu) => {
            "Loading data, and the loop's work on the CPU"
        }
        _ if is_loader && data >= NOTABLE => "Loading data",
        _ if is_loader => "Loading data, which slows the loop beside it",
        Some(gpu) if data >= NOTABLE && gpu == largest_other => "Mostly the GPU",
        Some(_) if copy > step.host => "Copying batches to the GPU",
        Some(_) => "The loop's work on the CPU, which leaves the GPU idle",
        None => "The model",
    }
}

/// Empty if nothing is known of a step's time.
pub fn lines(report: &Report) -> Vec<String> {
    let Some(
        it @ Diagnosis {
            step: Some(step), ..
        },
    ) = &report.diagnosis
    else {
        return Vec::from_iter(by_waits(report));
    };
    let known = parts(step)
        .into_iter()
        .filter_map(|(name, share)| Some((name, share?)));
    let split = known
        .filter(|(_, share)| *share >= 0.005)
        .sorted_by(|a, b| b.1.total_cmp(&a.1))
        .map(|(name, share)| format!("{} {name}", percent(share)))
        .join(", ");
    let ips = report.best.as_ref().and_then(|best| best.outcome.ips());
    let is_notable = |ceiling: &f64| ips.is_some_and(|ips| *ceiling > (1.0 + NOTABLE) * ips);
    let ceiling = it
        .ceiling_ips
        .filter(is_notable)
        .map_or(String::new(), |ips| {
            format!(" If loading took no time: {} samples/s.", figure(ips))
        });
    let workers = report
        .best
        .as_ref()
        .map_or(0, |best| best.outcome.num_workers);
    let mut lines = vec![format!(
        "{}. A step is {split}.{ceiling}",
        culprit(it, step, workers)
    )];
    match &it.loader_limit {
        Some(limit) => lines.extend(
            slowest(&it.costs, limit)
                .into_iter()
                .chain(needed(limit, report)),
        ),
        // Where the GPU is always busy, the host loses nothing by waiting for it.
        None if step.host >= NOTABLE => lines.extend(stalls(&it.stalls, step.host)),
        None => {}
    }
    lines
}

fn named(shares: &[Share], words: fn(&Share) -> String) -> String {
    let notable = shares
        .iter()
        .enumerate()
        .take(3)
        .filter(|(at, it)| *at == 0 || it.share >= NOTABLE);
    notable.map(|(_, it)| words(it)).join(", ")
}

fn slowest(costs: &[Share], limit: &LoaderLimit) -> Option<String> {
    let ips = figure(limit.without_top_cost_ips?);
    let has_several = costs.get(1).is_some_and(|it| it.share >= NOTABLE);
    let top = if has_several { "the first" } else { "it" };
    Some(format!(
        "Of the loading, {}. Without {top}: up to {ips} samples/s.",
        named(costs, |it| format!("{} is {}", percent(it.share), it.name))
    ))
}

/// `None` where the search had that many workers to choose from, and found them no help.
fn needed(limit: &LoaderLimit, report: &Report) -> Option<String> {
    let most = *report.plan.space.workers.last()?;
    if limit.cap.is_none() && limit.workers_for_ceiling <= most {
        return None;
    }
    let unit = match limit.cap {
        Some(Cap::Unsplit | Cap::Waiting { .. } | Cap::Shards { .. }) => "worker",
        _ => "core",
    };
    let own = if unit == "core" { " of its own" } else { "" };
    let why_not = limit
        .cap
        .map_or(String::new(), |it| format!(", {}", cap(it)));
    Some(format!(
        "To keep up, loading would take {}{own}{why_not}.",
        count(limit.workers_for_ceiling, unit)
    ))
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

fn stalls(stalls: &[Share], idle: f64) -> Option<String> {
    let all: f64 = stalls.iter().map(|it| it.share).sum();
    (all >= NOTABLE / 2.0).then(|| {
        format!(
            "The loop stops to wait for the GPU at {}, and the GPU then idles for up to {} of a step. Read values less often, and copy with non_blocking=True.", named(stalls, |it| format!("{} ({} of a step)", it.name, percent(it.share))), percent(idle)
        )
    })
}

/// The first of the job's warnings. JSON and the page have them all.
pub fn warning(report: &Report) -> Option<Message> {
    let line = secrets::mask(report.diagnosis.as_ref()?.warnings.first()?);
    let line = console::truncate_str(&line, QUOTED, "…");
    Some(note("slow_warning", format!("The job warns: {line}")))
}

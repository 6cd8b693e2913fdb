//! What a user should know before acting on a report.

use std::collections::BTreeSet;

use super::drift::drift;
use super::{Bottleneck, Report, Row};
use crate::finding::{Finding, note, warning};
use crate::results::Results;
use crate::text::{self, count};
use crate::trial::{Outcome, Purpose, VramSource};

pub fn of(report: &Report, results: &Results) -> Vec<Finding> {
    let mut found = vec![
        unfinished(report),
        changed_batch(report),
        changed_workers(report),
        disturbed(report),
        changed_speed(results),
        failed_soak(results),
    ];
    if let Some(best) = &report.best {
        found.extend([
            edge(report, best),
            doubt(report, best),
            unknown_memory(report, best),
            rising_memory(best),
            retries(best),
        ]);
        found.extend([
            unseen_memory(report, best),
            page_cache(report, best),
            failed_baseline(report, results),
            faster_baseline(report, results),
        ]);
    }
    let said: BTreeSet<&String> = results.trials().flat_map(|trial| &trial.warnings).collect();
    found.extend(
        said.into_iter()
            .take(5)
            .map(|message| Some(warning("trial", message.clone()))),
    );
    let mut found: Vec<Finding> = found.into_iter().flatten().collect();
    found.sort_by_key(|finding| finding.level);
    found
}

fn outcomes(report: &Report) -> impl Iterator<Item = &Outcome> {
    report.trials.iter().map(|row| &row.outcome)
}

fn unfinished(report: &Report) -> Option<Finding> {
    let missing = Some(report.cells_missing).filter(|&n| n > 0)?;
    Some(warning(
        "unfinished",
        format!(
            "The grid is unfinished, with {} still to run.",
            count(missing, "cell")
        ),
    ))
}

fn changed_batch(report: &Report) -> Option<Finding> {
    let ran =
        outcomes(report).find(|ran| ran.succeeded() && ran.cell().batch_size != ran.batch_size)?;
    let (asked, got) = (ran.cell().batch_size, ran.batch_size);
    Some(warning(
        "batch_changed",
        format!(
            "The job ignored or changed the batch size: it was given {asked} and ran {got}. Pass {{batch}} to the option that really sets it, and turn off any automatic batch size."
        ),
    ))
}

fn changed_workers(report: &Report) -> Option<Finding> {
    let ran = outcomes(report)
        .find(|ran| ran.succeeded() && ran.cell().num_workers != ran.num_workers)?;
    let (asked, got) = (ran.cell().num_workers, ran.num_workers);
    Some(warning(
        "workers_changed",
        format!(
            "The job ignored or changed the worker count: it was given {asked} and used {got}. Pass {{workers}} to the option that sets it, or use --workers {got}."
        ),
    ))
}

fn disturbed(report: &Report) -> Option<Finding> {
    let why: Vec<&String> = outcomes(report)
        .filter_map(|outcome| outcome.disturbed.as_ref())
        .collect();
    let first = why.first()?;
    Some(warning(
        "disturbed",
        format!(
            "{} could only be measured while disturbed ({first}). Resume on a quiet GPU to measure again.",
            count(why.len(), "cell")
        ),
    ))
}

fn changed_speed(results: &Results) -> Option<Finding> {
    let change = drift(results.standings())? - 1.0;
    let (percent, way) = (
        100.0 * change.abs(),
        if change < 0.0 { "slower" } else { "faster" },
    );
    Some(warning(
        "drift",
        format!(
            "The finalists ran about {percent:.0}% {way} when they were confirmed, so the machine's speed changed during the run. Their rates do not compare with the other cells'. For a steady grid, run it with --fresh on a quiet machine."
        ),
    ))
}

fn failed_soak(results: &Results) -> Option<Finding> {
    let soak = results
        .trials()
        .find(|trial| trial.purpose == Purpose::Soak && !trial.outcome.succeeded())?;
    let cause = soak.outcome.cause?.name();
    Some(warning(
        "soak_failed",
        format!(
            "The soak of {} failed ({cause}), so the recommendation stepped down.",
            soak.outcome.cell()
        ),
    ))
}

fn failed_baseline(report: &Report, results: &Results) -> Option<Finding> {
    let baseline = report.gain.as_ref()?.baseline.as_ref()?;
    let cause = results.get(baseline)?.outcome.cause?.name();
    Some(note(
        "baseline_failed",
        format!("Your current setting ({baseline}) failed here: {cause}."),
    ))
}

fn faster_baseline(report: &Report, results: &Results) -> Option<Finding> {
    let (gain, plan) = (report.gain.as_ref()?, &report.plan);
    let baseline = gain
        .baseline
        .as_ref()
        .filter(|cell| !plan.space.contains(cell))?;
    let wins =
        gain.speedup? < 1.0 - plan.tolerance && plan.within_limits(&results.get(baseline)?.outcome);
    wins.then(|| {
        warning(
            "baseline_faster",
            format!(
                "Your current setting ({baseline}) was faster than the best cell of these ranges. Keep it, or widen the ranges to take it in."
            ),
        )
    })
}

fn edge(report: &Report, best: &Row) -> Option<Finding> {
    let cell = best.outcome.cell();
    let space = &report.plan.space;
    let mut wider = Vec::new();
    let measured = || outcomes(report).map(Outcome::cell);
    let batches: BTreeSet<u32> = measured()
        .map(|cell| cell.batch_size)
        .chain(space.batch.iter().copied())
        .collect();
    let workers: BTreeSet<u32> = measured()
        .map(|cell| cell.num_workers)
        .chain(space.workers.iter().copied())
        .collect();
    let (&low, &high) = batches.first().zip(batches.last())?;
    let (&fewest, &most) = workers.first().zip(workers.last())?;
    let may_grow = report.plan.effective_batch.is_none_or(|all| high < all);
    if low < high && cell.batch_size == high && may_grow {
        wider.push(format!("--batch {low}..{}", high.saturating_mul(4)));
    } else if low < high && cell.batch_size == low && low > 1 {
        wider.push(format!("--batch {}..{high}", (low / 4).max(1)));
    }
    let cores_are_full =
        best.outcome.avg_cpu_pct > Some(85.0 * f64::from(report.hardware.usable_cores));
    if fewest < most && cell.num_workers == most && !cores_are_full {
        wider.push(format!("--workers {fewest}..{}", 2 * most));
    } else if fewest < most && cell.num_workers == fewest && fewest > 0 {
        wider.push(format!("--workers 0..{most}"));
    }
    let flags = Some(wider.join(" ")).filter(|flags| !flags.is_empty())?;
    Some(note(
        "edge",
        format!(
            "The best cell is on the edge of the grid. Widen it with {flags}; finished cells are reused."
        ),
    ))
}

fn doubt(report: &Report, best: &Row) -> Option<Finding> {
    let margin = best
        .outcome
        .ips_margin()
        .filter(|&margin| margin > 0.05_f64.max(2.5 * report.plan.tolerance))?;
    let more = report.plan.confirm + 3;
    Some(note(
        "noisy",
        format!(
            "The rate is noisy (±{:.0}%), so close cells may swap places. --confirm {more} measures the finalists more often.",
            100.0 * margin
        ),
    ))
}

fn unknown_memory(report: &Report, best: &Row) -> Option<Finding> {
    match best.outcome.vram_source {
        None if report.on_gpu() && best.outcome.vram_pct.is_none() => Some(warning(
            "vram_unknown",
            "The best cell's GPU memory is unknown, so the memory limit could not be checked.",
        )),
        Some(VramSource::Device) => Some(note(
            "vram_device_wide",
            "GPU memory is device-wide: NVML cannot tell processes apart here.",
        )),
        _ => None,
    }
}

fn rising_memory(best: &Row) -> Option<Finding> {
    let Outcome {
        vram_growth_mb_per_min: vram,
        ram_growth_mb_per_min: ram,
        ..
    } = best.outcome;
    let (what, growth) = vram
        .map(|growth| ("GPU", growth))
        .or(ram.map(|growth| ("Host", growth)))?;
    let next = if best.soaked {
        "Look for a leak before a long run."
    } else {
        "Check it with --soak 10m."
    };
    Some(warning(
        "memory_rising",
        format!(
            "{what} memory was still rising when the trial ended, by {} a minute. {next}",
            text::memory(growth)
        ),
    ))
}

fn retries(best: &Row) -> Option<Finding> {
    let retries = best.outcome.alloc_retries.filter(|&n| n > 0)?;
    Some(warning(
        "alloc_retries",
        format!(
            "The allocator had to free its cache and retry {}: the best cell is close to running out of memory.",
            count(retries, "time")
        ),
    ))
}

fn unseen_memory(report: &Report, best: &Row) -> Option<Finding> {
    let is_script = report.facts.versions.contains_key("python");
    let no_eval = is_script
        && !outcomes(report)
            .any(|outcome| outcome.evaluated && outcome.batch_size >= best.outcome.batch_size);
    let next = if best.soaked {
        "A longer --soak may reach one."
    } else {
        "--soak 10m runs the winner for longer."
    };
    match (no_eval, best.outcome.batches_vary && !best.soaked) {
        (true, true) => Some(note(
            "eval_unmeasured",
            format!(
                "No trial of this batch size reached an evaluation, so its memory is unmeasured, and batches vary in size. {next}"
            ),
        )),
        (true, false) => Some(note(
            "eval_unmeasured",
            format!(
                "No trial of this batch size reached an evaluation, so its memory is unmeasured. {next}"
            ),
        )),
        (false, true) => Some(note(
            "batches_vary",
            format!("Batches vary in size, so a later one may need more memory. {next}"),
        )),
        (false, false) => None,
    }
}

fn page_cache(report: &Report, best: &Row) -> Option<Finding> {
    let (read, from_storage) = best
        .outcome
        .read_bytes_per_sample
        .zip(best.outcome.storage_bytes_per_sample)?;
    let dataset_mb = read * report.facts.dataset_size? as f64 / (1024.0 * 1024.0);
    if from_storage > 0.5 * read || dataset_mb < 0.8 * report.hardware.ram_mb? {
        return None;
    }
    let risk = if report.bottleneck == Some(Bottleneck::Loader) {
        "will be slower"
    } else {
        "may need more workers"
    };
    Some(warning(
        "page_cache",
        format!(
            "The page cache served {:.0}% of the reads, but the dataset (about {}) does not fit in memory. The real run will read the disk, and {risk}.",
            100.0 * (1.0 - from_storage / read),
            text::memory(dataset_mb)
        ),
    ))
}

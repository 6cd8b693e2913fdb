//! The findings of `grid` and `tune`, in words.

use itertools::Itertools;
use orchestrate_core::job::Job;
use orchestrate_core::outcome::Caveat;
use orchestrate_core::rank::{Bottleneck, Finding, Report};
use orchestrate_core::text::{count, memory};

use orchestrate_protocol::scout::Obstacle;

use crate::message::{Message, background, note, warning};
use crate::{evidence, gain, speedups};

pub fn message(finding: &Finding, report: &Report, job: &Job) -> Message {
    let soaked = report.best.as_ref().is_some_and(|best| best.soaked);
    let soak = if soaked {
        "A longer --soak may reach one."
    } else {
        "--soak 10m runs the winner for longer."
    };
    match finding {
        Finding::Unfinished { cells } => {
            let cells = count(cells, "setting");
            warning(
                "unfinished",
                format!("The grid is unfinished, with {cells} still to run."),
            )
        }
        Finding::BatchChanged { asked, ran } if job.takes("batch") => warning(
            "batch_changed",
            format!(
                "The job was given a batch of {asked}, and its model trained on {ran} at a time. If it does not just share the batch out, check that the option is the right one, and turn off any automatic batch size."
            ),
        ),
        Finding::WorkersChanged { asked, ran } if job.takes("workers") => warning(
            "workers_changed",
            format!(
                "The job was given {asked} workers, and used {ran}. Check that the option is the right one, or use --workers {ran}."
            ),
        ),
        Finding::BatchChanged { asked, ran } => warning(
            "batch_changed",
            format!(
                "The job ignored or changed the batch size: it was given {asked} and ran {ran}. Pass {{batch}} to the option that really sets it, and turn off any automatic batch size."
            ),
        ),
        Finding::WorkersChanged { asked, ran } => warning(
            "workers_changed",
            format!(
                "The job ignored or changed the worker count: it was given {asked} and used {ran}. Pass {{workers}} to the option that sets it, or use --workers {ran}."
            ),
        ),
        Finding::WorkersLimited(most) => {
            let limit = match most {
                0 => "no loader workers".into(),
                _ => format!("at most {}", count(most, "loader worker")),
            };
            background(
                "workers_limited",
                format!("The job uses {limit} here, whatever it is asked for."),
            )
        }
        Finding::SharedBatches { ranks, batches } => note(
            "shared_batches",
            format!(
                "The {ranks} ranks work on {} at a time, so the rate counts each sample once. That is right for tensor or pipeline parallelism; data parallelism needs a DistributedSampler.",
                if *batches == 1 {
                    "one batch".into()
                } else {
                    format!("{batches} batches")
                }
            ),
        ),
        Finding::Disturbed { cells, first } => warning(
            "disturbed",
            format!(
                "{} could only be measured while disturbed ({first}). Resume on a quiet GPU to measure again.",
                count(cells, "setting")
            ),
        ),
        Finding::Drift(change) => {
            let percent = 100.0 * change.abs();
            let way = if *change < 0.0 { "slower" } else { "faster" };
            warning(
                "drift",
                format!(
                    "The leading settings ran about {percent:.0}% {way} when they were confirmed, so the machine's speed changed during the run. Their rates do not compare with the others'. For a steady grid, run it with --fresh on a quiet machine."
                ),
            )
        }
        Finding::SoakFailed(cell, cause) => warning(
            "soak_failed",
            format!("The soak of {cell} failed ({cause}), so the recommendation stepped down."),
        ),
        Finding::Evidence(evidence) => evidence::message(evidence, report),
        Finding::NotScouted(obstacle) => {
            let why = obstacle_words(*obstacle);
            background(
                "not_scouted",
                format!(
                    "Each setting took a start of the job, which is slower than trying many inside one start: {why}."
                ),
            )
        }
        Finding::Edge { batch, workers } => {
            let batch = batch.map(|(from, to)| format!("--batch {from}..{to}"));
            let workers = workers.map(|(from, to)| format!("--workers {from}..{to}"));
            let flags = batch.into_iter().chain(workers).join(" ");
            note(
                "edge",
                format!(
                    "The best setting is on the edge of the range. Widen it with {flags}; what was measured is reused."
                ),
            )
        }
        Finding::Noisy { margin } => {
            let (percent, more) = (100.0 * margin, gain::more_rounds(report));
            background(
                "noisy",
                format!(
                    "The rate is noisy (±{percent:.0}%), so close settings may swap places. --confirm {more} measures the leaders more often."
                ),
            )
        }
        Finding::Caveat(Caveat::TooShort) => warning(
            "too_short",
            "The job ended before it had warmed up and run steps enough, so its measurements are too short to trust. Let it train for longer.",
        ),
        Finding::Caveat(Caveat::Unsettled) => warning(
            "unsettled",
            "The job was still speeding up when the measuring ended, so a long run will be faster. Set --warmup-steps to wait for longer.",
        ),
        Finding::Caveat(Caveat::SlowWarmUp) => background(
            "slow_warm_up",
            "The job speeds up for a long time. The rate is that of its later steps.",
        ),
        Finding::Caveat(Caveat::StallsCounted) => note(
            "stalls",
            "The job stalls again and again, and the rate counts that time. Look for saving, logging or slow files.",
        ),
        Finding::Caveat(Caveat::StallsLeftOut) => note(
            "stalls",
            "The job stalled in its first steps, as when it compiles again. The rate leaves that out, so it is too high if such stalls come back.",
        ),
        Finding::VramUnknown => warning(
            "vram_unknown",
            "The best setting's GPU memory is unknown, so the memory limit could not be checked.",
        ),
        Finding::VramDeviceWide => background(
            "vram_device_wide",
            "GPU memory is device-wide: NVML cannot tell processes apart here.",
        ),
        Finding::VramRising(mb) => rising("GPU", *mb, soaked),
        Finding::RamRising(mb) => rising("Host", *mb, soaked),
        Finding::AllocRetries(retries) => warning(
            "alloc_retries",
            format!(
                "The allocator had to free its cache and retry {}: the best setting is close to running out of memory.",
                count(retries, "time")
            ),
        ),
        Finding::EvalUnmeasured { batches_vary } => {
            let also = if *batches_vary {
                ", and batches vary in size"
            } else {
                ""
            };
            background(
                "eval_unmeasured",
                format!(
                    "No run at this batch size reached an evaluation, so its memory is unmeasured{also}. {soak}"
                ),
            )
        }
        Finding::BatchesVary => note(
            "batches_vary",
            format!("Batches vary in size, so a later one may need more memory. {soak}"),
        ),
        Finding::PageCache {
            cached_share,
            dataset_mb,
        } => {
            let (percent, size) = (100.0 * cached_share, memory(*dataset_mb));
            let risk = match report.bottleneck {
                Some(Bottleneck::Loader) => "will be slower",
                _ => "may need more workers",
            };
            warning(
                "page_cache",
                format!(
                    "The page cache served {percent:.0}% of the reads, but the dataset (about {size}) does not fit in memory. The real run will read the disk, and {risk}."
                ),
            )
        }
        Finding::BaselineFailed(cell, cause) => note(
            "baseline_failed",
            format!("Your current setting ({cell}) failed here: {cause}."),
        ),
        Finding::BaselineFaster(cell) if speedups::recommended(report).next().is_some() => warning(
            "baseline_faster",
            format!(
                "With the speed-ups, your current setting ({cell}) was faster than the best of these ranges. Add them and keep it, or widen the ranges to take it in."
            ),
        ),
        Finding::BaselineFaster(cell) => warning(
            "baseline_faster",
            format!(
                "Your current setting ({cell}) was faster than the best of these ranges. Keep it, or widen the ranges to take it in."
            ),
        ),
        Finding::FromTrial(words) => warning("trial", words),
    }
}

fn obstacle_words(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::NoLoader => "the script has no DataLoader",
        Obstacle::FixedBatches => "a custom batch sampler or the dataset makes the batches",
        Obstacle::Stream => "its dataset is a stream that cannot be resized",
        Obstacle::CudaGraphs => "CUDA graphs fix its shapes",
        Obstacle::Ranks => "its ranks cannot be kept in step",
        Obstacle::SeveralLoaders => "it trains on several loaders at once",
        Obstacle::KeepsBatches => "it keeps its batches to use them again",
        Obstacle::FixedShapes => "its shapes are fixed when it starts",
        Obstacle::ReportsItself => "the program reports its own steps",
        Obstacle::Axes => "the values of --axis are fixed when it starts",
        Obstacle::Died => "it died while settings were changed inside it",
        Obstacle::EndsEarly => "it kept ending before enough had been compared",
        Obstacle::Disagrees => "the first winner ran differently in a start of its own",
        Obstacle::Unsupported => "its loader cannot be changed while it runs",
    }
}

fn rising(kind: &str, mb: f64, soaked: bool) -> Message {
    let next = if soaked {
        "Look for a leak before a long run."
    } else {
        "Check it with --soak 10m."
    };
    let growth = memory(mb);
    warning(
        "memory_rising",
        format!(
            "{kind} memory was still rising when the measuring ended, by {growth} a minute. {next}"
        ),
    )
}

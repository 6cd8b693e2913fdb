//! Puts an ended trial's record, steps, samples and output together into its result.

use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::record::{Record, RecordFault};
use orchestrate_protocol::status::Cause;

use crate::checking;
use crate::diagnosis::slow_warnings;
use crate::failure::{Failure, ProcessEnd, Reason, Symptoms, classify, printed_oom};
use crate::job::Job;
use crate::measure::Meter;
use crate::outcome::{Outcome, Speed, VramSource};
use crate::sampled::Sampled;
use crate::search::Assignment;
use crate::trial::SoakLength;
use crate::trial::{FORMAT_VERSION, Trial};

/// All that the supervisor learnt of a process, apart from its events.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub end: ProcessEnd,
    /// The last part of what it printed.
    pub output: String,
    /// The error says why a record that was written cannot be read.
    pub record: Result<Option<Record>, RecordFault>,
    /// The first line of the events file that is no event.
    pub junk_line: Option<String>,
    /// Whether the kernel's OOM killer struck while it ran.
    pub oom_killed: bool,
    pub sampled: Sampled,
    pub forked: bool,
    pub started_at: String,
    pub wall_seconds: f64,
    pub startup_seconds: Option<f64>,
}

/// The trial, but for its name and place in the run.
pub fn conclude(
    job: &Job,
    assignment: &Assignment,
    evidence: &Evidence,
    mut meter: Meter,
) -> Trial {
    let record = evidence.record.as_ref().ok().and_then(Option::as_ref);
    let mut outcome = Outcome::of(&assignment.cell);
    if let Some(record) = record {
        fill_from_record(&mut outcome, record);
    }
    let measured = meter.fill(&mut outcome);
    let failure = classify(&Symptoms {
        end: evidence.end.clone(),
        output: &evidence.output,
        record,
        record_error: evidence.record.as_ref().err(),
        junk_line: evidence.junk_line.as_deref(),
        steps: meter.steps(),
        measured,
        non_finite_since: meter.non_finite_since(),
        oom_killed: evidence.oom_killed,
        is_worker: job.is_worker(),
    });
    // With no DataLoader, only the first forward pass shows the batch, and that may be the one that failed.
    let shrank = job.takes("batch")
        && (outcome.batch_size < assignment.cell.batch_size || job.lacks_loader(&meter.facts));
    let caught = meter.caught.failure(shrank).cloned();
    if caught.is_some() && shrank {
        outcome.really_ran(Some(assignment.cell.batch_size), None);
    }
    if let Some(mut failure) = meter.checks.blame(caught.or(failure), &evidence.end) {
        if failure.reason == Reason::NoSteps && meter.held_back_inference {
            failure = Failure::new(failure.cause, Reason::OnlyInferred);
        }
        outcome.result = Err(failure);
    } else if !meter.checks.has_failed() {
        outcome.printed_oom = printed_oom(&evidence.output);
    }
    // With no DataLoader the probe can set nothing, so values that the command does not take have no effect.
    if job.lacks_loader(&meter.facts) {
        outcome.really_ran(None, (!job.takes("workers")).then_some(0));
        if !job.takes("batch") && outcome.succeeded() {
            outcome.result = Err(Failure::new(Cause::BadConfig, Reason::NoLoader));
        }
    }

    let sampled = &evidence.sampled;
    // A scout's peak is that of its largest batch, which its memory limit rules out.
    if outcome.succeeded() && assignment.scout.is_none() && sampled.has_spilled(&outcome) {
        outcome.result = Err(Failure::new(Cause::GpuOom, Reason::Spilled));
    }
    let (mut gpu_uuid, mut footprint) = (None, sampled.footprint);
    sampled.fill_from_host(&mut outcome);
    if meter.facts.device.as_deref() != Some("cpu") {
        gpu_uuid = sampled.gpus.first().map(|gpu| gpu.uuid.clone());
        sampled.fill_from_gpus(&mut outcome);
    } else if let Some(footprint) = &mut footprint {
        footprint.gpu = Default::default();
    }
    if meter.has_planned() {
        sampled.discount_planning(&mut outcome);
    }
    let checks = checking::conclude(meter.checks.clone(), &mut outcome, sampled);
    let (exit_code, signal) = match evidence.end {
        ProcessEnd::Exited(code) => (Some(code), None),
        ProcessEnd::Signalled(signal) => (None, Some(signal)),
        ProcessEnd::Measured | ProcessEnd::Stopped(_) => (None, None),
    };
    Trial {
        format_version: FORMAT_VERSION,
        purpose: assignment.purpose,
        motive: assignment.motive,
        asked_to_scout: assignment.scout.is_some(),
        speedups: assignment.speedup_names(),
        asked_to_check: assignment.checks.is_some() && meter.facts.checkable,
        checks,
        rise: meter.rise.largest.filter(|_| !meter.facts.checkable),
        outcome,
        forked: evidence.forked,
        started_at: evidence.started_at.clone(),
        wall_seconds: evidence.wall_seconds,
        startup_seconds: evidence.startup_seconds,
        exit_code,
        signal,
        gpu_uuid,
        gpus_used: (sampled.gpus.len() > 1).then_some(sampled.gpus.len() as u32),
        task: assignment.rule.task,
        soak: assignment.rule.soak_seconds.map(|asked| SoakLength {
            asked,
            seconds: meter.trained_seconds().unwrap_or(evidence.wall_seconds),
        }),
        epoch_totals: meter.epoch_totals(),
        slow_warnings: slow_warnings(&evidence.output),
        costs: (!meter.costs.is_empty()).then(|| Box::new(meter.costs)),
        footprint,
        profile: meter.profile,
        knobs: meter.knobs,
        facts: Facts {
            // A value that the script was given is not the user's own.
            own_accumulate: meter
                .facts
                .own_accumulate
                .filter(|_| !job.takes("accumulate")),
            ..meter.facts
        },
        diverted: meter.diverted.into_iter().collect(),
        warnings: meter.warnings.into_iter().collect(),
        ..Trial::default()
    }
}

fn fill_from_record(out: &mut Outcome, record: &Record) {
    let batch_size = record.positive("batch_size").map(|n| n as u32);
    out.really_ran(batch_size, record.number("num_workers").map(|n| n as u32));
    out.warmup_steps = record.number("warmup_steps").map(|n| n as u64);
    out.measure_steps = record.number("measure_steps").map(|n| n as u64);
    let (cost, wait) = (
        record.positive("avg_batch_cost"),
        record.number("avg_reader_cost"),
    );
    let ips = cost.map(|cost| f64::from(out.batch_size) / cost);
    let ratio = wait.zip(cost).map(|(wait, cost)| wait / cost);
    out.result = Ok(Speed {
        ips: record.positive("ips").or(ips),
        avg_batch_cost: cost,
        avg_reader_cost: wait,
        reader_ratio: record.number("reader_ratio").or(ratio),
        ..Speed::default()
    });
    out.memory.total_vram_mb = record.positive("total_vram_mb");
    out.memory.vram_pct = record.positive("vram_pct");
    out.memory
        .saw_vram(record.positive("peak_vram_mb"), VramSource::Trial);
    out.usage.avg_gpu_util = record.number("avg_gpu_util");
    out.usage.avg_cpu_pct = record.number("avg_cpu_pct");
}

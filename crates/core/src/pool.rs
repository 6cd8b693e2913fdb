//! Pools the trials of one cell into its figures.

use orchestrate_protocol::status::Cause;

use crate::measure::{HOST_WANDER, left_of_wander};
use crate::memory::worst_gaps_mb;
use crate::outcome::{Outcome, Speed};
use crate::stats::{largest, mean, scatter};
use crate::trial::{Purpose, Trial};

/// `trials` must not be empty.
pub fn outcome(trials: &[Trial]) -> Outcome {
    let counted = counted(trials);
    // One failure is enough: the real run would meet it too.
    if let Some(failed) = counted.iter().rfind(|trial| !trial.outcome.succeeded()) {
        return failed.outcome.clone();
    }
    let mut out = average(&rated(full_runs(trials)));
    if let Some(spread) = spread(trials)
        && let Some(ips) = out.ips()
    {
        // Each run's own margin and the spread between the runs are two guesses at the host's wander.
        let margin = (2.0 * spread).max(out.ips_margin().unwrap_or(0.0)) * left_in(trials);
        if let Ok(speed) = &mut out.result {
            speed.set_interval(Some(ips * margin));
        }
    }
    for Trial { outcome: other, .. } in &counted {
        out.memory.include(&other.memory);
        out.evaluated |= other.evaluated;
        out.batches_vary |= other.batches_vary;
        out.printed_oom = out.printed_oom.take().or(other.printed_oom.clone());
    }
    let gaps = counted.iter().filter_map(|it| worst_gaps_mb(&it.checks));
    out.memory.worst_gaps_mb = largest(gaps);
    if let Some(soak) = counted.iter().rfind(|trial| trial.purpose == Purpose::Soak) {
        // Only a soak that lasted shows that memory has settled.
        let ended_early = soak.soak.is_some_and(|length| length.ended_early());
        let (short, long) = (&mut out.memory, soak.outcome.memory);
        let judge = |short: Option<f64>, long: Option<f64>| long.or(short.filter(|_| ended_early));
        short.vram_growth_mb_per_min =
            judge(short.vram_growth_mb_per_min, long.vram_growth_mb_per_min);
        short.ram_growth_mb_per_min =
            judge(short.ram_growth_mb_per_min, long.ram_growth_mb_per_min);
    }
    out
}

/// The standard deviation of the runs' rates, as a share. Runs that the cell's rate does not rest on
/// count too: they show how far apart runs can be.
pub fn spread(trials: &[Trial]) -> Option<f64> {
    let mut runs = full_runs(trials);
    // What a long run meets is no noise of the short ones.
    if much_slower_soak(trials, &average(&rated(runs.clone()))).is_some() {
        runs.retain(|run| run.purpose != Purpose::Soak);
    }
    let logs: Vec<f64> = runs
        .into_iter()
        .filter_map(|run| Some(run.outcome.ips()?.ln()))
        .collect();
    (logs.len() > 1).then(|| (scatter(&logs) / (logs.len() - 1) as f64).sqrt())
}

/// The share of the host's wander that is left after the runs that follow the first. Runs in the same
/// minute meet the same host, so it is their time that narrows an interval, and not their number.
pub fn left_in(trials: &[Trial]) -> f64 {
    let later = rated(full_runs(trials)).into_iter().skip(1);
    left_of_wander(later.map(|trial| trial.wall_seconds).sum())
}

/// Those that pass the test, or all of them if none does.
fn prefer(trials: Vec<&Trial>, test: impl Fn(&Trial) -> bool) -> Vec<&Trial> {
    if trials.iter().any(|trial| test(trial)) {
        trials.into_iter().filter(|trial| test(trial)).collect()
    } else {
        trials
    }
}

fn counted(trials: &[Trial]) -> Vec<&Trial> {
    let quiet = prefer(trials.iter().collect(), |it| it.outcome.disturbed.is_none());
    prefer(quiet, |it| it.outcome.cause() != Some(Cause::BadConfig))
}

fn full_runs(trials: &[Trial]) -> Vec<&Trial> {
    prefer(counted(trials), |trial| !trial.outcome.stopped_early())
}

/// The runs that the rate rests on. A finalist's first run is left out, as luck had a hand in making it
/// one. But a confirmation may be lucky too, so the fastest run never stands alone.
fn rated(runs: Vec<&Trial>) -> Vec<&Trial> {
    let runs = prefer(runs, |run| {
        !matches!(run.purpose, Purpose::Check | Purpose::Soak)
    });
    let confirmations = prefer(runs.clone(), |run| run.purpose == Purpose::Confirmation);
    let rate = |run: &Trial| run.outcome.ips().unwrap_or(0.0);
    match confirmations[..] {
        [only] if runs.iter().all(|run| rate(run) <= rate(only)) => runs,
        _ => confirmations,
    }
}

/// The last run, with the mean figures of all. Each weighs as much as the time that it measured, so the
/// rate is all their samples over all their seconds.
fn average(runs: &[&Trial]) -> Outcome {
    let mut out = runs[runs.len() - 1].outcome.clone();
    let (Ok(last), [_, _, ..]) = (&out.result, runs) else {
        return out;
    };
    let are_timed = runs
        .iter()
        .all(|run| measured_seconds(&run.outcome).is_some_and(f64::is_normal));
    let weight = |run: &Outcome| match measured_seconds(run) {
        Some(seconds) if are_timed => seconds,
        _ => 1.0,
    };
    let average = |of: fn(&Outcome) -> Option<f64>| {
        let known = || {
            runs.iter()
                .map(|run| &run.outcome)
                .filter(|run| of(run).is_some())
        };
        Some(
            mean(known().filter_map(|run| Some(of(run)? * weight(run))))?
                / mean(known().map(weight))?,
        )
    };
    let mut speed = Speed {
        ips: average(Outcome::ips),
        ips_error: average(|run| run.speed()?.ips_error).map(|it| it / (runs.len() as f64).sqrt()),
        avg_reader_cost: average(|run| run.speed()?.avg_reader_cost),
        avg_batch_cost: average(|run| run.speed()?.avg_batch_cost),
        reader_ratio: average(Outcome::reader_ratio),
        samples_per_joule: average(|run| run.speed()?.samples_per_joule),
        tokens_per_second: average(Outcome::tokens_per_second),
        padding_share: average(Outcome::padding_share),
        caveat: runs.iter().filter_map(|run| run.outcome.caveat()).min(),
        ..*last
    };
    speed.set_interval(average(|run| Some(run.interval()?.1 - run.ips()?)));
    out.result = Ok(speed);
    out.usage.avg_gpu_util = average(|run| run.usage.avg_gpu_util);
    out.usage.avg_cpu_pct = average(|run| run.usage.avg_cpu_pct);
    out
}

/// The cell's latest soak.
pub fn latest_soak(trials: &[Trial]) -> Option<&Trial> {
    trials.iter().rfind(|trial| trial.purpose == Purpose::Soak)
}

pub fn measured_seconds(outcome: &Outcome) -> Option<f64> {
    Some(outcome.measure_steps? as f64 * outcome.speed()?.avg_batch_cost?)
}

/// A soak that ran slower than the short runs did, by more than a host's speed wanders.
pub fn much_slower_soak<'a>(trials: &'a [Trial], short_runs: &Outcome) -> Option<&'a Trial> {
    let soak = latest_soak(trials)?;
    let is_shorter = measured_seconds(&soak.outcome) < measured_seconds(short_runs);
    let is_slower = soak.outcome.ips()? < (1.0 - HOST_WANDER) * short_runs.ips()?;
    (is_slower && !is_shorter).then_some(soak)
}

//! The report of a run that may have tried speed-ups. Where some are recommended, its cells are those with them.

use orchestrate_protocol::speedups::Offer;

use super::course::Course;
use crate::failure::Failure;
use crate::hardware::Hardware;
use crate::plan::{Mode, Plan};
use crate::rank::{Gain, Report, Scope, Verdict};
use crate::results::Results;
use crate::scout::Ratio;
use crate::tryout::{Found, Interval, Speedup, Speedups};

/// The report, and the results that its cells are from.
pub fn report<'a>(
    results: &'a Results,
    plan: &Plan,
    hardware: &Hardware,
    scope: Scope,
) -> (Report, &'a Results) {
    let mut plain = Report::new(results, plan, hardware, scope);
    let Some(course) = Course::of(results, plan) else {
        plain.speedups_look_likely = plan.mode == Mode::Tune && looks_likely(&plain, results);
        return (plain, results);
    };
    let mut in_same_batch = None;
    let (mut report, shown) = match &course.sped {
        Some(sped) => {
            let mut report = Report::new(sped.results, &sped.plan, hardware, scope);
            gain_over_script(&mut report, &plain, sped.ratio);
            let changes = report.effective_batch.is_some_and(|it| it.changes());
            // Compiled code can be the slower at a small batch.
            if changes && same_batch_rate(&plain) > same_batch_rate(&report) {
                (report.same_batch, in_same_batch) = (plain.same_batch, Some(false));
            } else if report.same_batch.is_some() {
                in_same_batch = Some(true);
            }
            (report, sped.results)
        }
        None => (plain, results),
    };
    let workers = report
        .best
        .as_ref()
        .map_or(0, |best| best.outcome.num_workers);
    report.speedups = Some(summary(&course, results, workers, in_same_batch));
    report.trials_run = results.all_trials().count();
    report.trial_seconds = results.all_trials().map(|it| it.wall_seconds).sum();
    (report, shown)
}

fn same_batch_rate(report: &Report) -> Option<f64> {
    report.same_batch.as_ref()?.outcome.work_per_second()
}

/// Where the GPU's work in float32 is most of a step.
fn looks_likely(report: &Report, results: &Results) -> bool {
    let gpu_share = report.diagnosis.as_ref().and_then(|it| it.step?.gpu);
    gpu_share > Some(0.5) && results.trials().any(|it| it.facts.full_precision)
}

/// The second search holds its best cell against the script's setting with the speed-ups. The user has none.
fn gain_over_script(report: &mut Report, plain: &Report, ratio: Ratio) {
    let of_setting = plain.gain.as_ref().and_then(|gain| {
        let log = gain.speedup?.ln();
        Some(Ratio::within(log, gain.speedup_high?.ln() - log))
    });
    let total = of_setting.map(|it| Interval::from(it.times(ratio)));
    let is_shown =
        plain.verdict == Some(Verdict::Switch) || total.unwrap_or(ratio.into()).low > 1.0;
    report.verdict = Some(if is_shown {
        Verdict::Switch
    } else {
        Verdict::Inconclusive
    });

    report.gain = report
        .gain
        .take()
        .zip(plain.gain.clone())
        .map(|(ours, theirs)| Gain {
            speedup: total.map(|it| it.speedup),
            speedup_low: total.map(|it| it.low),
            speedup_high: total.map(|it| it.high),
            epoch_seconds: ours.epoch_seconds,
            epoch_cost: ours.epoch_cost,
            cost_per_million_samples: ours.cost_per_million_samples,
            ..theirs
        });
}

fn summary(
    course: &Course,
    results: &Results,
    workers: u32,
    in_same_batch: Option<bool>,
) -> Speedups {
    let job = course.brief.log.job.clone().unwrap_or_default();
    let kept = course.sped.iter().flat_map(|sped| &sped.offers);
    let kept: Vec<&Offer> = kept.filter(|it| workers > 0 || !it.needs_workers).collect();
    let others = job.offers.iter().filter(|it| !kept.contains(it));
    let entry = |offer: &Offer| {
        Some(Speedup {
            failure: failure_of(offer, results),
            ..Speedup::of(offer, &course.findings, kept.contains(&offer))?
        })
    };
    Speedups {
        list: kept
            .iter()
            .copied()
            .chain(others)
            .filter_map(entry)
            .collect(),
        ending: course.ending,
        tried_at: results.tryouts().last().map(|it| it.outcome.cell()),
        together: course.findings.together.map(Interval::from),
        end_to_end: course.end_to_end.map(Interval::from),
        best_without: course.plain.cell.clone(),
        ips_without: course.plain.outcome.ips(),
        already_on: job.already_on.clone(),
        in_same_batch,
    }
}

fn failure_of(offer: &Offer, results: &Results) -> Option<Failure> {
    results.tryouts().iter().find_map(|trial| {
        let last = trial.tryout.as_ref()?.entries.last()?;
        let is_blamed = last.found == Found::Failed && last.question.added == [offer.name.as_str()];
        trial.outcome.failure().filter(|_| is_blamed).cloned()
    })
}

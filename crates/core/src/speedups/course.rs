//! How far the speed-ups have got, going by the stored trials, and which trial is next.

use std::borrow::Cow;

use orchestrate_protocol::speedups::{Offer, names};

use super::settings::{crashing_batch, tryout_cell, tryout_log, was_too_large};
use crate::adapt::plan_for;
use crate::checks::restart_seconds;
use crate::measure::{Effort, Rule};
use crate::model::STARVED;
use crate::plan::Plan;
use crate::rank::{Choice, eligible, in_long_run};
use crate::results::{CellResult, Results};
use crate::scout::Ratio;
use crate::search::{self, Assignment, Next, Tune};
use crate::training::Own;
use crate::trial::{Purpose, Trial};
use crate::tryout::{Brief, Ending, Findings};

/// A script that ends by itself is started again, up to so many times in all.
const MOST_SHORT_STARTS: usize = 8;

/// The job with the speed-ups that held up in processes of their own.
pub struct Sped<'a> {
    pub offers: Vec<Offer>,
    pub results: &'a Results,
    pub plan: Plan,
    /// Its best cell over the best without them.
    pub ratio: Ratio,
}

pub struct Course<'a> {
    /// The best cell without speed-ups.
    pub plain: &'a CellResult,
    pub brief: Brief,
    pub findings: Findings,
    pub ending: Ending,
    pub sped: Option<Sped<'a>>,
    /// Of the last set that ran in a process of its own, whether or not it held up.
    pub end_to_end: Option<Ratio>,
    pub next: Option<Assignment>,
}

fn best<'a>(results: &'a Results, asked: &Plan) -> Option<&'a CellResult> {
    let plan = plan_for(asked, results);
    let cells = eligible(results, &plan, |it| plan.space.contains(&it.cell));
    Some(Choice::of(&cells, plan.tolerance)?.best)
}

fn epoch_seconds(results: &Results, cell: &CellResult) -> Option<f64> {
    Some(results.facts()?.dataset_size? as f64 / cell.outcome.ips()?)
}

/// Turns only compare, so their process may be forked, unless the job has got nowhere that way.
fn fork_failed(tryout: &Trial) -> bool {
    tryout.forked
        && tryout
            .tryout
            .as_ref()
            .is_some_and(|it| it.entries.is_empty())
}

impl<'a> Course<'a> {
    /// `None` unless speed-ups were asked for, and there is a best cell to begin with.
    pub fn of(results: &'a Results, plan: &Plan) -> Option<Self> {
        let plain = plan.speedups.then(|| best(results, plan))??;
        let brief = Brief {
            log: tryout_log(results.tryouts(), &plain.cell),
            tolerance: plan.tolerance,
            patience: plan.confirm.max(1),
            waits_for_data: plain.outcome.reader_ratio() > Some(STARVED),
            epoch_seconds: epoch_seconds(results, plain),
        };
        let mut course = Self {
            plain,
            findings: Findings::of(&brief),
            brief,
            ending: Ending::Unfinished,
            sped: None,
            end_to_end: None,
            next: None,
        };
        course.ending = course
            .try_out(results, plan)
            .unwrap_or_else(|| course.prove(results, plan));
        Some(course)
    }

    /// `None` once the tryout has chosen some.
    fn try_out(&mut self, results: &Results, asked: &Plan) -> Option<Ending> {
        let tryouts = results.tryouts();
        if self.plain.trials.iter().any(|it| it.devices() > 1) {
            return Some(Ending::SeveralDevices);
        }
        if !self.plain.trials.iter().any(|it| it.facts.is_python()) {
            return Some(Ending::OutOfReach);
        }
        if self.brief.log.job.is_some() && self.findings.next.is_none() {
            return self.findings.chosen.is_empty().then_some(Ending::NoneGains);
        }
        let short_starts = tryouts.iter().filter(|it| it.exit_code == Some(0)).count();
        let best = &self.plain.cell;
        let last = tryouts
            .last()
            .filter(|it| !fork_failed(it) && !was_too_large(it, best));
        match last.and_then(|it| Some((it, it.tryout.as_ref()?))) {
            Some((last, log)) if log.job.is_none() && last.exit_code != Some(0) => {
                Some(Ending::OutOfReach)
            }
            Some((_, log)) if log.entries.is_empty() || short_starts >= MOST_SHORT_STARTS => {
                Some(Ending::EndsEarly)
            }
            _ => {
                let rule = Rule::adaptive(Effort::SEARCH);
                let cell = tryout_cell(results, &plan_for(asked, results), best);
                self.next = Some(Assignment {
                    plain: tryouts.iter().any(fork_failed),
                    tryout: Some(Box::new(self.brief.clone())),
                    ..Assignment::new(cell, Purpose::Tryout, rule)
                });
                Some(Ending::Unfinished)
            }
        }
    }

    /// Where the job fails or is slower with the set, the speed-up that joined last is left out.
    fn prove(&mut self, results: &'a Results, asked: &Plan) -> Ending {
        let mut offers = self.findings.chosen.clone();
        while !offers.is_empty() {
            let (sped, plan) = (
                results.with(&names(&offers)),
                plan_with(&offers, results, asked),
            );
            if let Next::Run(assignment) = search::next(&Tune, sped, &plan_for(&plan, sped)) {
                self.next = Some(Assignment {
                    plain: assignment.scout.is_none() || results.tryouts().iter().any(fork_failed),
                    speedups: offers,
                    ..assignment
                });
                return Ending::Unfinished;
            }
            self.end_to_end =
                best(sped, &plan).and_then(|best| end_to_end(results, best, self.plain));
            match self.end_to_end {
                Some(ratio) if ratio.log > asked.tolerance.ln_1p() => {
                    self.sped = Some(Sped {
                        offers,
                        results: sped,
                        plan,
                        ratio,
                    });
                    return Ending::Recommended;
                }
                Some(ratio) if ratio.high() > 0.0 => break,
                _ => offers.pop(),
            };
        }
        Ending::NotConfirmed
    }
}

/// Over whole epochs where their starts are known, and by real tokens for text.
fn end_to_end(results: &Results, sped: &CellResult, plain: &CellResult) -> Option<Ratio> {
    let rate = |it: &CellResult| it.outcome.work_per_second();
    let training_share = |it| {
        let seconds = epoch_seconds(results, it)?;
        Some(seconds / (seconds + restart_seconds(it)?))
    };
    let (ours, theirs) = training_share(sped)
        .zip(training_share(plain))
        .unwrap_or((1.0, 1.0));
    let margin = |it: &CellResult| it.outcome.ips_margin().unwrap_or(0.0);
    let log = (rate(sped)? * ours / (rate(plain)? * theirs)).ln();
    Some(in_long_run(Ratio::within(
        log,
        margin(sped).hypot(margin(plain)),
    )))
}

/// Where each batch size is compiled anew, three are tried: the script's, the tryout's, and twice that.
fn plan_with(offers: &[Offer], results: &Results, asked: &Plan) -> Plan {
    let mut plan = asked.clone();
    if offers.iter().any(|it| it.pays_per_shape)
        && let Some(tryout) = results.tryouts().last()
    {
        let (adapted, tried) = (plan_for(asked, results), tryout.outcome.batch_size);
        let batches = adapted.space.batch.iter().copied();
        let twice = batches.clone().filter(|&it| it <= 2 * tried).max();
        let wanted = [Own::of(results, asked).batch, Some(tried), twice];
        plan.space.batch = batches.filter(|&it| wanted.contains(&Some(it))).collect();
        (plan.effective_batch, plan.any_batch) = (adapted.effective_batch, false);
    }
    if let Some(wall) = crashing_batch(results) {
        plan.space.batch.retain(|&batch| batch < wall);
    }
    plan
}

/// The results that a trial will belong to, and the plan that they follow.
pub fn context_of<'a>(
    assignment: &Assignment,
    results: &'a Results,
    asked: &'a Plan,
) -> (&'a Results, Cow<'a, Plan>) {
    if assignment.speedups.is_empty() {
        return (results, plan_for(asked, results));
    }
    let sped = results.with(&names(&assignment.speedups));
    let plan = plan_with(&assignment.speedups, results, asked);
    (sped, Cow::Owned(plan_for(&plan, sped).into_owned()))
}

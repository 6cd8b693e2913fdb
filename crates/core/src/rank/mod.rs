//! From a run's results to its report, which every output format renders.

mod choice;
mod curves;
mod drift;
mod edge;
mod evidence;
mod findings;
mod gain;
mod outlook;
mod rationale;
mod training;

use std::collections::BTreeSet;

use orchestrate_protocol::checks::Check;
use orchestrate_protocol::facts::{Diversion, Facts};
use orchestrate_protocol::protection::Protection;
use orchestrate_protocol::scout::Obstacle;
use orchestrate_protocol::status::{Cause, Status};
use serde::Serialize;

use crate::adapt::plan_for;
use crate::cell::Cell;
use crate::checks::{self, Setback, Walls};
use crate::diagnosis::Diagnosis;
use crate::failure::{Failure, Reason};
use crate::fitted::Fitted;
use crate::hardware::Hardware;
use crate::outcome::Outcome;
use crate::plan::{Mode, Plan};
use crate::results::{CellResult, Results};
use crate::scouting::{Scouting, Stage, setting_of};
use crate::soak::Soak;
use crate::training::Own;
use crate::trial::Purpose;
use crate::tryout::Speedups;

pub use choice::{Choice, all_ran_the_same, eligible, leanest_fed};
pub use curves::Curves;
pub use evidence::Evidence;
pub use findings::Finding;
use gain::Comparison;
pub use gain::{Gain, Objection, Verdict, baseline_cell, in_long_run};
pub use outlook::{Prediction, Scouted};
pub use rationale::{Rationale, Tie, WhyBest};
use training::Training;
pub use training::{Checkpointing, EffectiveBatch};

/// One cell of a report.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Whether it is within the tolerance of the fastest cell that keeps to the limits.
    pub tied: bool,
    pub within_limits: bool,
    /// Whether its rate comes from confirmation runs.
    pub confirmed: bool,
    /// Whether it came through a soak of the length that was asked for.
    pub soaked: bool,
    /// Batches per optimizer step.
    pub accumulate: u32,
    /// Those that its trials showed, which differ where they could not be set.
    #[serde(skip)]
    pub accumulated: Option<u32>,
    /// Samples per optimizer step over all ranks. `None` if it failed, or the job does not train.
    pub effective_batch: Option<u64>,
    pub trial_ids: Vec<String>,
}

/// What the best cell waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Loader,
    Compute,
}

/// The renderer adds the keys that are skipped here, since they hold words.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub best: Option<Row>,
    #[serde(skip)]
    pub rationale: Rationale,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    /// One row for each cell: fastest first, failures last.
    #[serde(skip)]
    pub trials: Vec<Row>,
    /// Of the best cell.
    #[serde(skip)]
    pub soak: Option<Soak>,
    /// What was tried on the best cell, and what faster settings failed.
    #[serde(skip)]
    pub checks: Vec<Check>,
    #[serde(skip)]
    pub setbacks: Vec<Setback>,
    /// The best cell that keeps the effective batch. After a scout, its figures may be the scout's.
    #[serde(skip)]
    pub same_batch: Option<Row>,
    #[serde(skip)]
    pub checkpointing: Option<Checkpointing>,
    #[serde(skip)]
    pub own: Own,
    pub effective_batch: Option<EffectiveBatch>,
    pub bottleneck: Option<Bottleneck>,
    /// Only `tune` has one.
    pub diagnosis: Option<Diagnosis>,
    pub verdict: Option<Verdict>,
    pub gain: Option<Gain>,
    /// With `--speedups`. The renderer adds their list.
    #[serde(rename = "speedups_summary", skip_serializing_if = "Option::is_none")]
    pub speedups: Option<Speedups>,
    #[serde(skip)]
    pub speedups_look_likely: bool,
    /// The settings that took turns in a scout that can be believed.
    pub scouted: Vec<Scouted>,
    #[serde(skip)]
    pub curves: Option<Curves>,
    /// Why `tune` gave each cell a process.
    pub not_scouted: Option<Obstacle>,
    /// The model's figures for the best cell's plane. Only `tune` has them.
    pub predictions: Vec<Prediction>,
    /// Cells of a grid that have yet to run.
    pub cells_missing: usize,
    pub trials_run: usize,
    pub trial_seconds: f64,
    /// The weakest that any trial had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection: Option<Protection>,
    pub diverted: BTreeSet<Diversion>,
    pub facts: Facts,
    pub hardware: Hardware,
    pub plan: Plan,
}

/// Which of a folder's cells to report, and how the run last ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    /// Also the cells that earlier, other ranges left in the folder.
    pub whole_folder: bool,
    pub out_of_budget: bool,
}

impl Report {
    pub fn new(results: &Results, plan: &Plan, hardware: &Hardware, scope: Scope) -> Self {
        let plan = &*plan_for(plan, results);
        let in_scope = |s: &CellResult| {
            plan.space.contains(&s.cell)
                || scope.whole_folder && s.count(Purpose::Baseline) < s.trials.len()
        };
        let cells: Vec<&CellResult> = results.cells().filter(|s| in_scope(s)).collect();
        let same = all_ran_the_same(cells.iter().copied());
        let eligible = eligible(results, plan, in_scope);
        let choice = if same {
            None
        } else {
            Choice::of(&eligible, plan.tolerance)
        };
        let tied: BTreeSet<&Cell> = choice
            .iter()
            .flat_map(|choice| &choice.tied)
            .map(|s| &s.cell)
            .collect();
        let wander = results.wander();
        let walls = Walls::of(results, plan);
        let trains = !results.facts().is_some_and(Facts::is_inference);
        let row = |result: &CellResult| Row {
            within_limits: plan.within_limits(&result.outcome)
                && !(result.outcome.succeeded() && walls.rule_out(&result.cell)),
            tied: tied.contains(&result.cell),
            confirmed: result.is_proven(),
            soaked: matches!(Soak::of(result, plan), Some(Soak::Passed { .. })),
            trial_ids: result.trials.iter().map(|trial| trial.id.clone()).collect(),
            accumulate: training::accumulation(result, plan),
            accumulated: training::accumulated(result),
            effective_batch: (trains && result.outcome.succeeded())
                .then(|| training::effective_batch(result, plan)),
            ..Row::of(result.reported(wander), plan)
        };

        let mut rows: Vec<Row> = cells.iter().map(|result| row(result)).collect();
        let mut cells_missing = 0;
        for cell in plan
            .space
            .cells()
            .filter(|cell| results.get(cell).is_none())
        {
            let skip = match results.ruled_out_by(&cell) {
                Some(oom) if plan.prune => {
                    Failure::new(Cause::Pruned, Reason::RuledOutBy(oom.clone()))
                }
                _ if !plan.mode.wants_every_cell() => continue,
                _ => {
                    cells_missing += 1;
                    if !scope.out_of_budget {
                        continue;
                    }
                    Failure::new(Cause::Budget, Reason::OutOfBudget)
                }
            };
            rows.push(Row::of(Outcome::new(&cell, Err(skip)), plan));
        }
        let group = |row: &Row| {
            (
                !row.outcome.succeeded(),
                row.outcome.status() == Status::Skipped,
            )
        };
        let rate = |row: &Row| {
            let result = results.get(&row.outcome.cell());
            result.and_then(CellResult::rate).unwrap_or(0.0)
        };
        rows.sort_unstable_by(|a, b| {
            let order = group(a).cmp(&group(b)).then(rate(b).total_cmp(&rate(a)));
            order.then_with(|| a.outcome.cell().cmp(&b.outcome.cell()))
        });

        let best = choice.as_ref().map(|choice| choice.best);
        let waits = best.and_then(|best| best.outcome.reader_ratio());
        let scouting = Scouting::of(results, plan);
        let scout = scouting.trusted();
        let comparison = best.map(|best| Comparison {
            best,
            eligible: &eligible,
            scout,
            results,
            plan,
        });
        let fitted = best.and_then(|best| Fitted::of(results, plan, &scouting, &best.cell));
        // The scout's turns and its model are of the checkpointing that it started with.
        let is_switched =
            scout.is_some_and(|brief| !brief.log.switched.is_empty()) && !scouting.axes.is_empty();
        let fitted = fitted.filter(|_| !is_switched);
        let best_setting = best
            .filter(|_| !is_switched)
            .map(|best| setting_of(&best.cell));
        let verdict = comparison.as_ref().map(Comparison::verdict);
        let training = best.filter(|_| trains).map(|best| Training {
            best,
            results,
            plan,
        });
        // With speed-ups the best cell is the answer, even where the user's own is as fast.
        let final_verdict = verdict.filter(|_| !results.have_speedups());
        let effective_batch = training
            .as_ref()
            .map(|it| it.effective_batch(final_verdict));
        let scouted_row = |outcome: Outcome| Row {
            effective_batch: effective_batch.and_then(|it| it.from),
            accumulate: scouting.brief.accumulation(outcome.batch_size),
            trial_ids: results.scouts().iter().map(|it| it.id.clone()).collect(),
            ..Row::of(outcome, plan)
        };
        let same_batch = training.as_ref().and_then(|training| {
            let scouted = scout.and_then(|brief| training.scouted_same_batch(brief));
            scouted
                .map(scouted_row)
                .or_else(|| training.measured_same_batch().map(row))
        });
        // A batch that was too large in another plane, as without checkpointing, rules out nothing here.
        let mut setbacks = checks::setbacks(results, plan);
        let best_batch = best.map_or(0, |best| best.cell.batch_size);
        setbacks.retain(|it| it.wall.is_none_or(|wall| wall > best_batch));
        let mut report = Self {
            best: best.map(row),
            checks: best.map_or_else(Vec::new, |best| checks::of_best(best, results, plan)),
            setbacks,
            rationale: Rationale::of(choice.as_ref(), &cells, plan),
            soak: best.and_then(|best| Soak::of(best, plan)),
            diagnosis: best.filter(|_| plan.mode == Mode::Tune).and_then(|best| {
                Diagnosis::of(&best.reported(wander), best, results, scout, hardware)
            }),
            bottleneck: waits.map(|ratio| {
                if ratio >= 0.1 {
                    Bottleneck::Loader
                } else {
                    Bottleneck::Compute
                }
            }),
            same_batch,
            own: Own::of(results, plan),
            checkpointing: best.and_then(|_| Checkpointing::of(&scouting, results)),
            effective_batch,
            verdict,
            gain: comparison.as_ref().and_then(Comparison::gain),
            scouted: scout.map_or_else(Vec::new, |brief| outlook::scouted(brief, best_setting)),
            curves: scout
                .zip(best)
                .and_then(|(brief, best)| Curves::of(brief, best.cell.batch_size)),
            not_scouted: match scouting.stage {
                Stage::PerCell(obstacle) => obstacle,
                Stage::Scout | Stage::Winner(_) => None,
            },
            predictions: match best.zip(fitted.as_ref()) {
                Some((best, fitted)) if !plan.mode.wants_every_cell() => {
                    outlook::predictions(fitted, results, plan, &best.cell)
                }
                _ => Vec::new(),
            },
            findings: Vec::new(),
            speedups: None,
            speedups_look_likely: false,
            trials: rows,
            cells_missing,
            trials_run: results.trials().count(),
            trial_seconds: results
                .trials()
                .fold(0.0, |sum, trial| sum + trial.wall_seconds),
            protection: results.trials().map(|it| it.protection).min().flatten(),
            diverted: results
                .trials()
                .flat_map(|trial| &trial.diverted)
                .take(1000)
                .cloned()
                .collect(),
            facts: results.facts().cloned().unwrap_or_default(),
            hardware: hardware.seen_from(results.trials().find_map(|it| it.gpu_uuid.as_deref())),
            plan: plan.clone(),
        };
        report.findings = findings::of(&report, results, fitted.as_ref());
        report
    }

    /// Whether the job trains on a GPU, as far as can be told.
    pub fn on_gpu(&self) -> bool {
        let has_vram = self
            .trials
            .iter()
            .any(|row| row.outcome.memory.peak_vram_mb.is_some());
        has_vram || !self.hardware.gpus.is_empty() && self.facts.device.as_deref() != Some("cpu")
    }
}

impl Row {
    fn of(outcome: Outcome, plan: &Plan) -> Self {
        Self {
            tied: false,
            within_limits: plan.within_limits(&outcome),
            confirmed: false,
            soaked: false,
            accumulate: plan.accumulation(outcome.batch_size),
            accumulated: None,
            effective_batch: None,
            trial_ids: Vec::new(),
            outcome,
        }
    }
}

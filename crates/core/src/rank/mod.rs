//! From a run's results to its report, which every output format renders.

mod choice;
mod drift;
mod findings;
mod gain;

use std::collections::BTreeSet;

use serde::Serialize;

pub use choice::{Choice, all_ran_the_same, eligible};
pub use gain::{Gain, baseline_cell};

use crate::cell::Cell;
use crate::failure::advice;
use crate::finding::Finding;
use crate::hardware::Hardware;
use crate::plan::{Mode, Plan};
use crate::results::{Results, Standing};
use crate::text;
use crate::trial::{Cause, Diversion, Facts, Outcome, Purpose, Status};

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
    pub soaked: bool,
    /// Batches per optimizer step.
    pub accumulate: u32,
    pub advice: Option<&'static str>,
    pub trial_ids: Vec<String>,
}

/// What the best cell waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Loader,
    Compute,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub best: Option<Row>,
    /// Why `best` is what it is, or why there is none.
    pub reason: String,
    pub bottleneck: Option<Bottleneck>,
    pub gain: Option<Gain>,
    pub findings: Vec<Finding>,
    /// One row for each cell: fastest first, failures last.
    pub trials: Vec<Row>,
    /// Cells of a grid that have yet to run.
    pub cells_missing: usize,
    pub trials_run: usize,
    pub trial_seconds: f64,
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
        let in_scope = |s: &Standing| {
            plan.space.contains(&s.cell)
                || scope.whole_folder && s.count(Purpose::Baseline) < s.trials.len()
        };
        let cells: Vec<&Standing> = results.standings().filter(|s| in_scope(s)).collect();
        let same = all_ran_the_same(cells.iter().copied());
        let choice =
            Choice::of(&eligible(results, plan, in_scope), plan.tolerance).filter(|_| !same);
        let tied: BTreeSet<&Cell> = choice
            .iter()
            .flat_map(|choice| &choice.tied)
            .map(|s| &s.cell)
            .collect();
        let row = |standing: &Standing| Row {
            tied: tied.contains(&standing.cell),
            confirmed: standing.is_confirmed() && standing.outcome.succeeded(),
            soaked: standing.count(Purpose::Soak) > 0,
            trial_ids: standing
                .trials
                .iter()
                .map(|trial| trial.id.clone())
                .collect(),
            ..Row::of(standing.reported(), plan)
        };

        let mut rows: Vec<Row> = cells.iter().map(|standing| row(standing)).collect();
        let mut cells_missing = 0;
        for cell in plan
            .space
            .cells()
            .filter(|cell| results.get(cell).is_none())
        {
            let mut skipped = Outcome::of(&cell);
            match results.ruled_out_by(&cell).filter(|_| plan.prune) {
                Some(oom) => skipped.fail(
                    Cause::Pruned,
                    format!("ruled out: {oom} ran out of GPU memory"),
                ),
                None if plan.mode == Mode::Tune => continue,
                None => {
                    cells_missing += 1;
                    if !scope.out_of_budget {
                        continue;
                    }
                    skipped.fail(Cause::Budget, "the time budget ran out first".into());
                }
            }
            rows.push(Row::of(skipped, plan));
        }
        let group = |row: &Row| {
            (
                !row.outcome.succeeded(),
                row.outcome.status == Status::Skipped,
            )
        };
        rows.sort_unstable_by(|a, b| {
            group(a)
                .cmp(&group(b))
                .then(
                    b.outcome
                        .ips
                        .unwrap_or(0.0)
                        .total_cmp(&a.outcome.ips.unwrap_or(0.0)),
                )
                .then_with(|| a.outcome.cell().cmp(&b.outcome.cell()))
        });

        let best = choice.as_ref().map(|choice| choice.best);
        let waits = best.and_then(|best| best.outcome.reader_ratio);
        let mut report = Self {
            best: best.map(row),
            reason: choice.as_ref().map_or_else(
                || why_none(&cells, same, plan),
                |choice| why_best(choice, &cells, plan),
            ),
            bottleneck: waits.map(|ratio| {
                if ratio >= 0.1 {
                    Bottleneck::Loader
                } else {
                    Bottleneck::Compute
                }
            }),
            gain: best.and_then(|best| Gain::of(best, results, plan)),
            findings: Vec::new(),
            trials: rows,
            cells_missing,
            trials_run: results.trials().count(),
            trial_seconds: results
                .trials()
                .fold(0.0, |sum, trial| sum + trial.wall_seconds),
            diverted: results
                .trials()
                .flat_map(|trial| &trial.diverted)
                .take(1000)
                .cloned()
                .collect(),
            facts: results.facts().cloned().unwrap_or_default(),
            hardware: hardware.clone(),
            plan: plan.clone(),
        };
        report.findings = findings::of(&report, results);
        report
    }

    /// Whether the job trains on a GPU, as far as can be told.
    pub fn on_gpu(&self) -> bool {
        let has_vram = self
            .trials
            .iter()
            .any(|row| row.outcome.peak_vram_mb.is_some());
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
            advice: outcome
                .cause
                .map(|cause| advice(cause, outcome.error.as_deref().unwrap_or_default())),
            trial_ids: Vec::new(),
            outcome,
        }
    }
}

fn why_best(choice: &Choice, cells: &[&Standing], plan: &Plan) -> String {
    let (best, fastest) = (choice.best, choice.fastest());
    let tolerance = format!("{}%", (plan.tolerance * 1e4).round() / 100.0);
    let too_big = cells
        .iter()
        .any(|s| s.outcome.ips > fastest.outcome.ips && !plan.within_limits(&s.outcome));
    let lucky = choice
        .tied
        .iter()
        .any(|s| s.outcome.ips > fastest.outcome.ips);
    let kind = if lucky && fastest.is_confirmed() {
        "confirmed cell"
    } else {
        "cell"
    };
    let scope = if too_big {
        " that keeps within the memory limit"
    } else {
        ""
    };
    let mut reason = if best.cell != fastest.cell {
        let saving = saving(best, fastest);
        let rate = text::figure(fastest.outcome.ips.unwrap_or(0.0));
        format!(
            "It is within {tolerance} of the fastest {kind}{scope} ({}: {rate} samples/s), with {saving}.",
            fastest.cell
        )
    } else if choice.tied.len() > 1 {
        format!(
            "It is the fastest {kind}{scope}, and ties within {tolerance} with {}.",
            text::count(choice.tied.len() - 1, "other")
        )
    } else {
        format!("It is the fastest {kind}{scope}.")
    };
    if best.is_confirmed() {
        reason += &format!(
            " The rate is from {}.",
            text::count(best.count(Purpose::Confirmation), "confirmation run")
        );
    }
    if let Some(lean) = choice.passed_over() {
        reason += &format!(
            " One tie has {} ({}), but no confirmation run.",
            saving(lean, best),
            lean.cell
        );
    }
    if lucky {
        reason += " A higher rate among the ties is unconfirmed, and within the noise.";
    }
    if best.count(Purpose::Soak) > 0 {
        reason += " It came through the soak.";
    }
    reason
}

fn saving(lean: &Standing, other: &Standing) -> &'static str {
    if lean.outcome.num_workers < other.outcome.num_workers {
        "fewer workers"
    } else {
        "a smaller batch"
    }
}

fn why_none(cells: &[&Standing], same: bool, plan: &Plan) -> String {
    if same {
        "The job ignored the values that it was given, so every cell ran the same thing.".into()
    } else if cells.iter().any(|s| s.outcome.ips.is_some()) {
        format!(
            "No cell keeps within the memory limits (--max-vram {}). Try smaller batches, or raise the limit.",
            plan.max_vram
        )
    } else if cells.iter().any(|s| s.outcome.succeeded()) {
        "No trial reported a rate. A record needs `ips` or `avg_batch_cost`.".into()
    } else if cells.is_empty() {
        "No trial has finished yet.".into()
    } else {
        "No trial succeeded.".into()
    }
}

//! Chooses the next trial from the results so far. It keeps no state of its own, so a resumed run
//! goes on exactly where the interrupted one would have.

mod forks;
mod grid;
mod mistakes;
mod per_cell;
mod proof;
mod tune;

use std::collections::BTreeSet;

use orchestrate_protocol::speedups::{Offer, names};
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::cell::Cell;
use crate::checking::Allowance;
use crate::knobs;
use crate::measure::{Effort, Rule};
use crate::model::Motive;
use crate::outcome::Caveat;
use crate::plan::{Mode, Plan};
use crate::rank::{Choice, baseline_cell, eligible};
use crate::results::{CellResult, Results};
use crate::scout::Brief;
use crate::stats::mean;
use crate::trial::Purpose;
use crate::tryout;

pub use forks::forks_disagree;
pub use grid::Grid;
pub use mistakes::worth_another_try;
pub use tune::Tune;

/// The order in which one command runs its trials.
pub trait Search {
    /// `None` once the command has its answer.
    fn next(&self, view: &View) -> Option<Assignment>;

    /// A trial that may start while others are in flight, among those that pass `fits`.
    fn next_beside(&self, _view: &View, _fits: &dyn Fn(&Cell) -> bool) -> Option<Assignment> {
        None
    }

    /// About how many more trials it needs.
    fn trials_left(&self, view: &View) -> usize;
}

/// A trial to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cell: Cell,
    pub purpose: Purpose,
    pub rule: Rule,
    /// Whether it must start as the real run would, and not by a fork.
    pub plain: bool,
    pub motive: Option<Motive>,
    /// With this the process scouts if it can, and measures the cell only if it cannot.
    pub scout: Option<Box<Brief>>,
    /// Whether a scout begins with the script's own values, and not with the cell's.
    pub own_setting_first: bool,
    /// With this it makes the checks once it is measured.
    #[serde(default)]
    pub checks: Option<Allowance>,
    /// Whether it samples where the job's time goes, as a scout always does.
    #[serde(default)]
    pub diagnoses: bool,
    /// With this the process tries speed-ups, and measures no cell.
    #[serde(default)]
    pub tryout: Option<Box<tryout::Brief>>,
    /// Those that are on from its start.
    #[serde(default)]
    pub speedups: Vec<Offer>,
}

impl Assignment {
    pub(crate) fn new(cell: Cell, purpose: Purpose, rule: Rule) -> Self {
        let plain = matches!(
            purpose,
            Purpose::Check | Purpose::Soak | Purpose::Epochs | Purpose::Profile
        );
        Self {
            cell,
            purpose,
            rule,
            plain,
            motive: None,
            scout: None,
            own_setting_first: false,
            checks: None,
            diagnoses: false,
            tryout: None,
            speedups: Vec::new(),
        }
    }

    pub fn speedup_names(&self) -> Vec<String> {
        names(&self.speedups)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Run(Assignment),
    Done,
    /// No further cell would fare better than this one did.
    Hopeless(Cell),
}

/// The results, as a search sees them.
pub struct View<'a> {
    pub(crate) results: &'a Results,
    pub(crate) plan: &'a Plan,
    eligible: Vec<&'a CellResult>,
    /// By every cell's present rate, confirmed or not.
    leaders: Option<Choice<'a>>,
    /// Cells that are being measured, and so are not open.
    in_flight: BTreeSet<&'a Cell>,
    /// `tune` tries no more workers than the job is known to use.
    most_workers: Option<u32>,
    /// Nor does it try none where the script's own run would fail with that.
    least_workers: u32,
}

impl<'a> View<'a> {
    pub(crate) fn new(results: &'a Results, plan: &'a Plan) -> Self {
        let eligible = eligible(results, plan, |result| plan.space.contains(&result.cell));
        let leaders = Choice::among(&eligible, plan.tolerance, CellResult::rate);
        let most_workers = results.most_workers().filter(|_| plan.mode == Mode::Tune);
        let knobs = knobs::found(results).filter(|_| plan.mode == Mode::Tune);
        let first_workers = knobs::workable(knobs, &plan.space.workers)[0];
        Self {
            // The user's own setting may lie below the range.
            least_workers: first_workers.min(knobs::workable(knobs, &[0, 1])[0]),
            most_workers: most_workers.map(|most| most.max(first_workers)),
            results,
            plan,
            eligible,
            leaders,
            in_flight: BTreeSet::new(),
        }
    }

    /// The measured cells of the plan's space.
    fn cells(&self) -> impl Iterator<Item = &'a CellResult> + '_ {
        self.results
            .cells()
            .filter(|result| self.plan.space.contains(&result.cell))
    }

    fn none_is_confirmed(&self) -> bool {
        self.cells().all(|it| it.count(Purpose::Confirmation) == 0)
    }

    pub(crate) fn is_open(&self, cell: &Cell) -> bool {
        self.results.get(cell).is_none()
            && !self.in_flight.contains(cell)
            && cell.num_workers >= self.least_workers
            && self
                .most_workers
                .is_none_or(|most| cell.num_workers <= most)
            && !(self.plan.prune && self.results.ruled_out_by(cell).is_some())
    }

    pub(crate) fn open_cells(&self) -> impl Iterator<Item = Cell> + '_ {
        self.plan.space.cells().filter(|cell| self.is_open(cell))
    }

    pub(crate) fn assign(&self, cell: Cell, purpose: Purpose, effort: Effort) -> Assignment {
        let Plan {
            warmup_steps,
            measure_steps,
            ..
        } = *self.plan;
        let effort = if self.starts_mislead() {
            effort.patient()
        } else {
            effort
        };
        Assignment::new(
            cell,
            purpose,
            Rule {
                warmup_steps,
                measure_steps,
                is_soon_warm: purpose == Purpose::Confirmation
                    && self.warms_slowly() == Some(false),
                ..Rule::adaptive(effort)
            },
        )
    }

    pub(crate) fn search(&self, cell: Cell) -> Assignment {
        let purpose = if self.results.was_tried_before(&cell) {
            Purpose::Retry
        } else {
            Purpose::Search
        };
        let effort = if self.plan.space.size() == 1 {
            Effort::THOROUGH
        } else {
            Effort::SEARCH
        };
        // The gain is reckoned from the baseline's rate, so stopping it early would mean running it again.
        let may_stop = baseline_cell(self.results, self.plan).as_ref() != Some(&cell);
        let mut assignment = self.assign(cell, purpose, effort);
        if self.plan.space.size() == 1 {
            assignment.checks = self.checks_for(&assignment.cell);
        }
        if may_stop && !self.starts_mislead() {
            assignment.rule.to_beat = self.leaders.as_ref().map(|leaders| leaders.threshold);
        }
        assignment
    }

    /// Unless they are off, or this cell has had them.
    fn checks_for(&self, cell: &Cell) -> Option<Allowance> {
        let trials = self.results.get(cell).map_or(&[][..], |it| &it.trials);
        let is_due = !trials.iter().any(|trial| trial.asked_to_check);
        let seconds = self.plan.check_seconds;
        (is_due && self.plan.mode.ranks_cells() && !self.plan.no_checks)
            .then_some(Allowance { seconds })
    }

    /// The share of the full runs so far that had one of these caveats.
    fn share_with(&self, caveats: &[Caveat]) -> Option<f64> {
        let of_cells = self.results.trials().filter(|trial| trial.scout.is_none());
        let outcomes = of_cells.map(|trial| &trial.outcome);
        let runs = outcomes.filter(|run| run.succeeded() && !run.stopped_early());
        mean(runs.map(|run| run.caveat().is_some_and(|it| caveats.contains(&it)).into()))
    }

    /// Every run of a job shows its warm-up. What only some show is the host's doing.
    fn warms_slowly(&self) -> Option<bool> {
        Some(self.share_with(&[Caveat::Unsettled, Caveat::SlowWarmUp])? > 0.5)
    }

    /// Whether a trial's first seconds say little. Short trials miss most stalls, so a few that did not are enough.
    fn starts_mislead(&self) -> bool {
        let stalls = self.share_with(&[Caveat::StallsCounted]);
        stalls.is_some_and(|share| share >= 0.25) || self.warms_slowly() == Some(true)
    }

    /// A cell whose only trial was disturbed. One more try is all it gets, in case the neighbour stays.
    fn disturbed(&self) -> Option<Cell> {
        self.cells()
            .find(|s| s.trials.len() == 1 && s.outcome.disturbed.is_some())
            .map(|s| s.cell.clone())
    }
}

/// What every command does first, and then what the search asks for.
pub(crate) fn next(search: &dyn Search, results: &Results, plan: &Plan) -> Next {
    let view = View::new(results, plan);
    if let Some(cell) = forks::in_doubt(&view) {
        debug!("{cell} needs a plain start, as the fork may have changed its result");
        return Next::Run(view.assign(cell, Purpose::Check, Effort::SEARCH));
    }
    match mistakes::hopeless(&view) {
        Some(cell) => Next::Hopeless(cell),
        None => search.next(&view).map_or(Next::Done, Next::Run),
    }
}

/// Only a cell's first measurement may run beside others. Whatever confirms, checks or repeats one runs alone.
pub(crate) fn beside(
    search: &dyn Search,
    results: &Results,
    plan: &Plan,
    in_flight: &[Cell],
    fits: &dyn Fn(&Cell) -> bool,
) -> Option<Assignment> {
    let mut view = View::new(results, plan);
    view.in_flight.extend(in_flight);
    if forks::in_doubt(&view).is_some() || mistakes::hopeless(&view).is_some() {
        return None;
    }
    search.next_beside(&view, fits).filter(|it| fits(&it.cell))
}

//! Chooses the next trial from the results so far. It keeps no state of its own, so a resumed run
//! goes on exactly where the interrupted one would have.

mod beside;
mod curves;
mod forks;
mod grid;
mod ladder;
mod mistakes;
mod proof;
mod tune;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use beside::{beside, first_open, together};
pub use forks::forks_disagree;
pub use mistakes::worth_another_try;

use crate::cell::Cell;
use crate::measure::{Effort, Rule};
use crate::plan::{Mode, Plan};
use crate::rank::{Choice, baseline_cell, eligible};
use crate::results::{Results, Standing};
use crate::trial::Purpose;

/// A trial to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cell: Cell,
    pub purpose: Purpose,
    pub rule: Rule,
    /// Whether it must start as the real run would, and not by a fork.
    pub plain: bool,
}

impl Assignment {
    fn new(cell: Cell, purpose: Purpose, rule: Rule) -> Self {
        let plain = matches!(
            purpose,
            Purpose::Check | Purpose::Soak | Purpose::Epochs | Purpose::Profile
        );
        Self {
            cell,
            purpose,
            rule,
            plain,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Run(Assignment),
    Done,
    /// No further cell would fare better than this one did.
    Hopeless(Cell),
}

/// The results, as the strategies see them.
struct View<'a> {
    results: &'a Results,
    plan: &'a Plan,
    eligible: Vec<&'a Standing>,
    /// By every cell's present rate, confirmed or not.
    leaders: Option<Choice<'a>>,
    /// Cells that are being measured, and so are not open.
    in_flight: BTreeSet<&'a Cell>,
}

impl<'a> View<'a> {
    fn new(results: &'a Results, plan: &'a Plan) -> Self {
        let eligible = eligible(results, plan, |standing| {
            plan.space.contains(&standing.cell)
        });
        let leaders = Choice::among(&eligible, plan.tolerance, |standing| standing.outcome.ips);
        Self {
            results,
            plan,
            eligible,
            leaders,
            in_flight: BTreeSet::new(),
        }
    }

    /// The measured cells of the plan's space.
    fn standings(&self) -> impl Iterator<Item = &'a Standing> + '_ {
        self.results
            .standings()
            .filter(|standing| self.plan.space.contains(&standing.cell))
    }

    fn is_open(&self, cell: &Cell) -> bool {
        self.results.get(cell).is_none()
            && !self.in_flight.contains(cell)
            && !(self.plan.prune && self.results.ruled_out_by(cell).is_some())
    }

    fn open_cells(&self) -> impl Iterator<Item = Cell> + '_ {
        self.plan.space.cells().filter(|cell| self.is_open(cell))
    }

    fn assign(&self, cell: Cell, purpose: Purpose, effort: Effort) -> Assignment {
        let Plan {
            warmup_steps,
            measure_steps,
            ..
        } = *self.plan;
        Assignment::new(
            cell,
            purpose,
            Rule {
                warmup_steps,
                measure_steps,
                ..Rule::adaptive(effort)
            },
        )
    }

    fn search(&self, cell: Cell) -> Assignment {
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
        assignment.rule.to_beat = self
            .leaders
            .as_ref()
            .filter(|_| may_stop)
            .map(|leaders| leaders.threshold);
        assignment
    }

    /// A cell whose only trial was disturbed. One more try is all it gets, in case the neighbour stays.
    fn disturbed(&self) -> Option<Cell> {
        self.standings()
            .find(|s| s.trials.len() == 1 && s.outcome.disturbed.is_some())
            .map(|s| s.cell.clone())
    }
}

pub fn next(results: &Results, plan: &Plan) -> Next {
    let view = View::new(results, plan);
    if let Some(cell) = forks::in_doubt(&view) {
        return Next::Run(view.assign(cell, Purpose::Check, Effort::SEARCH));
    }
    if let Some(cell) = mistakes::hopeless(&view) {
        return Next::Hopeless(cell);
    }
    if plan.mode.tool().is_some() {
        return ladder::next(&view).map_or(Next::Done, Next::Run);
    }
    // The user's own setting seldom has workers enough, so it shows `tune` what one of them can do.
    let is_early =
        plan.mode == Mode::Tune && view.leaders.is_some() && mistakes::contrast(&view).is_none();
    if let Some(baseline) = proof::baseline(&view).filter(|_| is_early) {
        return Next::Run(baseline);
    }
    let unmeasured = mistakes::contrast(&view).or_else(|| match plan.mode {
        Mode::Tune => tune::next(&view),
        _ => grid::next(&view),
    });
    let assignment = unmeasured
        .or_else(|| view.disturbed())
        .map(|cell| view.search(cell))
        .or_else(|| proof::next(&view));
    assignment.map_or(Next::Done, Next::Run)
}

/// About how many more trials the run needs.
pub fn trials_left(results: &Results, plan: &Plan) -> usize {
    const USUAL_TUNE: usize = 9;
    let view = View::new(results, plan);
    let open = view.open_cells().count();
    let search = match plan.mode {
        Mode::Vram | Mode::Validate => return ladder::trials_left(&view),
        Mode::Grid => open,
        Mode::Tune => open.min(USUAL_TUNE.saturating_sub(view.standings().count())),
    };
    let confirmed: usize = view
        .standings()
        .map(|standing| standing.count(Purpose::Confirmation))
        .sum();
    search
        + (proof::FINALISTS.min(plan.space.size() - 1) * plan.confirm as usize)
            .saturating_sub(confirmed)
}

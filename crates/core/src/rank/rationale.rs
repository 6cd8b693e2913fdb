//! Why `best` is what it is, or why there is none.

use super::choice::{Choice, all_ran_the_same};
use crate::cell::Cell;
use crate::plan::Plan;
use crate::results::CellResult;
use crate::trial::Purpose;

#[derive(Clone, Debug, PartialEq)]
pub enum Rationale {
    Best(WhyBest),
    AllRanTheSame,
    AllOverLimits,
    NoRate,
    NoTrials,
    AllFailed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WhyBest {
    /// The fastest cell, unless that is the best one.
    pub fastest: Option<Tie>,
    pub other_ties: usize,
    /// A leaner tie that would have won with a confirmation.
    pub passed_over: Option<Tie>,
    /// Whether a still faster cell needs too much memory.
    pub faster_over_limit: bool,
    /// Whether a still faster cell may only have been lucky.
    pub faster_unconfirmed: bool,
    pub fastest_is_confirmed: bool,
    /// Whether it ties only because its steps never wait for data, and the host's speed explains the gap.
    pub never_waits: bool,
    pub confirmations: usize,
}

/// A cell that ties with the best one.
#[derive(Clone, Debug, PartialEq)]
pub struct Tie {
    pub cell: Cell,
    pub ips: f64,
    /// Whether it is the workers that set the two apart, and not the batch.
    pub differs_in_workers: bool,
}

impl Rationale {
    pub(super) fn of(choice: Option<&Choice>, cells: &[&CellResult], plan: &Plan) -> Self {
        match choice {
            Some(choice) => Self::Best(why_best(choice, cells, plan)),
            None if all_ran_the_same(cells.iter().copied()) => Self::AllRanTheSame,
            None if cells.iter().any(|it| it.outcome.ips().is_some()) => Self::AllOverLimits,
            None if cells.iter().any(|it| it.outcome.succeeded()) => Self::NoRate,
            None if cells.is_empty() => Self::NoTrials,
            None => Self::AllFailed,
        }
    }
}

fn why_best(choice: &Choice, cells: &[&CellResult], plan: &Plan) -> WhyBest {
    let (best, fastest) = (choice.best, choice.fastest());
    let rate = |it: &CellResult| it.rate().unwrap_or(0.0);
    let tie = |other: &CellResult| Tie {
        cell: other.cell.clone(),
        ips: other.outcome.ips().unwrap_or(0.0),
        differs_in_workers: other.outcome.num_workers != best.outcome.num_workers,
    };
    let is_faster = |it: &&CellResult| rate(it) > rate(fastest);
    WhyBest {
        fastest: (fastest.cell != best.cell).then(|| tie(fastest)),
        other_ties: choice.tied.len() - 1,
        passed_over: choice.passed_over().map(tie),
        faster_over_limit: cells
            .iter()
            .any(|it| is_faster(it) && !plan.within_limits(&it.outcome)),
        faster_unconfirmed: choice.tied.iter().any(is_faster),
        fastest_is_confirmed: fastest.is_proven(),
        never_waits: rate(best) < choice.threshold,
        confirmations: if best.is_proven() {
            best.count(Purpose::Confirmation)
        } else {
            0
        },
    }
}

//! Sets two runs side by side, and tells a real difference from noise.
//!
//! A change is real when it is larger than the tolerance and its 95% interval leaves out zero.

use std::collections::BTreeMap;

use orchestrate_protocol::status::Status;
use serde::Serialize;

use crate::cell::Cell;
use crate::outcome::Outcome;
use crate::rank::{Report, Row};
use crate::stats::mean;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Standards {
    /// A change within this share is no change.
    pub tolerance: f64,
    /// Half the interval of a rate that has none, as a share of the rate.
    pub assumed_noise: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It succeeded in A and failed in B.
    Broke,
    Slower,
    Faster,
    /// It failed in A and succeeded in B.
    Mended,
    /// Beyond the tolerance, but noise could explain it.
    Noise,
    Same,
    /// It failed in both, or gave no rate.
    Unmeasured,
}

/// B's rate over A's, less one, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    pub share: f64,
    pub low: f64,
    pub high: f64,
    /// Whether a rate had no interval of its own.
    pub assumed: bool,
    pub verdict: Verdict,
}

/// A change on the logarithmic scale, where halving and doubling are equally far.
#[derive(Clone, Copy)]
struct Shift {
    size: f64,
    margin: f64,
    assumed: bool,
}

impl Shift {
    fn between(a: &Outcome, b: &Outcome, standards: Standards) -> Option<Self> {
        let own = |side: &Outcome| Some(side.ips_width()? / 2.0);
        let margin = |side: &Outcome| own(side).unwrap_or(standards.assumed_noise);
        Some(Self {
            size: (b.ips()? / a.ips()?).ln(),
            margin: margin(a).hypot(margin(b)),
            assumed: own(a).is_none() || own(b).is_none(),
        })
    }

    /// The cells' own noise averages out. What disturbs a whole machine does not, so the interval
    /// is never narrower than the steadiest cell's.
    fn average(shifts: &[Self]) -> Option<Self> {
        let margins = || shifts.iter().map(|shift| shift.margin);
        let pooled = margins().fold(0.0, f64::hypot) / shifts.len() as f64;
        Some(Self {
            size: mean(shifts.iter().map(|shift| shift.size))?,
            margin: pooled.max(margins().reduce(f64::min)?),
            assumed: shifts.iter().any(|shift| shift.assumed),
        })
    }

    fn judged(self, standards: Standards) -> Change {
        let [low, share, high] =
            [-self.margin, 0.0, self.margin].map(|off| (self.size + off).exp_m1());
        let verdict = match share {
            // The hair of slack keeps a change that is exactly on the line from falling to rounding.
            _ if share.abs() <= standards.tolerance + 1e-12 => Verdict::Same,
            _ if high < 0.0 => Verdict::Slower,
            _ if low > 0.0 => Verdict::Faster,
            _ => Verdict::Noise,
        };
        Change {
            share,
            low,
            high,
            assumed: self.assumed,
            verdict,
        }
    }
}

/// A cell that ran in both runs.
#[derive(Clone, Debug, Serialize)]
pub struct Pair<'a> {
    #[serde(flatten)]
    pub cell: Cell,
    pub verdict: Verdict,
    pub change: Option<Change>,
    pub a: &'a Outcome,
    pub b: &'a Outcome,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison<'a> {
    #[serde(flatten)]
    pub standards: Standards,
    /// Whether `best`, `kept` or `overall` is really worse in B, or B lost its recommendation.
    pub slowdown: bool,
    /// From A's recommendation to B's.
    pub best: Option<Change>,
    /// A's recommended cell in both runs: what happens to a user who keeps their setting.
    pub kept: Option<Pair<'a>>,
    /// The geometric mean over the cells with a rate in both.
    pub overall: Option<Change>,
    /// The worst news first.
    pub cells: Vec<Pair<'a>>,
    pub only_in_a: usize,
    pub only_in_b: usize,
}

fn ran(report: &Report) -> BTreeMap<Cell, &Outcome> {
    let outcomes = report.trials.iter().map(|row| &row.outcome);
    outcomes
        .filter(|it| it.status() != Status::Skipped)
        .map(|outcome| (outcome.cell(), outcome))
        .collect()
}

impl<'a> Pair<'a> {
    fn of(cell: Cell, a: &'a Outcome, b: &'a Outcome, standards: Standards) -> Self {
        let change = Shift::between(a, b, standards).map(|shift| shift.judged(standards));
        let verdict = match (a.succeeded(), b.succeeded()) {
            (true, false) => Verdict::Broke,
            (false, true) => Verdict::Mended,
            _ => change.map_or(Verdict::Unmeasured, |change| change.verdict),
        };
        Self {
            cell,
            verdict,
            change,
            a,
            b,
        }
    }
}

impl<'a> Comparison<'a> {
    pub fn of(a: &'a Report, b: &'a Report, standards: Standards) -> Self {
        let (in_a, in_b) = (ran(a), ran(b));
        let (count_a, count_b) = (in_a.len(), in_b.len());
        let mut cells: Vec<Pair> = in_a
            .into_iter()
            .filter_map(|(cell, a)| in_b.get(&cell).map(|b| Pair::of(cell, a, b, standards)))
            .collect();
        let size = |pair: &Pair| pair.change.map_or(0.0, |change| change.share.abs());
        cells.sort_by(|x, y| x.verdict.cmp(&y.verdict).then(size(y).total_cmp(&size(x))));

        let shifts: Vec<Shift> = cells
            .iter()
            .filter_map(|it| Shift::between(it.a, it.b, standards))
            .collect();
        let overall = Shift::average(&shifts).map(|shift| shift.judged(standards));
        let shift = |(a, b): (&Row, &Row)| Shift::between(&a.outcome, &b.outcome, standards);
        let best = a
            .best
            .as_ref()
            .zip(b.best.as_ref())
            .and_then(shift)
            .map(|shift| shift.judged(standards));
        let setting = a.best.as_ref().map(|best| best.outcome.cell());
        let kept = cells
            .iter()
            .find(|pair| Some(&pair.cell) == setting.as_ref())
            .cloned();
        let slowdown = best
            .iter()
            .chain(&overall)
            .any(|change| change.verdict == Verdict::Slower)
            || kept
                .as_ref()
                .is_some_and(|pair| matches!(pair.verdict, Verdict::Slower | Verdict::Broke))
            || a.best.is_some() && b.best.is_none();
        let (only_in_a, only_in_b) = (count_a - cells.len(), count_b - cells.len());
        Self {
            standards,
            slowdown,
            best,
            kept,
            overall,
            cells,
            only_in_a,
            only_in_b,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::failure::{Failure, Reason};
    use crate::hardware::Hardware;
    use crate::outcome::Speed;
    use crate::plan::Plan;
    use crate::rank::Scope;
    use crate::results::Results;
    use crate::trial::Trial;
    use orchestrate_protocol::status::Cause;

    const USUAL: Standards = Standards {
        tolerance: 0.02,
        assumed_noise: 0.05,
    };

    /// Cells as (batch, rate, half the interval). A rate of 0 is an OOM.
    fn report(cells: &[(u32, f64, Option<f64>)]) -> Report {
        let trials = cells.iter().map(|&(batch, ips, margin)| {
            let result = match ips {
                0.0 => Err(Failure::new(Cause::GpuOom, Reason::WorkerOutOfMemory)),
                _ => Ok(Speed::of(ips, margin)),
            };
            Trial {
                outcome: Outcome::new(&Cell::new(batch, 0), result),
                ..Trial::default()
            }
        });
        let scope = Scope {
            whole_folder: true,
            out_of_budget: false,
        };
        Report::new(
            &Results::new(trials.collect(), &BTreeSet::new()),
            &Plan::default(),
            &Hardware::default(),
            scope,
        )
    }

    #[test]
    fn a_change_is_real_beyond_both_the_tolerance_and_the_noise() {
        let cases = [
            (90.0, Some(1.0), Verdict::Slower),
            (110.0, Some(1.0), Verdict::Faster),
            (90.0, Some(9.0), Verdict::Noise),
            (98.0, Some(0.01), Verdict::Same),
            (95.0, None, Verdict::Noise),
            (80.0, None, Verdict::Slower),
            (0.0, None, Verdict::Broke),
        ];
        for (ips, margin, expected) in cases {
            let (a, b) = (report(&[(8, 100.0, margin)]), report(&[(8, ips, margin)]));
            let comparison = Comparison::of(&a, &b, USUAL);
            assert_eq!(comparison.cells[0].verdict, expected, "{ips} ± {margin:?}");
            assert_eq!(
                comparison.slowdown,
                matches!(expected, Verdict::Slower | Verdict::Broke)
            );
            assert!(
                comparison
                    .best
                    .is_none_or(|change| change.assumed == margin.is_none())
            );
        }
    }

    #[test]
    fn one_stray_cell_is_no_slowdown_unless_it_is_the_recommended_one() {
        let grid = |stray: u32| {
            let cell = |batch| {
                (
                    batch,
                    (100.0 + f64::from(batch)) * if batch == stray { 0.9 } else { 1.0 },
                    Some(0.1),
                )
            };
            report(&(1..=50).map(cell).collect::<Vec<_>>())
        };
        let before = grid(0);
        let recommended = before.best.as_ref().unwrap().outcome.batch_size;
        assert!(!Comparison::of(&before, &grid(3), USUAL).slowdown);
        assert!(Comparison::of(&before, &grid(recommended), USUAL).slowdown);
    }

    #[test]
    fn runs_with_no_cell_in_common_are_compared_by_their_best() {
        let (a, b) = (
            report(&[(8, 100.0, None)]),
            report(&[(16, 200.0, None), (32, 0.0, None)]),
        );
        let comparison = Comparison::of(&a, &b, USUAL);
        assert_eq!(
            (
                comparison.only_in_a,
                comparison.only_in_b,
                comparison.overall
            ),
            (1, 2, None)
        );
        assert!((comparison.best.unwrap().share - 1.0).abs() < 1e-12);
    }

    #[test]
    fn honest_noise_is_called_real_at_most_one_time_in_twenty() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut run = || {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            report(&[(8, 100.0 + 3.0 * normal, Some(1.96 * 3.0))])
        };
        let alarms = (0..2000)
            .filter(|_| Comparison::of(&run(), &run(), USUAL).slowdown)
            .count();
        assert!((20..=100).contains(&alarms), "{alarms}");
    }
}

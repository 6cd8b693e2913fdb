//! The rule for `best`.

use orchestrate_protocol::status::Cause;

use crate::checks::Walls;
use crate::plan::Plan;
use crate::results::{CellResult, Results};
use crate::stats::largest;
use crate::trial::Purpose;

#[derive(Clone, Debug)]
pub struct Choice<'a> {
    /// The cells within the tolerance of the fastest, fastest first.
    pub tied: Vec<&'a CellResult>,
    /// Of those, the one with the fewest workers and then the smallest batch.
    pub best: &'a CellResult,
    /// The lowest rate that ties.
    pub threshold: f64,
}

impl<'a> Choice<'a> {
    pub fn fastest(&self) -> &'a CellResult {
        self.tied[0]
    }

    /// The tied cell that would be `best` if its rate had been confirmed.
    pub fn passed_over(&self) -> Option<&'a CellResult> {
        self.tied
            .iter()
            .copied()
            .min_by_key(|s| needs(s))
            .filter(|s| needs(s) < needs(self.best))
    }

    /// Ties go by the rates alone: a wide interval earns a cell nothing.
    pub fn among(
        cells: &[&'a CellResult],
        tolerance: f64,
        rate: impl Fn(&CellResult) -> Option<f64>,
    ) -> Option<Self> {
        let top = cells
            .iter()
            .filter_map(|result| rate(result))
            .reduce(f64::max)?;
        // The hair of slack keeps a cell that is exactly on the line from falling to rounding.
        let threshold = top * (1.0 - tolerance) * (1.0 - 1e-12);
        let mut tied: Vec<&CellResult> = cells
            .iter()
            .copied()
            .filter(|result| rate(result).is_some_and(|rate| rate >= threshold))
            .collect();
        tied.sort_by(|a, b| rate(b).unwrap_or(0.0).total_cmp(&rate(a).unwrap_or(0.0)));
        let best = tied
            .iter()
            .copied()
            .min_by_key(|s| (needs(s), s.cell.num_workers, s.cell.batch_size))?;
        Some(Self {
            tied,
            best,
            threshold,
        })
    }

    /// The recommendation. Once finalists are confirmed, another cell counts only if it is clearly
    /// faster than they are: the highest of many single runs is mostly luck.
    pub fn of(cells: &[&'a CellResult], tolerance: f64) -> Option<Self> {
        let confirmed = || cells.iter().filter(|result| result.is_confirmed());
        let bar = confirmed()
            .filter_map(|result| Some(result.bounds()?.1))
            .reduce(f64::max);
        let counts = |result: &&CellResult| {
            let is_above = |(low, _)| bar.is_none_or(|bar| low > bar);
            result.is_confirmed() || result.bounds().is_some_and(is_above)
        };
        let mut choice = Self::among(
            &cells.iter().copied().filter(counts).collect::<Vec<_>>(),
            tolerance,
            CellResult::rate,
        )?;
        let also = cells.iter().filter(|result| {
            !counts(result) && result.rate().is_some_and(|ips| ips >= choice.threshold)
        });
        choice.tied.extend(also);
        // More workers cannot speed up steps that never wait, so a gap that the other finalists' own runs
        // span is the host's.
        let fed = confirmed().filter(|it| needs(it).0 >= needs(choice.best).0);
        let wander = largest(fed.filter_map(|it| it.spread())).unwrap_or(0.0);
        let least = choice.threshold / (1.0 + 2.0 * wander);
        let holds_up =
            |it: &&CellResult| it.is_confirmed() && it.rate().is_some_and(|ips| ips >= least);
        if let Some(lean) = leanest_fed(cells, choice.best, tolerance).filter(holds_up) {
            choice.tied.push(lean);
            choice.best = lean;
        }
        Some(choice)
    }
}

/// Of the cells that differ from this one only in having fewer workers, the one with the fewest whose
/// steps hardly wait for data.
pub fn leanest_fed<'a>(
    cells: &[&'a CellResult],
    than: &CellResult,
    tolerance: f64,
) -> Option<&'a CellResult> {
    let is_fed = |it: &&CellResult| {
        (it.cell.batch_size, &it.cell.axes) == (than.cell.batch_size, &than.cell.axes)
            && it.outcome.num_workers < than.outcome.num_workers
            && it
                .outcome
                .reader_ratio()
                .is_some_and(|waits| waits < tolerance / 2.0)
    };
    cells
        .iter()
        .copied()
        .filter(is_fed)
        .min_by_key(|it| needs(it))
}

/// What breaks a tie: the workers that the job really ran with, and then its batch.
fn needs(result: &CellResult) -> (u32, u32) {
    (result.outcome.num_workers, result.outcome.batch_size)
}

/// The cells that could be recommended: in scope, measured, within the limits, and with a smaller
/// batch than any that a check or a soak has shown to need too much GPU memory. One with idle or repeating workers, or
/// that printed an OOM, is among them only if there is no other.
pub fn eligible<'a>(
    results: &'a Results,
    plan: &Plan,
    in_scope: impl Fn(&CellResult) -> bool,
) -> Vec<&'a CellResult> {
    let outgrown = |s: &&CellResult| {
        s.count(Purpose::Soak) > 0
            && (s.outcome.cause() == Some(Cause::GpuOom) || plan.exceeds_vram(&s.outcome))
    };
    let outgrown: Vec<&CellResult> = results.cells().filter(outgrown).collect();
    let useful = results.useful_workers().unwrap_or(u32::MAX);
    let walls = Walls::of(results, plan);
    let is_safe = |s: &CellResult| {
        !walls.rule_out(&s.cell)
            && outgrown
                .iter()
                .all(|bad| bad.cell.axes != s.cell.axes || s.cell.batch_size < bad.cell.batch_size)
    };
    let (sound, last_resort): (Vec<_>, Vec<_>) = results
        .cells()
        .filter(|s| {
            s.outcome.ips().is_some() && plan.within_limits(&s.outcome) && is_safe(s) && in_scope(s)
        })
        .partition(|s| s.outcome.printed_oom.is_none() && s.outcome.num_workers <= useful);
    if sound.is_empty() { last_resort } else { sound }
}

/// Whether several cells succeeded, and the job ran the very same thing in all of them.
pub fn all_ran_the_same<'a>(cells: impl Iterator<Item = &'a CellResult>) -> bool {
    let mut ran = cells
        .filter(|result| result.outcome.succeeded())
        .map(|result| result.outcome.ran())
        .peekable();
    ran.next()
        .is_some_and(|first| ran.peek().is_some() && ran.all(|other| other == first))
}

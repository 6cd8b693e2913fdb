//! Finds the best cell in few trials.
//!
//! A job's rate is close to the lesser of the GPU's curve, which depends on the batch, and the
//! loader's, which depends on the workers, and its memory is close to a line. That shape only says
//! where to look next. A direction is given up when measured neighbours have lost, since real
//! jobs have cliffs and get slower with too many workers.

use super::curves::{STARVED, doubt, gpu_rate_below, load_seconds, starves};
use super::{Assignment, Search, View, grid, mistakes, proof};
use crate::cell::Cell;
use crate::rank::Choice;
use crate::results::CellResult;
use crate::stats::higher;

/// A step that waits for less than this share of its time has workers enough.
const FED: f64 = 0.04;
/// Workers are halved until the rate is below this share of the best.
const BEYOND_HOPE: f64 = 0.62;
/// Every batch so far may lie past a cliff. A smaller one is tried if it would tie at this many times its predicted rate.
const STEEPEST_CLIFF: f64 = 1.6;
/// A loader that takes this many seconds for a batch gains nothing by a larger one, which is slow to measure.
const SLOW_LOAD: f64 = 0.5;
/// Below this utilisation, a GPU has room for more than twice the batch in the same time.
const IDLE_GPU_PCT: f64 = 45.0;
/// However noisy the job, worker counts that differ by this share are told apart.
const MOST_BLUR: f64 = 0.2;
/// A confirmation reopens the search when it moves a rate out of its interval, and by more than this share.
const SURPRISE: f64 = 0.08;

/// The rate that the search goes by.
fn rate(result: &CellResult) -> Option<f64> {
    let (first, now) = result.first_run().ips().zip(result.outcome.ips())?;
    Some(
        if (now / first - 1.0).abs() > SURPRISE && result.left_first_interval() {
            now
        } else {
            first
        },
    )
}

pub struct Tune;

impl Search for Tune {
    fn next(&self, view: &View) -> Option<Assignment> {
        // The user's own setting seldom has workers enough, so it shows early what one of them can do.
        if view.leaders.is_some()
            && mistakes::contrast(view).is_none()
            && let Some(baseline) = proof::baseline(view)
        {
            return Some(baseline);
        }
        proof::measure_or_prove(view, self.next_beside(view, &|_| true))
    }

    fn next_beside(&self, view: &View, _fits: &dyn Fn(&Cell) -> bool) -> Option<Cell> {
        mistakes::contrast(view).or_else(|| next_cell(view))
    }

    fn trials_left(&self, view: &View) -> usize {
        const USUAL: usize = 9;
        let usual = USUAL.saturating_sub(view.cells().count());
        view.open_cells().take(usual).count() + proof::trials_left(view)
    }
}

fn next_cell(view: &View) -> Option<Cell> {
    // The grid's order starts in the right place, and works its way out of failures.
    let Some(leaders) = Choice::among(&view.eligible, view.plan.tolerance, rate) else {
        return grid::next_among(view, &|_| true);
    };
    // No batch helps a job that waits for its loader, and small ones are far quicker to measure.
    let appeal = |result: &CellResult| {
        rate(result).unwrap_or(0.0) * 0.985_f64.powf(f64::from(result.cell.batch_size).log2())
    };
    let starving = view
        .eligible
        .iter()
        .copied()
        .filter(|result| starves(result));
    let (fastest, best) = (leaders.fastest(), leaders.best);
    let from = if starves(fastest) {
        starving.max_by(|a, b| appeal(a).total_cmp(&appeal(b)))?
    } else {
        fastest
    };
    let tuner = Tuner {
        view,
        leaders: &leaders,
    };
    tuner
        .larger_batch(from)
        .or_else(|| tuner.smaller_batch(from))
        .or_else(|| tuner.other_plane(from))
        .or_else(|| tuner.more_workers(from))
        .or_else(|| tuner.hidden_peak(from))
        .or_else(|| tuner.fewer_workers(from))
        .or_else(|| tuner.fewer_workers(best))
        .or_else(|| tuner.smaller_batch(best))
        .or_else(|| tuner.cheaper_batch_at(best))
}

/// A value on an axis, or none for its end.
type Bound = Option<u32>;

struct Tuner<'a> {
    view: &'a View<'a>,
    leaders: &'a Choice<'a>,
}

/// A measured place on a line through the space.
#[derive(Clone, Copy)]
struct Point {
    at: u32,
    /// Zero for a cell that failed or needs too much memory.
    rate: f64,
    waits: Option<f64>,
    doubt: f64,
}

impl Point {
    fn may_starve(&self) -> bool {
        self.waits.is_none_or(|waits| waits > FED)
    }

    /// Whether a worker count lies so near that noise would hide what it changes.
    fn blurs(&self, workers: u32) -> bool {
        f64::from(self.at.abs_diff(workers)) < self.doubt.min(MOST_BLUR) * f64::from(self.at)
    }
}

impl Tuner<'_> {
    fn point(&self, result: &CellResult, at: u32) -> Point {
        let counts = self
            .view
            .eligible
            .iter()
            .any(|other| other.cell == result.cell);
        Point {
            at,
            rate: if counts {
                rate(result).unwrap_or(0.0)
            } else {
                0.0
            },
            waits: result.outcome.reader_ratio(),
            doubt: doubt(result),
        }
    }

    fn ties(&self, point: &Point) -> bool {
        point.rate >= self.leaders.threshold
    }

    fn workers_line(&self, through: &CellResult) -> Vec<Point> {
        let measured = |&at: &u32| {
            Some(self.point(self.view.results.get(&through.cell.with_workers(at))?, at))
        };
        let line: Vec<Point> = self
            .view
            .plan
            .space
            .workers
            .iter()
            .filter_map(measured)
            .collect();
        // Where waits are not reported, two counts with the same rate show that workers are not the limit.
        let is_level = |point: &Point| {
            line.iter().any(|other| {
                other.at != point.at && (other.rate - point.rate).abs() < 0.01 * point.rate
            })
        };
        line.iter()
            .map(|point| Point {
                waits: point.waits.or(is_level(point).then_some(0.0)),
                ..*point
            })
            .collect()
    }

    /// Other worker counts speak for this line too, where they do as well at its own batch.
    fn batch_line(&self, through: &CellResult) -> Vec<Point> {
        let level = 0.93 * rate(through).unwrap_or(0.0);
        // A count that starves may be hiding what a larger batch could do.
        let speaks = |point: &&Point| {
            point.rate >= level
                && (point.at == through.cell.num_workers || !point.may_starve() || starves(through))
        };
        let alike: Vec<u32> = self
            .workers_line(through)
            .iter()
            .filter(speaks)
            .map(|point| point.at)
            .collect();
        let measured = |&at: &u32| {
            let cells = alike.iter().filter_map(|&workers| {
                self.view
                    .results
                    .get(&through.cell.with_batch(at).with_workers(workers))
            });
            // Nor does a cell that had to wait say what the batch could do with a count that keeps up.
            let tells = |result: &&CellResult| {
                result.cell.num_workers == through.cell.num_workers
                    || result
                        .outcome
                        .reader_ratio()
                        .is_none_or(|waits| waits <= FED)
                    || starves(through)
            };
            cells
                .filter(tells)
                .map(|result| self.point(result, at))
                .max_by(|a, b| a.rate.total_cmp(&b.rate))
        };
        self.view
            .plan
            .space
            .batch
            .iter()
            .filter_map(measured)
            .collect()
    }

    /// The open cell nearest to `target`, strictly between the bounds.
    fn open(
        &self,
        values: &[u32],
        cell: impl Fn(u32) -> Cell,
        above: Bound,
        below: Bound,
        target: f64,
    ) -> Option<Cell> {
        let inside = values
            .iter()
            .filter(|&&at| above.is_none_or(|low| at > low) && below.is_none_or(|high| at < high));
        let distance = |at: u32| (f64::from(at) - target).abs();
        let open =
            inside.filter(|&&at| self.view.is_open(&cell(at)) && self.view.may_fit(&cell(at)));
        open.min_by(|&&a, &&b| distance(a).total_cmp(&distance(b)))
            .map(|&at| cell(at))
    }

    fn open_batch(
        &self,
        through: &CellResult,
        above: Bound,
        below: Bound,
        target: f64,
    ) -> Option<Cell> {
        self.open(
            &self.view.plan.space.batch,
            |at| through.cell.with_batch(at),
            above,
            below,
            target,
        )
    }

    fn open_workers(
        &self,
        through: &CellResult,
        above: Bound,
        below: Bound,
        target: f64,
    ) -> Option<Cell> {
        let line = self.workers_line(through);
        let is_distinct = |at: &u32| !line.iter().any(|point| point.blurs(*at));
        let counts: Vec<u32> = self
            .view
            .plan
            .space
            .workers
            .iter()
            .copied()
            .filter(is_distinct)
            .collect();
        self.open(
            &counts,
            |at| through.cell.with_workers(at),
            above,
            below,
            target,
        )
    }

    /// The most workers whose loader cannot deliver `rate`, below the count `under`.
    fn too_few(&self, through: &CellResult, under: u32, rate: f64) -> Bound {
        let falls_short = |&at: &u32| {
            self.view
                .loader_ceiling(&through.cell.with_workers(at))
                .is_some_and(|ceiling| ceiling < rate)
        };
        self.view
            .plan
            .space
            .workers
            .iter()
            .copied()
            .filter(|&at| at < under)
            .rfind(falls_short)
    }

    /// A GPU that idles while its loader keeps up is waiting for kernel launches, and doubling is too timid.
    fn stride(&self, from: &CellResult, top: Point) -> f64 {
        let idles = from
            .outcome
            .usage
            .avg_gpu_util
            .is_some_and(|percent| percent < IDLE_GPU_PCT);
        let has_room = self
            .view
            .loader_ceiling(&from.cell)
            .is_none_or(|ceiling| ceiling > 1.5 * top.rate);
        if top.at == from.cell.batch_size && idles && !top.may_starve() && has_room {
            4.0
        } else {
            2.0
        }
    }

    /// Doubles until that has stopped paying, then looks between the fastest batch and its neighbours.
    fn larger_batch(&self, from: &CellResult) -> Option<Cell> {
        let line = self.batch_line(from);
        let here = line
            .iter()
            .position(|point| point.at == from.cell.batch_size)?;
        let top = line[line.len() - 1];
        let gain = |point: Point| {
            if point.waits.is_some_and(|waits| waits > STARVED) {
                1.08
            } else {
                1.01
            }
        };
        let paid = |i: &usize| {
            line[..*i]
                .iter()
                .all(|lower| line[*i].rate > gain(*lower) * lower.rate)
        };
        let last_gain = line[(0..line.len()).rfind(paid)?];
        // One slow batch may be a dip. But no batch helps a job that waits for its loader.
        let largest = self.view.results.get(&from.cell.with_batch(top.at));
        let load = largest.and_then(load_seconds).or(load_seconds(from));
        let reach = load.map_or(4, |seconds| if seconds > SLOW_LOAD { 1 } else { 2 });
        let dead_end = line
            .iter()
            .rev()
            .take_while(|point| point.rate == 0.0)
            .count()
            >= 2;
        let onwards =
            (u64::from(top.at) < reach * u64::from(last_gain.at) && !dead_end).then(|| {
                self.open_batch(
                    from,
                    Some(top.at),
                    None,
                    self.stride(from, top) * f64::from(top.at),
                )
            });
        let between = |(low, high): (&Point, &Point)| {
            let worthwhile = !(self.ties(low) && self.ties(high))
                && f64::from(high.at) > 1.1 * f64::from(low.at);
            if !worthwhile {
                return None;
            }
            self.open_batch(
                from,
                Some(low.at),
                Some(high.at),
                f64::from(low.at).midpoint(f64::from(high.at)),
            )
        };
        let beside = line[here.saturating_sub(1)..line.len().min(here + 2)].windows(2);
        onwards
            .flatten()
            .or_else(|| beside.rev().find_map(|pair| between((&pair[0], &pair[1]))))
    }

    /// Halves while that may pay, and then closes in on the smallest batch that ties.
    fn smaller_batch(&self, from: &CellResult) -> Option<Cell> {
        let line = self.batch_line(from);
        let unhindered = |point: &Point| point.rate / (1.0 - point.waits.unwrap_or(0.0)).max(0.01);
        let known: Vec<(f64, f64)> = line
            .iter()
            .filter(|point| point.rate > 0.0)
            .map(|point| (f64::from(point.at), unhindered(point)))
            .collect();
        // A cliff in the GPU's curve hides nothing from a job that its loader holds back.
        let cliff = if starves(from) { 1.0 } else { STEEPEST_CLIFF };
        let is_hopeful = |cell: &Cell| {
            let predicted = gpu_rate_below(&known, f64::from(cell.batch_size));
            predicted.is_some_and(|rate| cliff * rate >= self.leaders.threshold)
        };
        let bottom = line.first().filter(|point| point.rate > 0.0);
        bottom
            .and_then(|point| {
                self.open_batch(from, None, Some(point.at), f64::from(point.at) / 2.0)
            })
            .filter(is_hopeful)
            .or_else(|| {
                let lowest = line.iter().position(|point| self.ties(point))?;
                let (loser, tie) = (line[lowest.checked_sub(1)?].at, line[lowest].at);
                self.open_batch(
                    from,
                    Some(loser),
                    Some(tie),
                    f64::from(loser).midpoint(f64::from(tie)),
                )
            })
    }

    /// Where workers crowd each other, a starving job can be faster with fewer. So halve them until
    /// the rate is beyond hope, and look into gaps that a straight loader's curve would climb out of.
    fn hidden_peak(&self, from: &CellResult) -> Option<Cell> {
        let line = self.workers_line(from);
        let top = line.iter().map(|point| point.rate).fold(0.0, f64::max);
        let bottom = line
            .first()
            .filter(|point| point.rate > BEYOND_HOPE * top && point.at > 1 && point.may_starve());
        bottom
            .and_then(|point| {
                let too_few = self.too_few(from, point.at, top).or(Some(0));
                self.open_workers(from, too_few, Some(point.at), f64::from(point.at) / 2.0)
            })
            .or_else(|| {
                line.windows(2).find_map(|pair| {
                    let (low, high) = (pair[0], pair[1]);
                    let each = low.rate / f64::from(low.at.max(1));
                    let is_wide = 4 * high.at > 5 * low.at || low.rate.max(high.rate) >= top;
                    let hopeful = low.may_starve()
                        && each * f64::from(high.at - 1) > 1.03 * top
                        && low.rate.max(high.rate) > 0.92 * top;
                    let target = (top / each)
                        .ceil()
                        .max(f64::from(low.at).midpoint(f64::from(high.at)).floor());
                    if !(is_wide && hopeful) {
                        return None;
                    }
                    self.open_workers(from, Some(low.at), Some(high.at), target)
                })
            })
    }

    /// A smaller batch that tied with more workers may tie with these too.
    fn cheaper_batch_at(&self, best: &CellResult) -> Option<Cell> {
        let smaller =
            self.leaders.tied.iter().filter(|s| {
                s.cell.axes == best.cell.axes && s.cell.batch_size < best.cell.batch_size
            });
        let cell = best
            .cell
            .with_batch(smaller.map(|s| s.cell.batch_size).max()?);
        self.view.is_open(&cell).then_some(cell)
    }

    /// Each other value of each further axis, at the largest batch up to this one that it can take.
    fn other_plane(&self, from: &CellResult) -> Option<Cell> {
        let space = &self.view.plan.space;
        let changes = space
            .axes
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        changes
            .filter(|(name, value)| from.cell.axes.get(*name) != Some(value))
            .find_map(|(name, value)| {
                let mut other = from.cell.clone();
                other.axes.insert(name.clone(), value.clone());
                let tried = || self.view.cells().filter(|s| s.cell.axes == other.axes);
                if tried().count() >= 3
                    || self.view.eligible.iter().any(|s| s.cell.axes == other.axes)
                {
                    return None;
                }
                self.open(
                    &space.batch,
                    |at| other.with_batch(at),
                    None,
                    None,
                    f64::from(other.batch_size),
                )
            })
    }

    /// Adds workers wherever a leading cell still waits for data.
    fn more_workers(&self, from: &CellResult) -> Option<Cell> {
        let line = self.workers_line(from);
        let hungry = (0..line.len()).rev().filter(|&i| {
            line[i].at >= from.cell.num_workers
                && line[i].rate >= 0.98 * rate(from).unwrap_or(0.0)
                && line[i].may_starve()
        });
        hungry.into_iter().find_map(|i| {
            let (point, next) = (line[i], line.get(i + 1).map(|next| next.at));
            let needed =
                f64::from(point.at.max(1)) / (1.0 - point.waits.unwrap_or(0.5)).clamp(0.25, 0.8);
            let target = next.map_or(needed, |next| f64::from(point.at).midpoint(f64::from(next)));
            self.open_workers(from, Some(point.at), next, target)
        })
    }

    /// Finds the fewest workers that tie. The loader's curve says where to try, and what is too few.
    fn fewer_workers(&self, from: &CellResult) -> Option<Cell> {
        let line = self.workers_line(from);
        let threshold = self.leaders.threshold;
        // A near miss that never waited is noise, which more workers would not mend.
        let is_fed = |point: &Point| point.waits.is_some_and(|waits| waits < FED / 4.0);
        let is_enough = |point: &Point| {
            self.ties(point) || is_fed(point) && point.rate >= (1.0 - SURPRISE) * threshold
        };
        let lowest = line.iter().position(is_enough)?;
        let tie = line[lowest].at;
        let loser = lowest.checked_sub(1).map(|i| line[i].at);
        let too_few = higher(loser, self.too_few(from, tie, threshold));
        let halfway = f64::from(too_few.unwrap_or(0)).midpoint(f64::from(tie));
        let target = match self.view.workers_for(&from.cell, threshold) {
            Some(enough) if enough <= f64::from(tie) && enough > f64::from(loser.unwrap_or(0)) => {
                enough
            }
            // No cell has starved. The fewest workers either tie, or show what one of them can do.
            None if loser.is_none() => 0.0,
            _ => halfway,
        };
        self.open_workers(from, too_few, Some(tie), target)
    }
}

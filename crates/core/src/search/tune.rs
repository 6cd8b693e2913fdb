//! Finds the best cell in few trials.
//!
//! A job's rate is close to the lesser of the GPU's curve, which depends on the batch, and the
//! loader's, which depends on the workers, and its memory is close to a line. That shape only says
//! where to look next. A direction is given up when measured neighbours have lost, since real
//! jobs have cliffs and get slower with too many workers.

use super::{View, grid};
use crate::cell::Cell;
use crate::rank::Choice;
use crate::results::Standing;
use crate::stats::line;

/// A step that waits for less than this share of its time has workers enough.
const FED: f64 = 0.04;
/// A step that waits for more than this share is clearly held back by its loader.
const STARVED: f64 = 0.15;
/// A line is followed downwards until its rate is below this share of the best.
const BEYOND_HOPE: f64 = 0.62;
/// A batch is measured unless its predicted memory is this many times the limit.
const MEMORY_DOUBT: f64 = 1.15;

pub(super) fn next(view: &View) -> Option<Cell> {
    // The grid's order starts in the right place, and works its way out of failures.
    let Some(leaders) = &view.leaders else { return grid::next(view) };
    let tuner = Tuner { view, leaders };
    // No batch helps a job that waits for its loader, and small ones are far quicker to measure.
    let appeal = |standing: &&&Standing| {
        let doublings = if standing.outcome.reader_ratio > Some(STARVED) {
            f64::from(standing.cell.batch_size).log2()
        } else {
            0.0
        };
        standing.outcome.ips.unwrap_or(0.0) * 0.985_f64.powf(doublings)
    };
    let starving = view.eligible.iter().filter(|standing| standing.outcome.reader_ratio > Some(STARVED));
    let (fastest, best) = (leaders.fastest(), leaders.best);
    let from = match fastest.outcome.reader_ratio > Some(STARVED) {
        true => starving.max_by(|a, b| appeal(a).total_cmp(&appeal(b))).copied()?,
        false => fastest,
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
}

impl Point {
    fn may_starve(&self) -> bool {
        self.waits.is_none_or(|waits| waits > FED)
    }
}

impl Tuner<'_> {
    fn point(&self, standing: &Standing, at: u32) -> Point {
        let counts = self.view.eligible.iter().any(|other| other.cell == standing.cell);
        Point {
            at,
            rate: standing.outcome.ips.filter(|_| counts).unwrap_or(0.0),
            waits: standing.outcome.reader_ratio,
        }
    }

    fn ties(&self, point: &Point) -> bool {
        point.rate >= self.leaders.threshold
    }

    fn workers_line(&self, through: &Standing) -> Vec<Point> {
        let measured =
            |&at: &u32| Some(self.point(self.view.results.get(&through.cell.with_workers(at))?, at));
        let line: Vec<Point> = self.view.plan.space.workers.iter().filter_map(measured).collect();
        // Where waits are not reported, two counts with the same rate show that workers are not the limit.
        let is_level = |point: &Point| {
            line.iter()
                .any(|other| other.at != point.at && (other.rate - point.rate).abs() < 0.01 * point.rate)
        };
        line.iter()
            .map(|point| Point { waits: point.waits.or(is_level(point).then_some(0.0)), ..*point })
            .collect()
    }

    /// Other worker counts speak for this line too, where they do as well at its own batch.
    fn batch_line(&self, through: &Standing) -> Vec<Point> {
        let level = 0.93 * through.outcome.ips.unwrap_or(0.0);
        // A count that starves may be hiding what a larger batch could do.
        let speaks = |point: &&Point| {
            point.rate >= level
                && (point.at == through.cell.num_workers
                    || !point.may_starve()
                    || through.outcome.reader_ratio > Some(STARVED))
        };
        let alike: Vec<u32> =
            self.workers_line(through).iter().filter(speaks).map(|point| point.at).collect();
        let measured = |&at: &u32| {
            let cells = alike.iter().filter_map(|&workers| {
                self.view.results.get(&through.cell.with_batch(at).with_workers(workers))
            });
            cells.map(|standing| self.point(standing, at)).max_by(|a, b| a.rate.total_cmp(&b.rate))
        };
        self.view.plan.space.batch.iter().filter_map(measured).collect()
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
        let open = inside.filter(|&&at| self.view.is_open(&cell(at)) && self.may_fit(&cell(at)));
        open.min_by(|&&a, &&b| distance(a).total_cmp(&distance(b))).map(|&at| cell(at))
    }

    fn open_batch(&self, through: &Standing, above: Bound, below: Bound, target: f64) -> Option<Cell> {
        self.open(&self.view.plan.space.batch, |at| through.cell.with_batch(at), above, below, target)
    }

    fn open_workers(&self, through: &Standing, above: Bound, below: Bound, target: f64) -> Option<Cell> {
        self.open(&self.view.plan.space.workers, |at| through.cell.with_workers(at), above, below, target)
    }

    /// Whether the memory line through the two nearest smaller batches leaves the cell a chance.
    fn may_fit(&self, cell: &Cell) -> bool {
        let smaller = self.view.standings().filter(|s| {
            s.cell.axes == cell.axes && s.cell.batch_size <= cell.batch_size && s.outcome.succeeded()
        });
        let mut points: Vec<(f64, f64)> = Vec::new();
        let mut limit = None;
        for standing in smaller {
            if self.view.plan.exceeds_vram(&standing.outcome) {
                return false;
            }
            limit = self.view.plan.max_vram.of(standing.outcome.total_vram_mb).or(limit);
            points.extend(standing.outcome.peak_vram_mb.map(|mb| (f64::from(standing.cell.batch_size), mb)));
        }
        points.dedup_by_key(|point| point.0);
        let predicted = line(&points[points.len().saturating_sub(2)..])
            .map(|(fixed, each)| fixed + each * f64::from(cell.batch_size));
        predicted.zip(limit).is_none_or(|(mb, limit)| mb <= MEMORY_DOUBT * limit)
    }

    /// Doubles until that has stopped paying, then looks between the fastest batch and its neighbours.
    fn larger_batch(&self, from: &Standing) -> Option<Cell> {
        let line = self.batch_line(from);
        let here = line.iter().position(|point| point.at == from.cell.batch_size)?;
        let top = line[line.len() - 1];
        let gain = |point: Point| if point.waits > Some(STARVED) { 1.08 } else { 1.01 };
        let paid = |i: &usize| line[..*i].iter().all(|lower| line[*i].rate > gain(*lower) * lower.rate);
        let last_gain = line[(0..line.len()).rfind(paid)?];
        // One slow batch may be a dip. But no batch helps a job that waits for its loader.
        let reach = if line[here].waits > Some(STARVED) { 2 } else { 4 };
        let dead_end = line.iter().rev().take_while(|point| point.rate == 0.0).count() >= 2;
        let onwards = (u64::from(top.at) < reach * u64::from(last_gain.at) && !dead_end)
            .then(|| self.open_batch(from, Some(top.at), None, 2.0 * f64::from(top.at)));
        let between = |(low, high): (&Point, &Point)| {
            let worthwhile =
                !(self.ties(low) && self.ties(high)) && f64::from(high.at) > 1.1 * f64::from(low.at);
            self.open_batch(from, Some(low.at), Some(high.at), f64::from(low.at).midpoint(f64::from(high.at)))
                .filter(|_| worthwhile)
        };
        let beside = line[here.saturating_sub(1)..line.len().min(here + 2)].windows(2);
        onwards.flatten().or_else(|| beside.rev().find_map(|pair| between((&pair[0], &pair[1]))))
    }

    /// Halves until the rate is beyond hope, since all batches so far may lie past a cliff. Then
    /// closes in on the smallest batch that ties.
    fn smaller_batch(&self, from: &Standing) -> Option<Cell> {
        let line = self.batch_line(from);
        let bottom = line.first().filter(|point| point.rate > BEYOND_HOPE * self.leaders.threshold);
        bottom
            .and_then(|point| self.open_batch(from, None, Some(point.at), f64::from(point.at) / 2.0))
            .or_else(|| {
                let lowest = line.iter().position(|point| self.ties(point))?;
                let (loser, tie) = (line[lowest.checked_sub(1)?].at, line[lowest].at);
                self.open_batch(from, Some(loser), Some(tie), f64::from(loser).midpoint(f64::from(tie)))
            })
    }

    /// Where workers crowd each other, a starving job can be faster with fewer. So halve them until
    /// the rate is beyond hope, and look into gaps that a straight loader's curve would climb out of.
    fn hidden_peak(&self, from: &Standing) -> Option<Cell> {
        let line = self.workers_line(from);
        let top = line.iter().map(|point| point.rate).fold(0.0, f64::max);
        let bottom = line.first().filter(|point| point.rate > BEYOND_HOPE * top && point.at > 1);
        bottom
            .and_then(|point| self.open_workers(from, Some(0), Some(point.at), f64::from(point.at) / 2.0))
            .or_else(|| {
                line.windows(2).find_map(|pair| {
                    let (low, high) = (pair[0], pair[1]);
                    let each = low.rate / f64::from(low.at.max(1));
                    let is_wide = 4 * high.at > 5 * low.at || low.rate.max(high.rate) >= top;
                    let hopeful = low.may_starve()
                        && each * f64::from(high.at - 1) > 1.03 * top
                        && low.rate.max(high.rate) > 0.92 * top;
                    let target =
                        (top / each).ceil().max(f64::from(low.at).midpoint(f64::from(high.at)).floor());
                    self.open_workers(from, Some(low.at), Some(high.at), target)
                        .filter(|_| is_wide && hopeful)
                })
            })
    }

    /// A smaller batch that tied with more workers may tie with these too.
    fn cheaper_batch_at(&self, best: &Standing) -> Option<Cell> {
        let smaller = self
            .leaders
            .tied
            .iter()
            .filter(|s| s.cell.axes == best.cell.axes && s.cell.batch_size < best.cell.batch_size);
        let cell = best.cell.with_batch(smaller.map(|s| s.cell.batch_size).max()?);
        self.view.is_open(&cell).then_some(cell)
    }

    /// Each other value of each further axis, at the largest batch up to this one that it can take.
    fn other_plane(&self, from: &Standing) -> Option<Cell> {
        let space = &self.view.plan.space;
        let changes =
            space.axes.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        changes.filter(|(name, value)| from.cell.axes.get(*name) != Some(value)).find_map(|(name, value)| {
            let mut other = from.cell.clone();
            other.axes.insert(name.clone(), value.clone());
            let tried = || self.view.standings().filter(|s| s.cell.axes == other.axes);
            if tried().count() >= 3 || self.view.eligible.iter().any(|s| s.cell.axes == other.axes) {
                return None;
            }
            self.open(&space.batch, |at| other.with_batch(at), None, None, f64::from(other.batch_size))
        })
    }

    /// Adds workers wherever a leading cell still waits for data.
    fn more_workers(&self, from: &Standing) -> Option<Cell> {
        let line = self.workers_line(from);
        let hungry = (0..line.len()).rev().filter(|&i| {
            line[i].at >= from.cell.num_workers
                && line[i].rate >= 0.98 * from.outcome.ips.unwrap_or(0.0)
                && line[i].may_starve()
        });
        hungry.into_iter().find_map(|i| {
            let (point, next) = (line[i], line.get(i + 1).map(|next| next.at));
            let needed = f64::from(point.at.max(1)) / (1.0 - point.waits.unwrap_or(0.5)).clamp(0.25, 0.8);
            let target = next.map_or(needed, |next| f64::from(point.at).midpoint(f64::from(next)));
            self.open_workers(from, Some(point.at), next, target)
        })
    }

    /// Closes the gap between the fewest workers that tie and the most that lose.
    fn fewer_workers(&self, from: &Standing) -> Option<Cell> {
        let line = self.workers_line(from);
        let lowest = line.iter().position(|point| self.ties(point))?;
        let loser = lowest.checked_sub(1).map(|i| line[i]);
        let target = match loser {
            // The loader's curve is at best a line through the loser.
            Some(loser) if loser.at > 0 && loser.rate > 0.0 && loser.waits > Some(STARVED) => {
                (f64::from(loser.at) * self.leaders.threshold / loser.rate).ceil()
            }
            _ => f64::from(loser.map_or(0, |loser| loser.at)).midpoint(f64::from(line[lowest].at)),
        };
        self.open_workers(from, loser.map(|loser| loser.at), Some(line[lowest].at), target)
    }
}

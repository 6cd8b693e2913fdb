//! Finds where a rank's warm-up ends, and the rhythm of the steps after it.
//!
//! Three things end before measuring starts: one-off stalls (the first step, compiling), the
//! batches that the loader stocked up meanwhile, and any other shift in the level of step times.

use super::rule::Rule;
use super::series::Tick;
use crate::stats::{mean, median, scatter};

/// A pause shorter than this many seconds is noise, however short the steps are.
const SHORTEST_STALL: f64 = 0.3;
/// More stalls than this are how the job runs, and belong in its rate.
const MOST_STALLS: usize = 12;
/// A loader has time to spare while no more than this share of its workers is at work.
const BUSY_WORKERS: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
pub struct Loader {
    pub workers: u32,
    pub prefetch: u32,
    pub epoch_batches: Option<u64>,
}

/// What is known of the loader's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// There is none, or its workers have time to spare.
    Steady,
    /// It keeps its level, but only just: a little less from the workers, and steps would wait.
    Tight,
    /// A step has had to wait, so the stock is gone.
    Dry,
    /// It is shrinking, so the steps still run faster than the loader can feed them.
    Draining,
    /// No step has waited yet, and the trial does not report the level.
    Unknown,
}

/// Counts are in ticks.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The first tick to measure.
    pub start: usize,
    /// Step times repeat after this many.
    pub cycle: usize,
    /// The workers deliver in turn within this many.
    pub round: usize,
    /// Whether a cycle is a whole epoch, or the stretch between two regular stalls.
    pub long_cycle: bool,
    /// What a full queue holds.
    pub stock: usize,
    pub queue: Queue,
    /// How many ticks it takes to see what the start of the trial hinted at: a stall's return, or an epoch's end.
    pub hold_until: usize,
}

impl Shape {
    /// For a trial that has ended by itself: measure at least its last third.
    pub fn make_do(&mut self, ticks: usize) {
        self.start = self.start.min(ticks * 2 / 3).max(1);
        if self.start + self.cycle > ticks {
            self.cycle = 1;
        }
    }
}

pub fn find(ticks: &[Tick], loader: Loader, rule: &Rule, has_epochs: bool) -> Shape {
    let batches = median(ticks.iter().map(|tick| tick.batches)).unwrap_or(1.0);
    let in_ticks = |count: f64| (count / batches).ceil().min(1e9) as usize;
    let stock = in_ticks(f64::from(loader.workers) * f64::from(loader.prefetch));
    let cycle = in_ticks(f64::from(loader.workers)).max(1);
    let mut shape = Shape {
        start: 0,
        cycle,
        round: cycle,
        long_cycle: false,
        stock,
        queue: Queue::Steady,
        hold_until: 0,
    };
    if rule.warmup_steps.is_some() {
        return shape;
    }
    pass_stalls(ticks, &mut shape);
    if shape.long_cycle {
        return shape;
    }
    if loader.workers > 0 {
        pass_stock(ticks, loader, &mut shape);
    }
    // Workers restart with each epoch. Where that is frequent, it is a large part of the rate.
    let epoch = ticks
        .iter()
        .position(|tick| tick.starts_epoch)
        .or(loader.epoch_batches.map(|n| in_ticks(n as f64)));
    let pace = mean(ticks.iter().skip(shape.start).map(|tick| tick.seconds));
    let restarts = has_epochs && loader.workers > 0;
    match epoch.zip(pace) {
        Some((epoch, pace))
            if restarts && epoch > 0 && epoch as f64 * pace <= rule.effort.max_seconds =>
        {
            // Each epoch has its own stock, so none is owed.
            (shape.hold_until, shape.queue) =
                (shape.hold_until.max(shape.start + epoch), Queue::Steady);
            if ticks.len() >= shape.start + epoch {
                (shape.cycle, shape.long_cycle) = (epoch, true);
            }
        }
        _ => pass_shifts(ticks, 1.5 * rule.effort.max_seconds.min(20.0), &mut shape),
    }
    shape
}

/// Moves the start past the first step and the last one-off stall.
fn pass_stalls(ticks: &[Tick], shape: &mut Shape) {
    shape.start = 1;
    let later = ticks.get(1..).unwrap_or_default();
    // Where waits are not reported, a whole cycle's wait for data shows as work in one step.
    let usual = match later.iter().any(|tick| tick.wait.is_some()) {
        true => median(later.iter().map(Tick::work)),
        false => median(
            later
                .rchunks_exact(shape.cycle)
                .take(4)
                .map(|cycle| cycle.iter().map(Tick::work).sum()),
        ),
    };
    let Some(usual) = usual else { return };
    let is_stall = |tick: &Tick| tick.work() > SHORTEST_STALL && tick.work() > 6.0 * usual;
    let stalls: Vec<usize> = (1..ticks.len()).filter(|&i| is_stall(&ticks[i])).collect();
    let regular = |a: usize, b: usize, c: usize| c - b > 1 && (c - b).abs_diff(b - a) * 10 <= c - b;
    match stalls[..] {
        [] => {}
        // Four at even distances are logging or saving. Three could still be recompiles by chance.
        [.., a, b, c, d]
            if regular(a, b, c) && regular(b, c, d) && ticks.len() <= d + 2 * (d - c) =>
        {
            let even = stalls
                .windows(2)
                .rev()
                .take_while(|pair| regular(pair[0], pair[1], pair[1] + d - c))
                .count();
            (shape.start, shape.cycle, shape.long_cycle) =
                (stalls[stalls.len() - 1 - even] + 1, d - c, true);
        }
        _ if stalls.len() > MOST_STALLS && stalls[stalls.len() - 1] > 2 * stalls.len() => {
            shape.start = stalls[MOST_STALLS / 2] + 1
        }
        [.., last] => {
            let gap = last + 1 - stalls.iter().rev().nth(1).map_or(0, |before| before + 1);
            (shape.start, shape.hold_until) = (last + 1, last + 2 + gap + gap / 8);
        }
    }
}

/// Moves the start past the batches that were loaded while nothing was being trained.
fn pass_stock(ticks: &[Tick], loader: Loader, shape: &mut Shape) {
    let after = ticks.get(shape.start..).unwrap_or_default();
    // Taking a batch that is ready has a cost of its own.
    let handover = after
        .iter()
        .filter_map(|tick| tick.wait)
        .fold(f64::INFINITY, f64::min);
    let starved = |tick: &Tick| {
        !tick.starts_epoch
            && tick
                .wait
                .is_some_and(|wait| wait > 0.15 * tick.seconds && wait > 3.0 * handover + 2e-4)
    };
    // In the first cycle, a wait only shows that one worker started later than another.
    if let Some(first) = after.iter().skip(shape.cycle - 1).position(starved) {
        (shape.start, shape.queue) = (shape.start + shape.cycle + first, Queue::Dry);
        return;
    }
    let levels: Vec<f64> = after.iter().filter_map(|tick| tick.ready).collect();
    if has_idle_workers(&levels, loader) {
        (shape.start, shape.cycle) = (shape.start + 1, 1);
        return;
    }
    // What is taken from the stock of a queue whose level is known is left out of the rate later.
    shape.start += if levels.is_empty() {
        shape.stock
    } else {
        shape.cycle
    };
    let third = levels.len() / 3;
    let level = |part: usize| mean(levels.iter().rev().skip(part * third).take(third).copied());
    shape.queue = match level(1).zip(level(0)) {
        None => Queue::Unknown,
        Some((before, now)) if before - now > (0.01 * third as f64).max(0.5) => Queue::Draining,
        Some(_) => Queue::Tight,
    };
}

/// Whether the queue's levels show that a batch is replaced before its worker's turn comes again.
/// The loader then plays no part, and its stock need not be used up.
fn has_idle_workers(levels: &[f64], loader: Loader) -> bool {
    let workers = f64::from(loader.workers);
    let least = workers * f64::from(loader.prefetch) - (BUSY_WORKERS * workers).max(1.0);
    let late = &levels[levels.len() / 2..];
    let [first, _, .., last] = late else {
        return false;
    };
    // Until the first replacement arrives, any queue loses a batch with each step.
    let refills = first - last < 0.5 * (late.len() - 1) as f64;
    let short = late.iter().filter(|&&level| level < least).count();
    refills && *last >= least && 10 * short <= late.len() && least > 0.0
}

/// Moves the start past clear shifts in the level of step times, within `patience` seconds.
fn pass_shifts(ticks: &[Tick], mut patience: f64, shape: &mut Shape) {
    for _ in 0..4 {
        let after = ticks.get(shape.start..).unwrap_or_default();
        let block = shape.cycle * (after.len() / shape.cycle / 24).max(1);
        let sum = |block: &[Tick], of: fn(&Tick) -> f64| block.iter().map(of).sum::<f64>();
        let seconds: Vec<f64> = after
            .chunks_exact(block)
            .map(|block| sum(block, |tick| tick.seconds))
            .collect();
        let within = |split: usize| scatter(&seconds[..split]) + scatter(&seconds[split..]);
        let splits = (1..seconds.len().saturating_sub(1)).take_while(|&split| {
            seconds[..split].iter().sum::<f64>() <= patience.max(3.0 * seconds[0])
        });
        let Some(split) = splits.min_by(|&a, &b| within(a).total_cmp(&within(b))) else {
            return;
        };
        let (n, head) = (seconds.len() as f64, split as f64);
        let (before, now) = (
            seconds[..split].iter().sum::<f64>() / head,
            seconds[split..].iter().sum::<f64>() / (n - head),
        );
        let error = (within(split) / (n - 2.0) * (1.0 / head + 1.0 / (n - head))).sqrt();
        // A small shift late in the trial is drift, which the interval should show.
        let notable = if 3 * split <= seconds.len() {
            0.04
        } else {
            0.10
        };
        if (before - now).abs() < (6.0 * error).max(notable * now) {
            return;
        }
        shape.start += split * block;
        patience -= before * head;
        if patience <= 0.0 {
            return;
        }
    }
}

//! The measured stretch of one rank: its rate, and how well that is known.

use super::growth::growth_per_minute;
use super::rule::Rule;
use super::series::Tick;
use super::warmup::{Queue, Shape};
use crate::stats::{mean, scatter, t95};

/// Steps are correlated, so the spread is taken between this many long blocks of them.
const BLOCKS: usize = 8;
/// Slow drift hardly shows within a short trial. It is allowed for as this share of the blocks' spread.
const DRIFT: f64 = 0.6;
/// What differs between two processes does not show at all. It is taken to be as large as the
/// spread between steps, within these shares of the rate.
const UNSEEN: (f64, f64) = (0.01, 0.025);
/// A queue with nothing to spare hides its loader's noise, and the steps look steadier than they will be.
const HIDDEN_BY_QUEUE: f64 = 0.04;
/// One restart of the workers, or one regular stall, may differ from the next by this share.
const STALL_ERROR: f64 = 0.25;
/// How far off real jobs are after a single cycle of their workers.
pub const ONE_CYCLE_ERROR: f64 = 0.4;

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub warmup_steps: u64,
    pub steps: u64,
    pub ticks: usize,
    pub seconds: f64,
    /// The part of `seconds` that has not passed, but is owed for batches from the queue's stock.
    pub owed: f64,
    pub samples: f64,
    pub wait: Option<f64>,
    /// The part of the error that more steps would reduce, as a share of the rate.
    pub error: Option<f64>,
    unseen: f64,
    pub vram_growth: Option<f64>,
    pub stopped_early: bool,
}

impl Window {
    /// The whole cycles after the warm-up, or exactly the steps that the rule fixes.
    pub fn of(ticks: &[Tick], shape: &Shape, rule: &Rule, dropped: u64) -> Option<Self> {
        let (warmup, after) = ticks.split_at_checked(shape.start)?;
        let length = match rule.measure_steps {
            Some(steps) => after.len().min(steps as usize),
            None if rule.warmup_steps.is_some() && after.len() < shape.cycle => after.len(),
            None => after.len() - after.len() % shape.cycle,
        };
        let warmup_steps = dropped + warmup.iter().map(|tick| tick.steps).sum::<u64>();
        let mut window = Self::over(&after[..length], shape.cycle, warmup_steps)?;
        if shape.long_cycle && length < 4 * shape.cycle {
            let within = error_within_cycles(&after[..length], shape);
            window.error = window.error.into_iter().chain(within).reduce(f64::min);
        }
        if matches!(shape.queue, Queue::Tight | Queue::Draining) {
            window.unseen = HIDDEN_BY_QUEUE;
        }
        if shape.queue != Queue::Steady && rule.measure_steps.is_none() {
            window.allow_for_queue(&after[..length], shape.cycle);
        }
        Some(window)
    }

    /// Batches that came out of the queue's stock will not be there in a long run, so the time that
    /// the loader would have needed for them is added as waiting.
    fn allow_for_queue(&mut self, ticks: &[Tick], cycle: usize) {
        let Some(share) = share_from_stock(ticks, cycle) else {
            return;
        };
        self.owed = self.seconds * share / (1.0 - share);
        (self.seconds, self.wait) = (
            self.seconds + self.owed,
            Some(self.wait.unwrap_or(0.0) + self.owed),
        );
        // A burst that slips from one cycle into the next makes the two differ, and the total hardly.
        let cycles = ticks.len() / cycle;
        if cycle >= 4 && (3..BLOCKS).contains(&cycles) {
            self.error = self
                .error
                .map(|error| error.min(ONE_CYCLE_ERROR / cycles as f64));
        }
    }

    pub fn over(ticks: &[Tick], cycle: usize, warmup_steps: u64) -> Option<Self> {
        let (seconds, samples) = totals(ticks);
        let mut clock = 0.0;
        let vram = ticks.iter().filter_map(|tick| {
            clock += tick.seconds;
            Some((clock, tick.vram?))
        });
        (seconds > 0.0 && samples > 0.0 && (samples / seconds).is_finite()).then(|| Self {
            warmup_steps,
            steps: ticks.iter().map(|tick| tick.steps).sum(),
            ticks: ticks.len(),
            seconds,
            owed: 0.0,
            samples,
            wait: ticks
                .iter()
                .filter_map(|tick| tick.wait)
                .reduce(|a, b| a + b),
            error: error(ticks, if ticks.len() >= 2 * cycle { cycle } else { 1 }),
            unseen: unseen(ticks),
            vram_growth: growth_per_minute(&vram.collect::<Vec<_>>()),
            stopped_early: false,
        })
    }

    /// Half the 95% interval, in samples a second.
    pub fn margin(&self) -> Option<f64> {
        Some(self.rate() * self.error?.hypot(self.unseen))
    }

    pub fn rate(&self) -> f64 {
        self.samples / self.seconds
    }
}

fn totals(ticks: &[Tick]) -> (f64, f64) {
    ticks.iter().fold((0.0, 0.0), |(seconds, samples), tick| {
        (seconds + tick.seconds, samples + tick.samples)
    })
}

/// The share of the batches by which the queue's level fell, between its means over the first and the
/// last cycles. `None` where the levels are unknown, or an epoch's end has emptied the queue.
fn share_from_stock(ticks: &[Tick], cycle: usize) -> Option<f64> {
    let span = cycle * (ticks.len() / cycle / 4).max(1);
    if ticks.len() < 2 * span || ticks.iter().any(|tick| tick.starts_epoch) {
        return None;
    }
    let level = |ticks: &[Tick]| mean(ticks.iter().filter_map(|tick| tick.ready));
    let fall = level(&ticks[..span])? - level(&ticks[ticks.len() - span..])?;
    let batches: f64 = ticks[span..].iter().map(|tick| tick.batches).sum();
    Some(if fall < 1.0 {
        0.0
    } else {
        (fall / batches).min(0.75)
    })
}

/// See [`UNSEEN`]. Steps that are all exactly alike were computed, not timed, and hide nothing.
fn unseen(ticks: &[Tick]) -> f64 {
    let paces: Vec<f64> = ticks
        .iter()
        .map(|tick| tick.seconds / tick.steps as f64)
        .collect();
    let spread = (scatter(&paces) * paces.len() as f64).sqrt() / paces.iter().sum::<f64>();
    if spread < 1e-9 {
        0.0
    } else {
        spread.clamp(UNSEEN.0, UNSEEN.1)
    }
}

/// Up to three long cycles are too few to compare, so their steps are compared instead. The stall
/// in each would pass for noise, and is allowed for apart.
fn error_within_cycles(ticks: &[Tick], shape: &Shape) -> Option<f64> {
    let mut rest = Vec::with_capacity(ticks.len());
    for cycle in ticks.chunks(shape.cycle) {
        let stall =
            (0..cycle.len()).max_by(|&a, &b| cycle[a].seconds.total_cmp(&cycle[b].seconds))?;
        rest.extend(cycle[..stall].iter().chain(&cycle[stall + 1..]));
    }
    let share = totals(&rest).0 / totals(ticks).0;
    let of_rest = error(
        &rest,
        if rest.len() >= 4 * shape.round {
            shape.round
        } else {
            1
        },
    )?;
    let stalls = (ticks.len() - rest.len()) as f64;
    Some((share * of_rest).hypot((1.0 - share) * STALL_ERROR / stalls.sqrt()))
}

/// The method of batch means, on blocks of whole cycles.
fn error(ticks: &[Tick], cycle: usize) -> Option<f64> {
    let cycles = ticks.len() / cycle;
    let blocks = cycles.min(BLOCKS);
    if blocks < 2 {
        return None;
    }
    let (seconds, samples) = totals(&ticks[..cycles * cycle]);
    let edge = |block: usize| cycle * (block * cycles / blocks);
    // How much longer each block took than its samples should have, as a share of a mean block.
    let misses: Vec<f64> = (0..blocks)
        .map(|block| totals(&ticks[edge(block)..edge(block + 1)]))
        .map(|(took, of)| (took / seconds - of / samples) * blocks as f64)
        .collect();
    let squares: f64 = misses.iter().map(|miss| miss * miss).sum();
    if squares < 1e-18 {
        return Some(0.0);
    }
    let likeness =
        (misses.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / squares).clamp(-0.3, 0.6);
    let variance = squares / (blocks - 1) as f64;
    let of_mean =
        t95(blocks - 1).powi(2) * variance / blocks as f64 * (1.0 + likeness) / (1.0 - likeness);
    Some((of_mean + DRIFT * DRIFT * variance).sqrt().min(1.0))
}

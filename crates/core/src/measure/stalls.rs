//! Steps that take far longer than the rest. Those that stop coming, such as compiling, are
//! warm-up. Those that come back, such as saving or opening a shard, are part of the rate.

use super::tick::{Tick, seconds};
use crate::stats::{largest, median};

/// A stall takes this many seconds more than…
const STALL_SECONDS: f64 = 0.3;
/// …this many times the usual.
const STALL_TIMES: f64 = 3.0;
/// Stalls have stopped once the job has run this many times as long without them as with them.
const QUIET_TIMES: usize = 3;

/// A step that takes longer is a stall, where others take `usual` seconds.
pub fn stall_seconds(usual: f64) -> f64 {
    STALL_SECONDS + STALL_TIMES * usual
}

#[derive(Debug)]
pub struct Stalls {
    /// The most that a usual step works, and the most that it takes with its wait for data.
    bars: (f64, f64),
    /// The first tick after the first step and any stalls that follow it directly.
    pub opening: usize,
    /// The first tick after each later run of stalls.
    pub ends: Vec<usize>,
    /// The time in all stalls after the first step.
    pub seconds: f64,
}

impl Stalls {
    /// One step in each `round` may wait for all the workers, and that is no stall.
    pub fn find(ticks: &[Tick], round: usize) -> Self {
        let later = ticks.get(1..).unwrap_or_default();
        let bar = |usual: Option<f64>| stall_seconds(usual.unwrap_or(f64::MAX));
        let timed = later.iter().filter(|tick| tick.wait.is_some());
        // The first rounds come from the queue's stock.
        let longest = |round: &[Tick]| largest(round.iter().map(|tick| tick.seconds));
        let rounds = later.rchunks_exact(round).map(longest);
        let unflattered = rounds.len().saturating_sub(2);
        let mut stalls = Self {
            bars: (
                bar(median(timed.map(Tick::work))),
                bar(median(rounds.take(unflattered).flatten())),
            ),
            opening: 1,
            ends: Vec::new(),
            seconds: 0.0,
        };
        for (i, tick) in ticks.iter().enumerate().skip(1) {
            if stalls.is_usual(tick) || tick.starts_epoch {
                continue;
            }
            stalls.seconds += tick.seconds;
            match stalls.ends.last_mut().unwrap_or(&mut stalls.opening) {
                end if *end == i => *end += 1,
                _ => stalls.ends.push(i + 1),
            }
        }
        stalls
    }

    pub fn is_usual(&self, tick: &Tick) -> bool {
        tick.work() <= self.bars.0 && tick.seconds <= self.bars.1 && !tick.starts_epoch
    }

    /// The first tick after all stalls.
    pub fn end(&self) -> usize {
        self.ends.last().copied().unwrap_or(self.opening)
    }

    pub fn recur(&self, ticks: &[Tick]) -> bool {
        self.ends.len() > 1 && ticks.len() - self.end() < QUIET_TIMES * self.end()
    }

    /// A long stall would cost much if it did come back, so it is waited for longer.
    pub fn may_return(&self, ticks: &[Tick]) -> bool {
        let (with, without) = ticks[self.opening..].split_at(self.end() - self.opening);
        seconds(without) < QUIET_TIMES as f64 * seconds(with)
    }

    /// From the end of one stall to the end of the next is a round. The steps before the first stall
    /// and after the last are rounds too, if they outlast all those.
    pub fn edges(&self, ticks: &[Tick]) -> Vec<usize> {
        let longest = self.ends.windows(2).map(|pair| pair[1] - pair[0]).max();
        let head = (Some(self.ends[0] - self.opening) > longest).then_some(self.opening);
        let tail = (Some(ticks.len() - self.end()) > longest).then_some(ticks.len());
        let ends = self.ends.iter().copied();
        head.into_iter().chain(ends).chain(tail).collect()
    }
}

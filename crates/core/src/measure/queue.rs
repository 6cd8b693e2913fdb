//! The loader's queue. It fills while the model starts, so the first steps outrun the loader.

use super::rate::HOST_WANDER;
use super::tick::Tick;
use crate::stats::mean;

/// A step that waits for data for more than this share of its time found the queue empty.
pub const STARVED: f64 = 0.15;

/// What a job says of its loader. With no workers there is no queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loader {
    pub workers: u32,
    /// Batches queued for each worker.
    pub prefetch: u32,
    pub epoch_batches: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// There is no queue, or its workers would keep up even on a slower host.
    Ample,
    /// The queue's level shows that they have no time to spare.
    Short,
    /// The level is not reported, but a step has waited, so the stock is gone.
    Dry,
    /// The level is not reported, and no step has waited.
    Unknown,
}

/// Counts are in ticks.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub supply: Supply,
    /// What a full queue holds.
    pub stock: usize,
    /// How long the stock flatters the steps.
    pub flattered: usize,
    /// The workers deliver in turn, so waits repeat after this many.
    pub round: usize,
}

impl Loader {
    /// How many of these ticks it takes to use up so many batches.
    pub(super) fn ticks_for(batches: f64, ticks: &[Tick]) -> usize {
        // The first step may be short, and is never split.
        let usual = ticks.get(1).or(ticks.first());
        (batches / usual.map_or(1.0, |tick| tick.batches)).ceil() as u32 as usize
    }

    pub(super) fn round(&self, ticks: &[Tick]) -> usize {
        Self::ticks_for(self.workers.into(), ticks).max(1)
    }

    /// Reads the ticks that follow a pause of the training, in which the queue has filled.
    pub(super) fn queue(&self, ticks: &[Tick]) -> Queue {
        let full = f64::from(self.workers) * f64::from(self.prefetch);
        let (stock, round) = (Self::ticks_for(full, ticks), self.round(ticks));
        let levels: Vec<f64> = ticks.iter().filter_map(|tick| tick.ready).collect();
        // In the first round, a wait only shows that one worker started later than another.
        let starved = (round - 1..ticks.len()).find(|&i| {
            ticks[i].wait.unwrap_or(0.0) > STARVED * ticks[i].seconds && !ticks[i].starts_epoch
        });
        // A queue that runs dry slowly is not waited for: its level shows what the stock gave.
        let soon = starved.filter(|&first| first <= 2 * stock);
        let (supply, flattered, round) = match starved {
            _ if self.workers == 0 => (Supply::Ample, 0, 1),
            _ if self.has_time_to_spare(&levels, full) => (Supply::Ample, 1, 1),
            _ if !levels.is_empty() => (Supply::Short, soon.unwrap_or(stock) + 1, round),
            Some(first) => (Supply::Dry, first + 1, round),
            None => (Supply::Unknown, stock + 1, round),
        };
        Queue {
            supply,
            stock,
            flattered,
            round,
        }
    }

    /// Each batch that the queue is short of is one worker at work.
    fn has_time_to_spare(&self, levels: &[f64], full: f64) -> bool {
        let busy = ((1.0 - 2.0 * HOST_WANDER) * f64::from(self.workers)).max(1.0);
        let late = &levels[levels.len() / 2..];
        // Until the first replacement arrives, any queue loses a batch with each step.
        let refills = late.windows(2).any(|pair| pair[1] >= pair[0]);
        let least = Some((full - busy).max(1.0));
        refills && mean(late.iter().copied()) >= least && late.last().copied() >= least
    }
}

/// The share of these ticks' batches that came out of the stock, and that a long run would have had to
/// wait for: the fall of the queue's mean level from the first rounds to the last.
pub(super) fn share_from_stock(ticks: &[Tick], round: usize) -> Option<f64> {
    let span = round * (ticks.len() / round / 4).max(1);
    let (first, rest) = ticks.split_at_checked(span)?;
    let last = &rest[rest.len().checked_sub(span)?..];
    let level = |ticks: &[Tick]| mean(ticks.iter().filter_map(|tick| tick.ready));
    let fall = level(first)? - level(last)?;
    let batches: f64 = rest.iter().map(|tick| tick.batches).sum();
    (fall > 0.0 && fall < batches).then_some(fall / batches)
}

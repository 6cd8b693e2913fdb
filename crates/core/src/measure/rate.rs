//! A rate, and the two things that make it uncertain: the few steps that were seen, and the host,
//! whose speed in another minute or another process no short trial can see.

use super::tick::{Tick, merged, seconds};
use crate::stats::{mean, t95};

/// How far the speed of shared cores strays, as a standard deviation: a fifth either way, at 95%.
pub const HOST_WANDER: f64 = 0.1;
/// The same for a GPU, whose clocks follow its heat.
const DEVICE_WANDER: f64 = 0.005;
/// The host keeps to one speed for about this many seconds. Only longer runs average its wander out.
const HOST_MEMORY: f64 = 60.0;
/// Steps are correlated, so their spread is taken between this many long blocks.
pub const BLOCKS: usize = 8;
/// Fewer rounds than this say nothing of their own spread.
pub const FEWEST_ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// Samples a second.
    pub ips: f64,
    /// The standard error from having seen so few steps, as a share of the rate.
    pub error: f64,
    /// The standard deviation of the host's speed, as a share of the rate. It cancels between
    /// turns that alternate.
    pub wander: f64,
    /// For text: the real tokens, and those of padding, in a sample.
    pub sample_tokens: Option<(f64, f64)>,
    pub steps: u64,
    pub updates: f64,
    pub seconds: f64,
    /// The part of `seconds` spent waiting for data.
    pub wait: Option<f64>,
    pub rounds: usize,
}

impl Rate {
    /// By the method of batch means. A round is the stretch after which step times repeat.
    pub(super) fn of(rounds: &[Tick], wander: f64) -> Option<Self> {
        let all = merged(rounds).filter(|all| (all.samples / all.seconds).is_normal())?;
        let blocks = rounds.len().min(BLOCKS);
        let edge = |block: usize| block * rounds.len() / blocks;
        // How much more of the time each block took than its samples should have.
        let squares = |count: fn(&Tick) -> f64| -> f64 {
            (0..blocks)
                .filter_map(|block| merged(&rounds[edge(block)..edge(block + 1)]))
                .map(|block| (block.seconds / all.seconds - count(&block) / count(&all)).powi(2))
                .sum()
        };
        let is_text = all.tokens > 0.0;
        // One interval stands for both rates.
        let of_tokens = if is_text {
            squares(|it| it.tokens)
        } else {
            0.0
        };
        let squares = squares(|it| it.samples).max(of_tokens);
        let mut error = (squares * blocks as f64 / (blocks - 1).max(1) as f64).sqrt();
        if blocks < FEWEST_ROUNDS {
            error = error.max(2.0 * wander / (blocks as f64).sqrt());
        }
        Some(Self {
            ips: all.samples / all.seconds,
            error,
            wander: wander * left_of_wander(all.seconds),
            sample_tokens: is_text.then(|| (all.tokens / all.samples, all.padding / all.samples)),
            steps: all.steps,
            updates: all.updates,
            seconds: all.seconds,
            wait: all.wait,
            rounds: rounds.len(),
        })
    }

    /// The part of the margin that a few more seconds would shrink.
    pub fn sampling_margin(&self) -> f64 {
        match self.rounds {
            ..FEWEST_ROUNDS => 2.0 * self.error,
            rounds => t95(rounds.min(BLOCKS) - 1) * self.error,
        }
    }

    /// Half the 95% interval, as a share of the rate.
    pub fn margin(&self) -> f64 {
        self.sampling_margin().hypot(2.0 * self.wander)
    }
}

/// The share of the host's wander that is left in a mean over so many seconds.
pub fn left_of_wander(seconds: f64) -> f64 {
    (HOST_MEMORY / (HOST_MEMORY + seconds)).sqrt()
}

/// A host's noise has about the same size at every time scale. So steps that differ from their
/// twins a round earlier by some share will differ by as much in another minute. Steps that a GPU
/// paces hardly differ. More than the host's wander is the job's own variety, which averages out.
pub(super) fn wander(ticks: &[Tick], round: usize, is_usual: impl Fn(&Tick) -> bool) -> f64 {
    let twins = || {
        let pairs = ticks.iter().zip(ticks.iter().skip(round));
        pairs.filter(|(a, b)| is_usual(a) && is_usual(b) && a.samples == b.samples)
    };
    let jitter_of = |time: fn(&Tick) -> f64| {
        let apart = mean(twins().map(|(a, b)| (time(a) - time(b)).abs()))?;
        Some(apart / mean(twins().map(|(a, _)| time(a)))?).filter(|it| it.is_finite())
    };
    // What the lengths of texts explain is no noise.
    let by_token = jitter_of(|it| it.seconds / (it.tokens + it.padding));
    let jitters = jitter_of(|it| it.seconds).into_iter().chain(by_token);
    let jitter = jitters.fold(HOST_WANDER, f64::min);
    // Stalls and restarts are all the host's work.
    let unusual = ticks.iter().filter(|tick| !is_usual(tick));
    let stalled = unusual.map(|tick| tick.seconds).sum::<f64>() / seconds(ticks);
    jitter
        .max(stalled * HOST_WANDER)
        .clamp(DEVICE_WANDER, HOST_WANDER)
}

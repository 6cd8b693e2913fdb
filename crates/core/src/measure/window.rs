//! The measured stretch of one rank's steps: whole rounds, after the warm-up.

use std::ops::Range;

use super::queue::{Loader, Supply, share_from_stock};
use super::rate::{BLOCKS, FEWEST_ROUNDS, HOST_WANDER, Rate, wander};
use super::stalls::Stalls;
use super::tick::{Tick, merged, seconds};
use crate::stats::mean;

/// A smaller change of speed within a trial is not worth waiting out.
const LEAST_TREND: f64 = 0.03;

#[derive(Clone, Debug)]
pub struct Window {
    pub ticks: Range<usize>,
    pub rate: Rate,
    /// The part of the rate's seconds that has not passed, but is owed for batches from the stock.
    pub owed: f64,
    /// Whether it has rounds enough to rest on.
    pub is_whole: bool,
    /// Whether the queue may yet run dry.
    pub may_starve: bool,
    pub stalls: Stalled,
    /// The time in stalls, measured or not.
    pub stall_seconds: f64,
    /// The time that was left out because the speed was still changing.
    pub settling_seconds: f64,
    /// The share by which its two halves differ. The speed may yet move as far again.
    pub trend: f64,
    /// Whether that is more than chance.
    pub is_changing: bool,
    /// Whether the job has sped up since its first steps by more than the host's wander explains.
    pub has_sped_up: bool,
}

/// What became of the stalls that followed usual steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stalled {
    Never,
    /// They are left out, but it is too soon to say that they have stopped.
    Lately,
    /// They are left out.
    Early,
    /// They are part of the rate.
    Often,
}

impl Window {
    /// Finds the warm-up. An epoch is a round if one has ended, or will within `reach` seconds:
    /// workers start anew with each.
    pub fn find(ticks: &[Tick], loader: Loader, reach: f64) -> Option<Self> {
        let stalls = Stalls::find(ticks, loader.round(ticks));
        let quiet = ticks.get(stalls.end()..)?;
        let queue = loader.queue(quiet);
        let every = |start: usize, round: usize| (start..=ticks.len()).step_by(round).collect();
        let epoch = epoch(ticks, quiet, loader, reach);
        let (stalled, edges): (_, Vec<usize>) = if stalls.recur(ticks) {
            (Stalled::Often, stalls.edges(ticks))
        } else {
            let stalled = match stalls.ends[..] {
                [] => Stalled::Never,
                _ if stalls.may_return(ticks) => Stalled::Lately,
                _ => Stalled::Early,
            };
            let by_workers = || every(stalls.end() + queue.flattered, queue.round);
            let by_epochs = |epoch| every(stalls.end(), epoch);
            (stalled, epoch.map_or_else(by_workers, by_epochs))
        };
        let rounds = rounds(ticks, &edges);
        let (start, end) = (*edges.first()?, *edges.last()?);
        let wander = match queue.supply {
            // However steady the steps look, the host sets their pace or soon may.
            Supply::Short if epoch.is_none() => HOST_WANDER,
            _ => wander(&ticks[start..end], queue.round, |t| stalls.is_usual(t)),
        };
        let settling = settling(&rounds, wander);
        let has_sped_up = speed_up(&rounds)? > 1.0 + 2.0 * HOST_WANDER;
        let (opening, rounds) = rounds.split_at(settling);
        let rate = Rate::of(rounds, wander)?;
        let halves = Change::at(rounds, rounds.len() / 2);
        let mut window = Self {
            is_whole: rounds.len() >= FEWEST_ROUNDS || epoch.is_some() && stalled != Stalled::Often,
            stalls: stalled,
            stall_seconds: stalls.seconds,
            has_sped_up,
            settling_seconds: seconds(opening),
            trend: halves.as_ref().map_or(0.0, |change| change.size),
            is_changing: halves.is_some_and(|change| change.size > change.noise),
            ..Self::new(edges[settling]..end, rate)
        };
        // An epoch's end or a stall refills the queue, so their rounds owe nothing.
        if epoch.is_none() && stalled != Stalled::Often && queue.supply != Supply::Ample {
            let share = share_from_stock(&ticks[window.ticks.clone()], queue.round);
            window.owe(share.unwrap_or(0.0));
            // A loader that is too slow by the host's wander loses its stock only so fast.
            let unproven = (quiet.len() as f64) < queue.stock as f64 / HOST_WANDER;
            window.may_starve = share.is_some() || queue.supply == Supply::Unknown && unproven;
        }
        Some(window)
    }

    /// Exactly these ticks, whatever happened in them.
    pub fn exactly(ticks: &[Tick], range: Range<usize>, loader: Loader) -> Option<Self> {
        let ticks = ticks.get(range.clone())?;
        let round = loader.round(ticks).min(ticks.len() / FEWEST_ROUNDS).max(1);
        let whole = ticks.len() / round;
        let edges: Vec<usize> = (0..whole).map(|n| n * round).chain([ticks.len()]).collect();
        let rate = Rate::of(&rounds(ticks, &edges), wander(ticks, round, |_| true))?;
        Some(Self {
            is_whole: ticks.len() >= FEWEST_ROUNDS * loader.round(ticks),
            ..Self::new(range, rate)
        })
    }

    /// For a trial that ended within its warm-up: its last third, unless that is known to have come
    /// from the queue's stock.
    pub fn last_resort(ticks: &[Tick], loader: Loader) -> Option<Self> {
        let later = ticks.get(1..)?;
        let queue = loader.queue(later);
        if queue.supply == Supply::Short && later.len() <= queue.flattered {
            return None;
        }
        let window = Self::exactly(ticks, (2 * ticks.len() / 3).max(1)..ticks.len(), loader)?;
        Some(Self {
            is_whole: false,
            ..window
        })
    }

    fn new(ticks: Range<usize>, rate: Rate) -> Self {
        Self {
            ticks,
            rate,
            owed: 0.0,
            is_whole: true,
            may_starve: false,
            stalls: Stalled::Never,
            stall_seconds: 0.0,
            settling_seconds: 0.0,
            trend: 0.0,
            is_changing: false,
            has_sped_up: false,
        }
    }

    /// Adds, as waiting, the time that the loader would have needed for this share of the batches.
    fn owe(&mut self, share: f64) {
        self.owed = self.rate.seconds * share / (1.0 - share);
        self.rate.ips *= 1.0 - share;
        self.rate.seconds += self.owed;
        self.rate.wait = self.rate.wait.map(|wait| wait + self.owed);
    }
}

/// The ticks in an epoch, if epochs are short enough to be rounds.
fn epoch(ticks: &[Tick], quiet: &[Tick], loader: Loader, reach: f64) -> Option<usize> {
    let foreseen = || {
        let epoch = Loader::ticks_for(loader.epoch_batches? as f64, ticks);
        (epoch as f64 * mean(quiet.iter().map(|tick| tick.seconds))? <= reach).then_some(epoch)
    };
    let seen = ticks.iter().position(|tick| tick.starts_epoch);
    seen.or_else(foreseen)
        .filter(|&epoch| epoch > 0 && loader.workers > 0)
}

fn rounds(ticks: &[Tick], edges: &[usize]) -> Vec<Tick> {
    let between = |pair: &[usize]| merged(&ticks[pair[0]..pair[1]]);
    edges.windows(2).filter_map(between).collect()
}

/// How many times faster the last block of rounds ran than the first.
fn speed_up(rounds: &[Tick]) -> Option<f64> {
    let block = rounds.len().div_ceil(BLOCKS);
    let speed = |rounds: &[Tick]| merged(rounds).map(|all| all.samples / all.seconds);
    Some(speed(&rounds[rounds.len() - block..])? / speed(&rounds[..block])?)
}

/// How many rounds to leave out: of the openings, up to half, whose speed differs from the rest's by
/// more than the host's does, the one that leaves the rest steadiest.
fn settling(rounds: &[Tick], wander: f64) -> usize {
    (1..=BLOCKS / 2)
        .map(|blocks| blocks * rounds.len() / BLOCKS)
        .filter_map(|cut| Some((cut, Change::at(rounds, cut)?)))
        .filter(|(_, change)| change.size > change.noise.hypot(2.0 * wander))
        .min_by(|a, b| a.1.error_after.total_cmp(&b.1.error_after))
        .map_or(0, |(cut, _)| cut)
}

/// How the speed before a round differs from the speed after it. All are shares of the rate.
struct Change {
    size: f64,
    /// What chance explains.
    noise: f64,
    error_after: f64,
}

impl Change {
    fn at(rounds: &[Tick], cut: usize) -> Option<Self> {
        let before = merged(&rounds[..cut])?;
        let after = Rate::of(&rounds[cut..], 0.0).filter(|after| after.rounds >= FEWEST_ROUNDS)?;
        let noise = after.sampling_margin() * (rounds.len() as f64 / cut as f64).sqrt();
        Some(Self {
            size: (before.samples / before.seconds / after.ips).ln().abs(),
            noise: noise.max(LEAST_TREND),
            error_after: after.error,
        })
    }
}

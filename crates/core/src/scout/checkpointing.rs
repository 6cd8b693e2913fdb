//! The scout's last part: activation checkpointing the other way round. Replays find the best batch that way,
//! coming at the memory limit from below, and it then takes turns with the winner.

use super::brief::Brief;
use super::log::{Aim, Order, Turn};
use super::pairs::{Ratio, paired};
use crate::cell::Cell;
use crate::model::{DOUBT, Model, Reading, STARVED, Setting};

/// The turns that each side takes, and the most where those leave it open.
const FEWEST_PAIRS: usize = 2;
const MOST_PAIRS: usize = 3;
/// A replay has at most this many times the batch of the one before.
const STRIDE: u32 = 4;

/// The best setting with the checkpointing switched, and its rate over the winner's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Switched {
    pub setting: Setting,
    pub on: bool,
    pub winner: Setting,
    pub ratio: Ratio,
}

impl Switched {
    pub fn of(brief: &Brief) -> Option<Self> {
        let turns = brief.log.switched.iter().filter(|it| !it.order.replays());
        let (ours, theirs): (Vec<_>, Vec<_>) = turns
            .enumerate()
            .partition(|(_, it)| it.order.is_switched());
        Some(Self {
            setting: ours.first()?.1.order.setting,
            on: !brief.log.job.checkpointing?,
            winner: theirs.first()?.1.order.setting,
            ratio: paired(ours, theirs)?,
        })
    }

    /// Noise is no reason to change the script.
    pub fn wins(&self, tolerance: f64) -> bool {
        self.ratio.log - self.ratio.error > tolerance.ln_1p()
    }
}

pub fn next(brief: &Brief, model: &Model, winner: Setting) -> Option<Order> {
    let is_on = brief.log.job.checkpointing?;
    let waits = |turn: &Turn| turn.reading.waiting_share() > STARVED;
    let is_worth_it = is_on || lacks_memory(brief, model, winner);
    if !is_worth_it
        || brief.log.turns_of(winner).all(waits)
        || brief.log.job.compiled == Some(true)
        || brief.is_over_budget()
    {
        return None;
    }
    let replays = brief.log.switched.iter().filter(|it| it.order.replays());
    let replays: Vec<Reading> = replays.map(|turn| turn.reading).collect();
    if let Some(batch) = next_batch(brief, model, &replays, winner.batch) {
        return Some(Order {
            setting: Setting::new(batch, 0),
            aim: Aim::SwitchedCurve,
        });
    }
    let fits = |it: &&Reading| {
        it.vram_mb
            .zip(brief.limit_mb())
            .is_none_or(|(mb, most)| mb <= most)
    };
    let fastest = replays
        .iter()
        .filter(fits)
        .max_by(|a, b| a.rate().total_cmp(&b.rate()))?;
    // Replays that lie far apart in time rule out only what loses by more than the host's wander.
    let to_beat = f64::from(winner.batch) / model.step.seconds(winner.batch);
    if fastest.setting.batch != winner.batch && fastest.rate() * (1.0 + 2.0 * DOUBT) < to_beat {
        return None;
    }
    let taken = brief.log.switched.len() - replays.len();
    let is_open = Switched::of(brief)
        .is_none_or(|it| (it.ratio.log - brief.tolerance.ln_1p()).abs() < it.ratio.margin);
    let pairs = if is_open { MOST_PAIRS } else { FEWEST_PAIRS };
    match taken % 2 {
        1 => Some(Order {
            setting: winner,
            aim: Aim::Unswitched,
        }),
        _ => (taken < 2 * pairs).then_some(Order {
            setting: Setting::new(fastest.setting.batch, winner.workers),
            aim: Aim::Switched,
        }),
    }
}

/// Whether a batch that does not fit promises clearly more than the winner.
fn lacks_memory(brief: &Brief, model: &Model, winner: Setting) -> bool {
    let larger = brief
        .batches
        .iter()
        .map(|&batch| Setting::new(batch, winner.workers));
    larger
        .filter(|at| at.batch > winner.batch && at.batch <= winner.batch.saturating_mul(STRIDE))
        .any(|at| !brief.is_safe(model, at) && model.rate(at) > model.rate(winner) * (1.0 + DOUBT))
}

/// Turned off, it climbs from the smallest batch to the winner's. Turned on, it climbs from there while that pays.
fn next_batch(brief: &Brief, model: &Model, replays: &[Reading], winners: u32) -> Option<u32> {
    let turns_off = brief.log.job.checkpointing == Some(true);
    let Some(top) = replays.last() else {
        let must_climb = turns_off && (model.memory.is_measured() || !brief.log.walls.is_empty());
        return Some(if must_climb {
            brief.batches[0]
        } else {
            winners
        });
    };
    let gains = |before: &Reading| top.rate() > before.rate() * (1.0 + brief.tolerance);
    if !turns_off && !replays[..replays.len() - 1].iter().all(gains) {
        return None;
    }
    // The weights take the same memory either way.
    let fixed = match model.memory.lacks_slope() {
        true => 0.0,
        false => model.memory.mb(0).unwrap_or(0.0),
    };
    let fits = |batch: u32| {
        let scale = f64::from(batch) / f64::from(top.setting.batch);
        let mb = top
            .vram_mb
            .map(|mb| mb + (mb - fixed).max(0.0) * (scale - 1.0));
        mb.zip(brief.limit_mb()).is_none_or(|(mb, most)| mb <= most)
    };
    let most = top.setting.batch.saturating_mul(STRIDE);
    let most = if turns_off { most.min(winners) } else { most };
    let larger = brief.batches.iter().copied();
    larger
        .filter(|&batch| top.setting.batch < batch && batch <= most)
        .filter(|&batch| model.filled(batch) == batch && fits(batch))
        .max()
}

impl Brief {
    /// [`Brief::gain`] for a cell, whose checkpointing may not be the script's own.
    pub fn gain_of(&self, cell: &Cell) -> Option<Ratio> {
        if cell.axes.is_empty() {
            return self.gain(Setting::new(cell.batch_size, cell.num_workers));
        }
        let switched = Switched::of(self)?;
        Some(self.gain(switched.winner)?.times(switched.ratio))
    }
}

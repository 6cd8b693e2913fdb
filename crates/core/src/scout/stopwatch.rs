//! Times one order's steps, and says when they make a turn.

use super::log::{Order, Turn};
use crate::model::{Reading, STARVED, Setting};
use crate::stats::{largest, mean, median, scatter};

/// The least that a replay and a turn of real training are timed for, in seconds. Turns are short because
/// the host's speed wanders: many short ones in alternation compare better than a few long ones.
const REPLAY_SECONDS: f64 = 0.25;
pub const TURN_SECONDS: f64 = 0.75;
/// One step says nothing of the next.
const FEWEST_STEPS: usize = 2;
/// A turn's error is reckoned from up to this many parts of it.
const PARTS: usize = 3;

/// One optimizer step of the first rank, or one of its batches with its share of the update.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    /// Since the step before, without evaluation and saving.
    pub seconds: f64,
    pub samples: f64,
    pub batches: f64,
    pub wait: f64,
    pub load: Option<f64>,
    pub padding_share: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Stopwatch {
    order: Order,
    /// The first step pays for the change: for new kernels, and for the workers' first batches.
    first: Option<Step>,
    steps: Vec<Step>,
    seconds: f64,
    /// The steps that end a round of the workers. Waits repeat with each round, so only whole ones count.
    rounds: Vec<usize>,
    batches_in_round: f64,
    vram_mb: Option<f64>,
}

fn sum(steps: &[Step], of: impl Fn(&Step) -> f64) -> f64 {
    steps.iter().map(of).sum()
}

impl Stopwatch {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            first: None,
            steps: Vec::new(),
            seconds: 0.0,
            rounds: vec![0],
            batches_in_round: 0.0,
            vram_mb: None,
        }
    }

    pub fn order(&self) -> Order {
        self.order
    }

    pub fn has_begun(&self) -> bool {
        self.first.is_some()
    }

    pub fn saw_vram(&mut self, mb: Option<f64>) {
        self.vram_mb = largest(self.vram_mb.into_iter().chain(mb));
    }

    /// Returns the turn once it is complete.
    pub fn push(&mut self, step: Step) -> Option<Turn> {
        let Some(first) = self.first else {
            self.first = Some(step);
            return None;
        };
        self.steps.push(step);
        self.seconds += step.seconds;
        self.batches_in_round += step.batches;
        let round = f64::from(self.order.setting.workers.max(1));
        if self.batches_in_round < round {
            return None;
        }
        self.batches_in_round %= round;
        self.rounds.push(self.steps.len());
        let enough = if self.order.replays() {
            REPLAY_SECONDS
        } else {
            TURN_SECONDS
        };
        (self.seconds >= enough && self.steps.len() >= FEWEST_STEPS).then(|| Turn {
            order: self.order,
            reading: self.reading(),
            error: self.error(&self.reading()),
            first_step_seconds: first.seconds,
            spent_seconds: first.seconds + self.seconds,
            padding_share: mean(self.steps.iter().filter_map(|step| step.padding_share)),
        })
    }

    fn reading(&self) -> Reading {
        let (steps, workers) = (&self.steps, self.order.setting.workers);
        let batches = sum(steps, |step| step.batches);
        let batch = (sum(steps, |step| step.samples) / batches).round().max(1.0) as u32;
        let alone = Reading {
            setting: Setting::new(batch, workers),
            replay: self.order.replays(),
            seconds: self.seconds / batches,
            wait: 0.0,
            load: None,
            vram_mb: self.vram_mb,
        };
        if alone.replay {
            // A new shape may still be warming up in its second step.
            let typical = median(steps.iter().map(|step| step.seconds / step.batches));
            return Reading {
                seconds: typical.unwrap_or(alone.seconds),
                ..alone
            };
        }
        let loads: Option<f64> = steps.iter().map(|step| step.load).sum();
        let load = loads.map(|seconds| seconds / batches);
        // Steps that live on the queue's stock outrun the workers, and would have to wait in the end.
        let owed = match load {
            Some(load) if workers > 0 => (load / f64::from(workers) - alone.seconds).max(0.0),
            _ => 0.0,
        };
        let seconds = alone.seconds + owed;
        let wait = sum(steps, |step| step.wait) / batches + owed;
        // Each step waits a little to take its batch over. Waits beyond that are for workers, which then
        // need longer than they report: for their garbage collector, or to send the batch.
        let usual_wait = median(steps.iter().map(|step| step.wait / step.batches)).unwrap_or(0.0);
        let is_starved = workers > 0 && wait - usual_wait > STARVED * seconds;
        Reading {
            seconds,
            wait,
            load: if is_starved {
                Some(f64::from(workers) * seconds)
            } else {
                load
            },
            ..alone
        }
    }

    /// From parts of whole rounds, or of any steps if they hardly wait.
    fn error(&self, reading: &Reading) -> Option<f64> {
        let waits = reading.waiting_share() > STARVED;
        let each_step = Vec::from_iter(0..=self.steps.len());
        let edges = if waits { &self.rounds } else { &each_step };
        let pieces = edges.len() - 1;
        let parts = pieces.min(PARTS);
        let edge = |part: usize| edges[part * pieces / parts];
        let rates: Vec<f64> = (0..parts)
            .map(|part| &self.steps[edge(part)..edge(part + 1)])
            .map(|steps| sum(steps, |step| step.samples) / sum(steps, |step| step.seconds))
            .collect();
        let variance = scatter(&rates) / (parts * (parts - 1)) as f64;
        Some(variance.sqrt() / mean(rates)?).filter(|error| error.is_finite())
    }
}

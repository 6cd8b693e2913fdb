//! The steps of one rank, held in bounded memory.

use orchestrate_protocol::events::Line;

use super::epochs::EpochCount;
use super::rule::Rule;
use super::warmup::{self, Loader};
use super::window::Window;
use crate::trial::Task;

/// Past this many ticks, neighbours are merged.
const MAX_TICKS: usize = 4096;
/// One overflow is normal under loss scaling. This many in a row are not.
const NON_FINITE_RUN: u64 = 5;
/// Seconds of the trial's clock between two looks at the rule.
const LOOK_EVERY: f64 = 0.05;

/// One step, or several that were merged.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub seconds: f64,
    pub samples: f64,
    pub wait: Option<f64>,
    pub steps: u64,
    pub batches: f64,
    pub ready: Option<f64>,
    pub vram: Option<f64>,
    pub starts_epoch: bool,
}

impl Tick {
    fn absorb(&mut self, later: &Self) {
        self.seconds += later.seconds;
        self.samples += later.samples;
        self.wait = self.wait.into_iter().chain(later.wait).reduce(|a, b| a + b);
        self.steps += later.steps;
        self.batches += later.batches;
        self.ready = later.ready;
        self.vram = later.vram.or(self.vram);
        self.starts_epoch |= later.starts_epoch;
    }

    /// The time that was not spent waiting for data.
    pub fn work(&self) -> f64 {
        self.seconds - self.wait.unwrap_or(0.0)
    }
}

#[derive(Debug, Default)]
pub struct Series {
    ticks: Vec<Tick>,
    /// Each tick holds two to the power of this many steps.
    merges: u32,
    pub steps: u64,
    /// Steps of a fixed warm-up, which are not kept.
    dropped: u64,
    first_t: f64,
    t: f64,
    next_look: f64,
    epoch: Option<f64>,
    pub last_loss: Option<f64>,
    non_finite: u64,
    /// The least and the most elements in a sample.
    sample_sizes: Option<(f64, f64)>,
    latest: Option<Window>,
    decided: Option<Window>,
    pub epochs: EpochCount,
}

impl Series {
    /// Takes a step, and says whether the clock moved.
    pub fn push(&mut self, step: &Line, rule: &Rule, loader: Loader) -> bool {
        if let Task::Epochs(wanted) = rule.task
            && !self.epochs.push(step, wanted, loader.epoch_batches)
        {
            return true;
        }
        let (t, samples) = (
            step.t.unwrap_or(0.0).max(self.t),
            step.samples.unwrap_or(0.0),
        );
        let seconds = (t - self.t - step.paused.unwrap_or(0.0)).max(0.0);
        let moved = t > self.t;
        let tick = Tick {
            seconds,
            samples,
            wait: step.wait.map(|wait| wait.min(seconds)),
            steps: 1,
            batches: step.batches.unwrap_or(1.0).max(1.0),
            ready: step.ready,
            vram: step.peak_vram_mb,
            starts_epoch: self.steps > 0 && step.epoch != self.epoch,
        };
        if self.steps == 0 {
            self.first_t = t;
        }
        (self.t, self.epoch, self.steps) = (t, step.epoch, self.steps + 1);
        if let Some(loss) = step.loss {
            self.last_loss = Some(loss);
            self.non_finite = if loss.is_finite() {
                0
            } else {
                self.non_finite + 1
            };
        }
        if let Some(elements) = step.elements
            && samples > 0.0
        {
            let size = elements / samples;
            let (least, most) = self.sample_sizes.unwrap_or((size, size));
            self.sample_sizes = Some((least.min(size), most.max(size)));
        }
        if rule.warmup_steps.is_some_and(|warmup| self.steps <= warmup) {
            self.dropped += 1;
            return moved;
        }
        // A fixed count is kept to, also while a non-finite loss holds up the decision.
        let counted = rule
            .warmup_steps
            .zip(rule.measure_steps)
            .map(|(warmup, measure)| warmup.saturating_add(measure));
        if counted.is_none_or(|all| self.steps <= all) {
            self.keep(tick);
        }
        let short_count = rule.measure_steps.is_some() && self.ticks.len() < 256;
        if t >= self.next_look || short_count || counted.is_some_and(|all| self.steps >= all) {
            self.next_look = t + LOOK_EVERY.max((t - self.first_t).min(50.0) / 100.0);
            self.look(rule, loader);
        }
        moved
    }

    fn keep(&mut self, tick: Tick) {
        match self.ticks.last_mut() {
            Some(last) if last.steps < 1 << self.merges => last.absorb(&tick),
            _ => {
                if self.ticks.len() == MAX_TICKS {
                    let merge = |pair: &[Tick]| {
                        let mut merged = pair[0];
                        merged.absorb(&pair[1]);
                        merged
                    };
                    self.ticks = self.ticks.chunks_exact(2).map(merge).collect();
                    self.merges += 1;
                }
                self.ticks.push(tick);
            }
        }
    }

    fn look(&mut self, rule: &Rule, loader: Loader) {
        let shape = warmup::find(&self.ticks, loader, rule, self.epoch.is_some());
        self.latest = Window::of(&self.ticks, &shape, rule, self.dropped);
        if self.non_finite == 0 {
            self.decided = self
                .latest
                .and_then(|window| rule.decide(window, &shape, self.t - self.first_t));
        }
    }

    pub fn diverged(&self) -> bool {
        self.non_finite >= NON_FINITE_RUN
    }

    pub fn is_over(&self) -> bool {
        self.decided.is_some() || self.diverged() || self.epochs.is_done
    }

    pub fn is_measuring(&self) -> bool {
        self.latest.is_some()
    }

    pub fn non_finite_since(&self) -> Option<u64> {
        (self.non_finite > 0).then(|| self.steps + 1 - self.non_finite)
    }

    pub fn batches_vary(&self) -> bool {
        self.sample_sizes
            .is_some_and(|(least, most)| most > 1.05 * least)
    }

    pub fn live_rate(&self) -> Option<f64> {
        let so_far = || Window::over(self.ticks.get(1..)?, 1, 0);
        self.latest.or_else(so_far).map(|window| window.rate())
    }

    /// The measured stretch. A trial that ended before the rule did gives what it has.
    pub fn window(&self, rule: &Rule, loader: Loader) -> Option<Window> {
        self.decided.or_else(|| {
            let mut shape = warmup::find(&self.ticks, loader, rule, self.epoch.is_some());
            if rule.warmup_steps.is_none() {
                shape.make_do(self.ticks.len());
            }
            Window::of(&self.ticks, &shape, rule, self.dropped)
        })
    }
}

//! The steps of one rank, held in bounded memory.

use orchestrate_protocol::events::Line;

use super::epochs::EpochCount;
use super::growth::growth_per_minute;
use super::micro_batches::MicroBatches;
use super::queue::Loader;
use super::rate::Rate;
use super::rule::{FEWEST_STEPS, Rule, Stop};
use super::shapes::{SampleSizes, Shape, Shapes};
use super::stalls::stall_seconds;
use super::tick::{Tick, merged};
use super::window::{Stalled, Window};
use crate::outcome::Caveat;
use crate::trial::Task;

/// Past this many ticks, neighbours are merged.
const MAX_TICKS: usize = 4096;
/// One overflow is normal under loss scaling. This many in a row are not.
const NON_FINITE_RUN: u64 = 5;
/// The least seconds of the trial's clock between two looks at the rule.
const LOOK_EVERY: f64 = 0.05;

/// What one rank's steps came to.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub warmup_steps: u64,
    pub rate: Rate,
    /// Half the 95% interval, as a share of the rate.
    pub margin: f64,
    pub caveat: Option<Caveat>,
    pub stopped_early: bool,
    pub vram_growth: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Series {
    ticks: Vec<Tick>,
    /// Each tick holds two to the power of this many steps.
    merges: u32,
    pub steps: u64,
    batches: f64,
    /// Steps that are known to be warm-up, and are not kept.
    dropped: f64,
    /// Whether some of them lay between the measured steps, and the time of one on the short last batch.
    pub has_planned: bool,
    last_batch_stall: f64,
    first_t: f64,
    t: f64,
    next_look: f64,
    epoch: Option<f64>,
    pub last_loss: Option<f64>,
    non_finite: u64,
    sample_sizes: SampleSizes,
    shapes: Shapes,
    pub micro_batches: MicroBatches,
    latest: Option<Window>,
    stop: Option<Stop>,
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
        let tick = Tick::after(self.t, self.epoch, step);
        let t = step.t.unwrap_or(0.0).max(self.t);
        let moved = t > self.t;
        // Counts that the user gives are of whole steps.
        let may_split = self.steps > 0 && rule.warmup_steps.or(rule.measure_steps).is_none();
        let mut ticks =
            self.micro_batches
                .split(may_split.then_some(self.t), tick, Shape::of(step));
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
        self.sample_sizes.see(step);
        ticks.retain(|(tick, shape)| {
            let is_warm_up = match rule.warmup_steps {
                Some(warmup) => self.steps <= warmup,
                None => rule.measure_steps.is_none() && self.note_planning(*shape, tick, loader),
            };
            self.dropped += if is_warm_up { tick.updates } else { 0.0 };
            !is_warm_up
        });
        if ticks.is_empty() {
            return moved;
        }
        // A fixed count is kept to, also while a non-finite loss holds up the decision.
        let counted = rule
            .warmup_steps
            .zip(rule.measure_steps)
            .map(|(warmup, measure)| warmup.saturating_add(measure));
        if counted.is_none_or(|all| self.steps <= all) {
            ticks.into_iter().for_each(|(tick, _)| self.keep(tick));
        }
        let short_count = rule.measure_steps.is_some() && self.ticks.len() < 256;
        if t >= self.next_look || short_count || counted.is_some_and(|all| self.steps >= all) {
            self.next_look = t + LOOK_EVERY.max(((t - self.first_t) / 25.0).min(0.5));
            self.look(rule, loader);
        }
        moved
    }

    /// Takes a step, and says whether it is left out for planning a shape.
    fn note_planning(&mut self, shape: Option<Shape>, tick: &Tick, loader: Loader) -> bool {
        let plans_last_batch = self.plans_last_batch(tick, loader);
        if plans_last_batch {
            self.last_batch_stall += tick.work();
        }
        let plans = self.is_planning(shape, tick) || plans_last_batch;
        self.has_planned |= plans;
        plans
    }

    /// Whether the step is the first of its shape, in a job where those are slow.
    fn is_planning(&mut self, shape: Option<Shape>, tick: &Tick) -> bool {
        // A sum over several batches names no shape.
        let (Some(shape), 1.0) = (shape, tick.batches) else {
            return false;
        };
        let was_known = self.shapes.are_planned;
        let is_new = self.shapes.see(shape, tick.work());
        if self.shapes.are_planned && !was_known {
            self.dropped += merged(&self.ticks).map_or(0.0, |all| all.updates);
            (self.ticks, self.latest) = (Vec::new(), None);
        }
        is_new && self.shapes.are_planned
    }

    /// Whether the step stalls on the first epoch's short last batch. That shape is compiled or benchmarked once, so
    /// there is no need to wait and see if the stall comes back.
    fn plans_last_batch(&mut self, tick: &Tick, loader: Loader) -> bool {
        let done = self.batches;
        self.batches += tick.batches;
        let is_last = loader
            .epoch_batches
            .is_some_and(|all| done < all as f64 && all as f64 <= self.batches);
        is_last
            && self.ticks.last().is_some_and(|before| {
                tick.samples / tick.batches < before.samples / before.batches
                    && tick.work() > stall_seconds(before.work() / before.steps as f64)
            })
    }

    fn keep(&mut self, tick: Tick) {
        match self.ticks.last_mut() {
            Some(last) if last.steps < 1 << self.merges => *last = last.then(tick),
            _ => {
                if self.ticks.len() == MAX_TICKS {
                    self.ticks = self.ticks.chunks(2).filter_map(merged).collect();
                    self.merges += 1;
                }
                self.ticks.push(tick);
            }
        }
    }

    fn look(&mut self, rule: &Rule, loader: Loader) {
        self.latest = self.window(rule, loader);
        if let Some(window) = &self.latest
            && self.non_finite == 0
        {
            let elapsed = self.seconds() - self.last_batch_stall;
            self.stop = rule.stop(window, elapsed, self.shapes.are_untested());
        }
    }

    /// What the rule fixes is kept to, and the rest is found.
    fn window(&self, rule: &Rule, loader: Loader) -> Option<Window> {
        let (ticks, all) = (&self.ticks[..], self.ticks.len());
        let loader = Loader {
            // Only a job that labels its epochs is known to start its workers anew with each.
            epoch_batches: self.epoch.and(loader.epoch_batches),
            ..loader
        };
        let found = || Window::find(ticks, loader, rule.effort.max_seconds);
        let range = match (rule.warmup_steps, rule.measure_steps) {
            (None, None) => return found(),
            (None, Some(steps)) => {
                let start = found()?.ticks.start;
                start..all.min(start.saturating_add(steps as usize))
            }
            (Some(_), None) if all >= loader.round(ticks) => 0..all - all % loader.round(ticks),
            (Some(_), _) => 0..all,
        };
        Window::exactly(ticks, range, loader)
    }

    pub fn diverged(&self) -> bool {
        self.non_finite >= NON_FINITE_RUN
    }

    pub fn is_over(&self) -> bool {
        self.stop.is_some() || self.diverged() || self.epochs.is_done
    }

    pub fn is_measuring(&self) -> bool {
        self.latest.is_some()
    }

    pub fn non_finite_since(&self) -> Option<u64> {
        (self.non_finite > 0).then(|| self.steps + 1 - self.non_finite)
    }

    pub fn batches_vary(&self) -> bool {
        self.sample_sizes.vary()
    }

    pub fn seconds(&self) -> f64 {
        self.t - self.first_t
    }

    pub fn live_rate(&self) -> Option<f64> {
        let so_far = || merged(self.ticks.get(1..)?).map(|all| all.samples / all.seconds);
        let rate = self.latest.as_ref().map(|window| window.rate.ips);
        rate.or_else(so_far).filter(|rate| rate.is_finite())
    }

    /// A trial that ended before the rule did gives what it has.
    pub fn reading(&self, rule: &Rule, loader: Loader) -> Option<Reading> {
        // A trial that is not there for its rate does not fail for the lack of a sound one.
        let stocked = if rule.task == Task::Rate {
            loader
        } else {
            Loader::default()
        };
        let window = self
            .window(rule, loader)
            .or_else(|| Window::last_resort(&self.ticks, stocked))?;
        let (warmup, measured) = (..window.ticks.start, window.ticks.clone());
        let mut clock = 0.0;
        let vram = self.ticks[measured].iter().filter_map(|tick| {
            clock += tick.seconds;
            Some((clock, tick.vram?))
        });
        Some(Reading {
            warmup_steps: (self.dropped
                + merged(&self.ticks[warmup]).map_or(0.0, |all| all.updates))
            .round() as u64,
            rate: window.rate,
            margin: window.rate.margin().hypot(window.trend),
            caveat: self.caveat(&window, rule),
            stopped_early: self.stop == Some(Stop::Lost),
            vram_growth: growth_per_minute(&vram.collect::<Vec<_>>()),
        })
    }

    fn caveat(&self, window: &Window, rule: &Rule) -> Option<Caveat> {
        let is_short = !window.is_whole || window.rate.steps < FEWEST_STEPS;
        let warms_slowly = window.has_sped_up
            && !rule.is_soon_warm
            && window.settling_seconds > rule.effort.max_seconds;
        if self.stop.is_none() && is_short && window.stalls != Stalled::Often {
            Some(Caveat::TooShort)
        } else if warms_slowly && window.is_changing {
            Some(Caveat::Unsettled)
        } else if warms_slowly {
            Some(Caveat::SlowWarmUp)
        } else {
            match window.stalls {
                Stalled::Never => None,
                Stalled::Often => Some(Caveat::StallsCounted),
                Stalled::Lately | Stalled::Early => Some(Caveat::StallsLeftOut),
            }
        }
    }
}

//! Leads one running job through its turns: events in, orders out.

use orchestrate_protocol::events::Line;
use orchestrate_protocol::knobs::Knobs;
use orchestrate_protocol::scout::{OrderLine, ScoutFacts};

use super::brief::Brief;
use super::director;
use super::log::{Log, Order};
use super::stopwatch::{Step, Stopwatch};
use crate::measure::SampleSizes;
use crate::memory::need_mb;
use crate::stats::median;

/// So many updates show how long one takes.
const MOST_UPDATES: usize = 15;

fn is_first_rank(line: &Line) -> bool {
    line.rank.unwrap_or(0.0) == 0.0
}

#[derive(Clone, Debug)]
pub struct Guide {
    /// With all that is known, from earlier starts too.
    brief: Brief,
    earlier_turns: usize,
    earlier_switched: usize,
    /// The order in force and its number. `None` once the director has no more.
    stopwatch: Option<Stopwatch>,
    number: u32,
    unsent: Option<OrderLine>,
    /// When the first rank's latest step ended.
    clock: f64,
    sample_sizes: SampleSizes,
    /// Whether its step under way has reported batches, and whether the latest followed an order.
    latest_batch: Option<bool>,
    /// The seconds from the last batch of a step to its end.
    updates: Vec<f64>,
}

impl Guide {
    /// For a job that has just said that it can be scouted, `clock` seconds after its start.
    pub fn new(brief: Brief, facts: &ScoutFacts, clock: f64) -> Self {
        let mut guide = Self {
            earlier_turns: brief.log.turns.len(),
            earlier_switched: brief.log.switched.len(),
            brief,
            stopwatch: None,
            number: 0,
            unsent: None,
            clock,
            sample_sizes: SampleSizes::default(),
            latest_batch: None,
            updates: Vec::new(),
        };
        guide.learn(facts);
        guide.give_next_order();
        guide
    }

    fn give_next_order(&mut self) {
        let order = director::next(&self.brief).or_else(|| director::last(&self.brief));
        match order {
            Some(Order { setting, aim }) => tracing::debug!(
                "the scout tries batch {} with {} workers, as {aim:?}",
                setting.batch,
                setting.workers
            ),
            None => tracing::debug!(
                "the scout ends: no turn could change the answer, or its time is up"
            ),
        }
        self.number += 1;
        self.stopwatch = order.map(Stopwatch::new);
        self.unsent = order.map(|order| OrderLine {
            order: self.number,
            batch: order.setting.batch,
            workers: order.setting.workers,
            replay: order.replays(),
            checkpointing: self
                .brief
                .log
                .job
                .checkpointing
                .filter(|_| order.is_switched())
                .map(|on| !on),
        });
    }

    /// The accumulation's knob may show only at the second step.
    pub fn learn_knobs(&mut self, knobs: Option<&Knobs>) {
        self.brief.keeping = self.brief.keeping.given(knobs);
    }

    pub fn learn(&mut self, facts: &ScoutFacts) {
        self.brief.log.job.learn(facts);
        self.brief.keep_effective_batch();
    }

    /// Takes a step of any rank. Ranks move together, so the first one's times speak for all.
    pub fn push(&mut self, line: &Line) {
        if is_first_rank(line)
            && let Some(was_ordered) = self.latest_batch.take()
        {
            let t = line.t.unwrap_or(0.0).max(self.clock);
            let seconds = t - std::mem::replace(&mut self.clock, t);
            // The job's first update also makes the optimizer's state.
            self.updates
                .extend((was_ordered && self.updates.len() < MOST_UPDATES).then_some(seconds));
        }
        self.time(line, 0.0);
    }

    /// Takes one batch of a step that accumulates. The job keeps its own accumulation, so each batch is
    /// charged the share of an update that it would have in the real run.
    pub fn push_batch(&mut self, line: &Line) {
        if is_first_rank(line) {
            self.latest_batch = Some(line.order.is_some());
        }
        let batch = self.order_in_force().map_or(1, |order| order.setting.batch);
        let update = median(self.updates.iter().copied()).unwrap_or(0.0);
        self.time(line, update / f64::from(self.brief.accumulation(batch)));
    }

    fn time(&mut self, line: &Line, update_seconds: f64) {
        let job = &mut self.brief.log.job;
        job.total_vram_mb = line.total_vram_mb.or(job.total_vram_mb);
        job.vram_cap_mb = line.vram_cap_mb.or(job.vram_cap_mb);
        self.sample_sizes.see(line);
        let is_current = line.order == Some(f64::from(self.number));
        let (Some(stopwatch), true) = (&mut self.stopwatch, is_current) else {
            self.tick(line);
            return;
        };
        let fragmented = line.peak_fragmented_mb.filter(|_| self.sample_sizes.vary());
        let reserved = line.peak_vram_mb.filter(|&mb| mb > 0.0);
        stopwatch.saw_vram(reserved.map(|mb| need_mb(mb, line.peak_allocated_mb, fragmented)));
        let Some(mut step) = self.tick(line) else {
            return;
        };
        step.seconds += step.batches * update_seconds;
        if let Some(turn) = self.stopwatch.as_mut().and_then(|watch| watch.push(step)) {
            let (rate, waiting) = (turn.reading.rate(), 100.0 * turn.reading.waiting_share());
            tracing::debug!(
                "that gave {rate:.1} samples/s, waiting for data {waiting:.0}% of the time"
            );
            let log = &mut self.brief.log;
            match turn.order.is_about_checkpointing() {
                true => log.switched.push(turn),
                false => log.turns.push(turn),
            }
            self.brief.adopt_last_steps();
            self.give_next_order();
        }
    }

    /// Moves the clock on, if this is the first rank's step.
    fn tick(&mut self, line: &Line) -> Option<Step> {
        let t = line.t.filter(|&t| t > self.clock && is_first_rank(line))?;
        let seconds = t - std::mem::replace(&mut self.clock, t) - line.paused.unwrap_or(0.0);
        let samples = line.samples.filter(|&samples| samples > 0.0)?;
        let wait = line.wait.unwrap_or(0.0).min(seconds.max(0.0));
        // Text is timed as if it had the average length, so that turns compare by real tokens.
        let tokens = line.tokens.filter(|&tokens| tokens > 0.0);
        let length = tokens
            .zip(self.brief.log.job.sample_tokens)
            .map(|(real, usual)| real / samples / usual);
        let seconds = length.map_or(seconds, |length| wait + (seconds - wait) / length);
        Some(Step {
            seconds: seconds.max(f64::EPSILON),
            samples,
            padding_share: tokens
                .zip(line.padding)
                .map(|(real, padding)| padding / (real + padding)),
            batches: line.batches.unwrap_or(1.0).max(1.0),
            wait,
            load: line.load,
        })
    }

    /// The order that the job has yet to be given.
    pub fn take_order(&mut self) -> Option<OrderLine> {
        self.unsent.take()
    }

    pub fn order_in_force(&self) -> Option<Order> {
        self.stopwatch.as_ref().map(Stopwatch::order)
    }

    pub fn brief(&self) -> &Brief {
        &self.brief
    }

    /// What this start has added.
    pub fn log(&self) -> Log {
        let all = &self.brief.log;
        Log {
            job: all.job.clone(),
            turns: all.turns[self.earlier_turns..].to_vec(),
            switched: all.switched[self.earlier_switched..].to_vec(),
            walls: Vec::new(),
            budget_seconds: all.budget_seconds,
        }
    }
}

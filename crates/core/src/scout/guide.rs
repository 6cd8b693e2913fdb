//! Leads one running job through its turns: events in, orders out.

use orchestrate_protocol::events::Line;
use orchestrate_protocol::scout::{OrderLine, ScoutFacts};

use super::brief::Brief;
use super::director;
use super::log::{Log, Order};
use super::stopwatch::{Step, Stopwatch};
use crate::measure::SampleSizes;
use crate::memory::need_mb;

#[derive(Clone, Debug)]
pub struct Guide {
    /// With all that is known, from earlier starts too.
    brief: Brief,
    earlier_turns: usize,
    /// The order in force and its number. `None` once the director has no more.
    stopwatch: Option<Stopwatch>,
    number: u32,
    unsent: Option<OrderLine>,
    /// When the first rank's latest step ended.
    clock: f64,
    sample_sizes: SampleSizes,
}

impl Guide {
    /// For a job that has just said that it can be scouted, `clock` seconds after its start.
    pub fn new(mut brief: Brief, facts: &ScoutFacts, clock: f64) -> Self {
        brief.log.job.learn(facts);
        let mut guide = Self {
            earlier_turns: brief.log.turns.len(),
            brief,
            stopwatch: None,
            number: 0,
            unsent: None,
            clock,
            sample_sizes: SampleSizes::default(),
        };
        guide.give_next_order();
        guide
    }

    fn give_next_order(&mut self) {
        let order = director::next(&self.brief);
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
        });
    }

    pub fn learn(&mut self, facts: &ScoutFacts) {
        self.brief.log.job.learn(facts);
    }

    /// Takes a step of any rank. Ranks move together, so the first one's times speak for all.
    pub fn push(&mut self, line: &Line) {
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
        let Some(step) = self.tick(line) else { return };
        if let Some(turn) = self.stopwatch.as_mut().and_then(|watch| watch.push(step)) {
            let (rate, waiting) = (turn.reading.rate(), 100.0 * turn.reading.waiting_share());
            tracing::debug!(
                "that gave {rate:.1} samples/s, waiting for data {waiting:.0}% of the time"
            );
            self.brief.log.turns.push(turn);
            self.give_next_order();
        }
    }

    /// Moves the clock on, if this is the first rank's step.
    fn tick(&mut self, line: &Line) -> Option<Step> {
        let t = line
            .t
            .filter(|&t| t > self.clock && line.rank.unwrap_or(0.0) == 0.0)?;
        let seconds = t - std::mem::replace(&mut self.clock, t) - line.paused.unwrap_or(0.0);
        Some(Step {
            seconds: seconds.max(f64::EPSILON),
            samples: line.samples.filter(|&samples| samples > 0.0)?,
            batches: line.batches.unwrap_or(1.0).max(1.0),
            wait: line.wait.unwrap_or(0.0).min(seconds.max(0.0)),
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
            walls: Vec::new(),
            budget_seconds: all.budget_seconds,
        }
    }
}

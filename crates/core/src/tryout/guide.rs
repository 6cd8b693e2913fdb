//! Leads one running job through its tryout: events in, orders out.

use orchestrate_protocol::events::Line;
use orchestrate_protocol::speedups::{Compared, Offers, Task, TryoutOrder};

use super::director::Findings;
use super::log::{Brief, Entry, Found, Log, Question};
use super::new_shapes::NewShapes;
use crate::model::Setting;
use crate::scout::{Aim, Order, Step, Stopwatch, Turn};

#[derive(Clone, Debug)]
pub struct Guide {
    /// With all that is known, from earlier starts too.
    brief: Brief,
    earlier_entries: usize,
    setting: Setting,
    epoch_batches: Option<u64>,
    /// `None` once the director has no more.
    doing: Option<(Question, Task)>,
    number: u32,
    unsent: Option<TryoutOrder>,
    stopwatch: Stopwatch,
    /// Whether the turn under way has the added speed-ups, and the turn before it in its pair.
    is_with: bool,
    partner: Option<Turn>,
    /// When the latest step ended, and the latest step or batch.
    clock: f64,
    batch_clock: f64,
    new_shapes: NewShapes,
}

fn stopwatch(setting: Setting, task: Task) -> Stopwatch {
    Stopwatch::new(match task {
        Task::Compare | Task::Replay => Order {
            setting: Setting::new(setting.batch, 0),
            aim: Aim::StepCurve,
        },
        Task::Loader | Task::Epochs => Order {
            setting,
            aim: Aim::Contender,
        },
    })
}

impl Guide {
    /// For a job at `setting` that has just made its offers.
    pub fn new(
        mut brief: Brief,
        offers: Offers,
        setting: Setting,
        epoch_batches: Option<u64>,
    ) -> Self {
        brief.log.job.get_or_insert(offers);
        let mut guide = Self {
            earlier_entries: brief.log.entries.len(),
            brief,
            setting,
            epoch_batches,
            doing: None,
            number: 0,
            unsent: None,
            stopwatch: stopwatch(setting, Task::Replay),
            is_with: true,
            partner: None,
            clock: 0.0,
            batch_clock: 0.0,
            new_shapes: NewShapes::default(),
        };
        guide.take_up_next();
        guide
    }

    fn take_up_next(&mut self) {
        self.doing = Findings::of(&self.brief).next;
        if let Some((question, task)) = &self.doing {
            // Pairs begin with each side in turn, so that a steady drift of the host cancels.
            let is_with = *task == Task::Compare || self.brief.log.about(question).count() % 2 == 1;
            self.order(is_with);
        }
    }

    fn order(&mut self, is_with: bool) {
        let Some((question, task)) = &self.doing else {
            return;
        };
        let on = if is_with {
            question.all_on()
        } else {
            question.base.clone()
        };
        tracing::debug!("the tryout's next task is {task:?}, with {on:?}");
        (self.is_with, self.number) = (is_with, self.number + 1);
        self.stopwatch = stopwatch(self.setting, *task);
        self.unsent = Some(TryoutOrder {
            order: self.number,
            on,
            task: *task,
        });
    }

    fn note(&mut self, found: Found) {
        if let Some((question, _)) = self.doing.take() {
            self.brief.log.entries.push(Entry { question, found });
            self.take_up_next();
        }
    }

    pub fn compared(&mut self, compared: Compared) {
        self.note(Found::Compared(compared));
    }

    /// The job has died or hung, and what it was trying takes the blame.
    pub fn failed(&mut self) {
        self.note(Found::Failed);
    }

    fn has_real_batches(&self) -> bool {
        matches!(self.doing, Some((_, Task::Loader | Task::Epochs)))
    }

    /// Takes one batch of a step that accumulates.
    pub fn push_batch(&mut self, line: &Line) {
        let t = line.t.unwrap_or(0.0).max(self.batch_clock);
        let seconds = t - std::mem::replace(&mut self.batch_clock, t);
        if self.has_real_batches() {
            self.new_shapes.push_batch(line, seconds);
        }
    }

    pub fn push(&mut self, line: &Line) {
        let t = line.t.unwrap_or(0.0).max(self.clock);
        let seconds = t - std::mem::replace(&mut self.clock, t) - line.paused.unwrap_or(0.0);
        self.batch_clock = t;
        let is_left_out = self.has_real_batches() && self.new_shapes.leaves_out(line, seconds);
        // A turn's first step is not timed as the others are.
        if is_left_out && self.stopwatch.has_begun() {
            return;
        }
        let Some((_, task)) = self
            .doing
            .as_ref()
            .filter(|_| line.order == Some(self.number.into()))
        else {
            return;
        };
        let step = Step {
            seconds: seconds.max(f64::EPSILON),
            // Batches of text differ in length, so their real tokens count.
            samples: line.tokens.or(line.samples).unwrap_or(0.0),
            batches: line.batches.unwrap_or(1.0).max(1.0),
            wait: line.wait.unwrap_or(0.0),
            ..Step::default()
        };
        let Some(mut turn) = self.stopwatch.push(step) else {
            return;
        };
        if let (Task::Epochs, Some(batches)) = (task, self.epoch_batches) {
            let start = turn.first_step_seconds - step.batches * turn.reading.seconds;
            turn.reading.seconds += start.max(0.0) / batches.max(1) as f64;
        }
        match (self.partner.take(), self.is_with) {
            (None, is_with) => {
                self.partner = Some(turn);
                self.order(!is_with);
            }
            (Some(without), true) => self.note(Found::Pair {
                with: turn,
                without,
            }),
            (Some(with), false) => self.note(Found::Pair {
                with,
                without: turn,
            }),
        }
    }

    /// The order that the job has yet to be given.
    pub fn take_order(&mut self) -> Option<TryoutOrder> {
        self.unsent.take()
    }

    /// `None` once it is over.
    pub fn question(&self) -> Option<&Question> {
        self.doing.as_ref().map(|(question, _)| question)
    }

    pub fn clock(&self) -> f64 {
        self.clock
    }

    /// What this start has added.
    pub fn log(&self) -> Log {
        Log {
            job: self.brief.log.job.clone(),
            entries: self.brief.log.entries[self.earlier_entries..].to_vec(),
        }
    }
}

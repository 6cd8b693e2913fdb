//! Follows a process in which speed-ups are tried, and concludes its trial.

use orchestrate_protocol::events::{Event, Note};
use orchestrate_protocol::speedups::TryoutOrder;

use crate::conclude::{Evidence, conclude};
use crate::failure::ProcessEnd;
use crate::job::Job;
use crate::measure::Meter;
use crate::observer::{Observer, ObserverState};
use crate::outcome::{Outcome, Speed};
use crate::scouting::setting_of;
use crate::search::Assignment;
use crate::trial::{FORMAT_VERSION, Purpose, Trial};
use crate::tryout::{Brief, Guide, Log};

/// The probe makes its offers after three steps. A job that is far beyond that has no probe.
const MOST_STEPS_BEFORE_OFFERS: u64 = 50;

pub struct TryoutTrial<'a> {
    assignment: &'a Assignment,
    brief: &'a Brief,
    meter: Meter,
    guide: Option<Guide>,
    steps: u64,
}

impl<'a> TryoutTrial<'a> {
    pub fn new(assignment: &'a Assignment, brief: &'a Brief) -> Self {
        Self {
            assignment,
            brief,
            meter: Meter::new(assignment.rule, assignment.cell.num_workers),
            guide: None,
            steps: 0,
        }
    }

    pub fn take_order(&mut self) -> Option<TryoutOrder> {
        self.guide.as_mut()?.take_order()
    }

    /// What an interrupted tryout has learnt, if anything.
    pub fn interrupted(&self) -> Option<Trial> {
        let guide = self.guide.as_ref()?;
        let log = guide.log();
        (!log.entries.is_empty()).then(|| Trial {
            format_version: FORMAT_VERSION,
            purpose: Purpose::Tryout,
            outcome: Outcome::of(&self.assignment.cell),
            wall_seconds: guide.clock(),
            tryout: Some(Box::new(log)),
            ..Trial::default()
        })
    }

    pub fn conclude(mut self, job: &Job, evidence: &Evidence) -> Trial {
        let caught = self.meter.caught.failure(false).cloned();
        let mut trial = conclude(job, self.assignment, evidence, self.meter);
        if matches!(evidence.end, ProcessEnd::Measured | ProcessEnd::Exited(0)) {
            trial.outcome.result = caught.map_or(Ok(Speed::default()), Err);
        }
        if let Some(guide) = self.guide.as_mut().filter(|_| !trial.outcome.succeeded()) {
            guide.failed();
        }
        trial.tryout = Some(Box::new(
            self.guide.as_ref().map_or_else(Log::default, Guide::log),
        ));
        trial
    }
}

impl Observer for TryoutTrial<'_> {
    fn push(&mut self, event: Event) -> bool {
        match (event, &mut self.guide) {
            (Event::Step(line), guide) => {
                self.steps += 1;
                if let Some(guide) = guide {
                    guide.push(&line);
                }
            }
            (Event::Note(Note::Batch, line), Some(guide)) => guide.push_batch(&line),
            (Event::Note(Note::Batch, _), None) => {}
            (Event::Note(Note::Offers(offers), _), None) => {
                let (setting, epoch) = (
                    setting_of(&self.assignment.cell),
                    self.meter.facts.epoch_batches,
                );
                self.guide = Some(Guide::new(self.brief.clone(), offers, setting, epoch));
            }
            (Event::Note(Note::Compared(compared), _), Some(guide)) => guide.compared(*compared),
            (note, _) => return self.meter.push(note),
        }
        true
    }

    fn state(&self) -> ObserverState {
        let is_done = match &self.guide {
            Some(guide) => guide.question().is_none(),
            None => self.steps > MOST_STEPS_BEFORE_OFFERS && !self.meter.probe_loaded,
        };
        ObserverState {
            steps: self.steps,
            probe_loaded: self.meter.probe_loaded,
            is_over: is_done || self.meter.caught.failure(false).is_some(),
            ..ObserverState::default()
        }
    }

    fn live_rate(&self) -> Option<f64> {
        None
    }

    fn speedups(&self) -> Option<&[String]> {
        Some(&self.guide.as_ref()?.question()?.added)
    }
}

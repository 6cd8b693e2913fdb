//! Follows a process that is asked to scout, and concludes its trial. A job that turns out unable to is
//! measured as any other trial, so that its start is not wasted.

use orchestrate_protocol::checks::CheckOrder;
use orchestrate_protocol::events::{Event, Note};
use orchestrate_protocol::scout::{Obstacle, OrderLine, ScoutFacts};
use orchestrate_protocol::status::Cause;

use crate::cell::Cell;
use crate::checking::Allowance;
use crate::conclude::{Evidence, conclude};
use crate::failure::{Caught, ProcessEnd, handling};
use crate::job::Job;
use crate::knobs;
use crate::measure::Meter;
use crate::model::Setting;
use crate::observer::{Observer, ObserverState};
use crate::outcome::{Outcome, Speed};
use crate::scout::{Brief, Guide, Order, director};
use crate::search::Assignment;
use crate::training::checkpointing_axes;
use crate::trial::{FORMAT_VERSION, Purpose, Trial, useful_workers};

/// About how long a confirmation trains. A budget must leave room for it, and for its start.
const CONFIRMATION_SECONDS: f64 = 8.0;

pub struct ScoutTrial<'a> {
    job: &'a Job,
    assignment: &'a Assignment,
    brief: &'a Brief,
    /// What was left of the run's budget when the process started.
    budget_left: Option<f64>,
    meter: Meter,
    /// From when the job says that it is scouting.
    guide: Option<Guide>,
    obstacle: Option<Obstacle>,
    /// When the latest step before that ended.
    clock: f64,
    scouted_steps: u64,
}

/// Whether the probe is to leave this value as the script has it, until the scout takes over. The script's
/// own setting is the likeliest to run, and has to be measured anyway.
pub fn starts_with_own(job: &Job, assignment: &Assignment, name: &str) -> bool {
    assignment.own_setting_first && !job.reports_itself() && !job.takes(name)
}

impl<'a> ScoutTrial<'a> {
    pub fn new(
        job: &'a Job,
        assignment: &'a Assignment,
        brief: &'a Brief,
        budget_left: Option<f64>,
    ) -> Self {
        let reports_itself = job.is_worker() || job.reports_itself();
        Self {
            job,
            assignment,
            brief,
            budget_left,
            meter: Meter::new(assignment.rule, assignment.cell.num_workers),
            guide: None,
            obstacle: reports_itself.then_some(Obstacle::ReportsItself),
            clock: 0.0,
            scouted_steps: 0,
        }
    }

    pub fn take_order(&mut self) -> Option<OrderLine> {
        self.guide.as_mut()?.take_order()
    }

    fn learn(&mut self, mut facts: ScoutFacts) {
        // A value that the script was given is not the user's own.
        if self.job.takes("batch") {
            facts.own_batch_size = None;
        }
        if self.job.takes("workers") {
            // A job that uses fewer than it was given would do so with any more.
            let given = self.assignment.cell.num_workers;
            let fewer = facts.own_num_workers.take().filter(|&used| used < given);
            facts.most_workers = facts.most_workers.or(fewer);
        }
        self.meter.facts.most_workers = facts.most_workers.or(self.meter.facts.most_workers);
        facts.most_workers = facts.most_workers.map(|it| it.max(self.brief.workers[0]));
        facts.sharing_ranks = self.meter.facts.sharing_ranks;
        if self.job.takes("accumulate") {
            facts.own_accumulate = None;
        }
        if let Some(guide) = &mut self.guide {
            guide.learn_knobs(self.meter.knobs.as_deref());
            return guide.learn(&facts);
        }
        let mut brief = self.brief.clone();
        brief.keeping = brief.keeping.given(self.meter.knobs.as_deref());
        brief.workers = knobs::workable(self.meter.knobs.as_deref(), &brief.workers);
        // Half of the rest, as the turns that the answer cannot do without may take longer.
        let for_turns = |left: f64| (left - 2.0 * self.clock - CONFIRMATION_SECONDS).max(0.0) / 2.0;
        brief.log.budget_seconds = self.budget_left.map(for_turns);
        self.guide = Some(Guide::new(brief, &facts, self.clock));
    }

    fn meet_rank(&mut self, rank: Event) {
        self.meter.push(rank);
        if self.meter.some_ranks_load_nothing() {
            self.obstacle = Some(Obstacle::Ranks);
        }
        if self.guide.is_some() {
            self.learn(ScoutFacts::default());
        }
    }

    /// What an interrupted scout has learnt, if anything.
    pub fn interrupted(&self) -> Option<Trial> {
        let log = self.guide.as_ref()?.log();
        let spent: f64 = log.turns.iter().map(|turn| turn.spent_seconds).sum();
        (!log.turns.is_empty()).then(|| Trial {
            format_version: FORMAT_VERSION,
            purpose: Purpose::Scout,
            asked_to_scout: true,
            speedups: self.assignment.speedup_names(),
            outcome: Outcome::of(&self.assignment.cell),
            wall_seconds: self.clock + spent,
            scout: Some(Box::new(log)),
            knobs: self.meter.knobs.clone(),
            facts: self.meter.facts.clone(),
            diverted: self.meter.diverted.iter().cloned().collect(),
            ..Trial::default()
        })
    }

    pub fn conclude(self, evidence: &Evidence) -> Trial {
        let caught = self.meter.caught.clone();
        let mut trial = conclude(self.job, self.assignment, evidence, self.meter);
        trial.not_scouted = self.obstacle;
        trial.asked_to_check = false;
        match &self.guide {
            Some(guide) => conclude_scout(&mut trial, guide, &evidence.end, &caught),
            None => conclude_cell(&mut trial, self.job, self.assignment, self.brief),
        }
        trial
    }
}

fn conclude_scout(trial: &mut Trial, guide: &Guide, end: &ProcessEnd, caught: &Caught) {
    let mut log = guide.log();
    (trial.purpose, trial.motive) = (Purpose::Scout, None);
    (trial.facts.own_batch_size, trial.facts.own_num_workers) =
        (log.job.own_batch_size, log.job.own_num_workers);
    let outcome = &mut trial.outcome;
    (outcome.asked, outcome.warmup_steps, outcome.measure_steps) = (None, None, None);
    if guide.order_in_force().is_none() {
        // Whatever ends its closing check, the turns are done.
        outcome.result = Ok(Speed::default());
    } else if matches!(end, ProcessEnd::Measured | ProcessEnd::Exited(0)) {
        outcome.result = caught
            .failure(false)
            .cloned()
            .map_or(Ok(Speed::default()), Err);
    }
    if let (Some(cause), Some(mut order)) = (outcome.cause(), guide.order_in_force()) {
        // The job may not have got to the newest order yet.
        order.setting.batch = caught.batch_size().unwrap_or(order.setting.batch);
        (outcome.batch_size, outcome.num_workers) = (order.setting.batch, order.setting.workers);
        match wall(cause, order, guide.brief()) {
            // The winner stands, and only the other way of checkpointing is ruled out.
            _ if order.is_about_checkpointing() => {
                outcome.axes = checkpointing_axes(log.job.checkpointing != Some(true));
            }
            Some(wall) => log.walls.push(wall),
            None if cause == Cause::TooSlow => {}
            None => _ = trial.not_scouted.get_or_insert(Obstacle::Died),
        }
    }
    if *end == ProcessEnd::Exited(0) && log.turns.len() < 2 {
        trial.not_scouted.get_or_insert(Obstacle::EndsEarly);
    }
    trial.scout = Some(Box::new(log));
}

/// The least setting that a death rules out, unless smaller settings would die as well.
fn wall(cause: Cause, order: Order, brief: &Brief) -> Option<Setting> {
    let Setting { batch, workers } = order.setting;
    let replayed = brief.replayed();
    let is_new_height = replayed.len() > 1 && replayed.iter().all(|&done| done < batch);
    // A kernel whose index overflows reads memory that is not its own, and may get away with that for a while.
    let smaller_trained = brief
        .log
        .real_turns()
        .any(|it| it.order.setting.batch < batch);
    let is_height = is_new_height || smaller_trained && replayed.iter().all(|&done| done <= batch);
    match cause {
        Cause::GpuOom => Some(Setting::new(batch, 0)),
        _ if handling(cause).host_ran_out && workers > 0 => Some(order.setting),
        Cause::HostOom if order.replays() => Some(Setting::new(batch, 0)),
        Cause::TooSlow => None,
        _ => is_height.then_some(Setting::new(batch, 0)),
    }
}

/// The trial counts for the cell that really ran, where the script was left its own values.
fn conclude_cell(trial: &mut Trial, job: &Job, assignment: &Assignment, brief: &Brief) {
    let (facts, asked) = (&mut trial.facts, &assignment.cell);
    let mut cell: Cell = asked.clone();
    if job.lacks_loader(facts) {
        trial.not_scouted.get_or_insert(Obstacle::NoLoader);
        if !job.takes("workers") && brief.workers[0] == 0 {
            cell.num_workers = 0;
        }
    } else if let Some((batch, workers)) = facts.batch_size.zip(facts.num_workers) {
        if starts_with_own(job, assignment, "batch") {
            (cell.batch_size, facts.own_batch_size) = (batch, Some(batch));
        }
        if starts_with_own(job, assignment, "workers") {
            (cell.num_workers, facts.own_num_workers) = (workers, Some(workers));
        }
        if cell != *asked {
            (trial.purpose, trial.motive) = (Purpose::Baseline, None);
        }
    }
    trial.outcome.asked = (cell != trial.outcome.ran()).then(|| Box::new(cell));
    if trial.outcome.succeeded() {
        trial.not_scouted.get_or_insert(Obstacle::Unsupported);
    }
}

impl Observer for ScoutTrial<'_> {
    fn push(&mut self, event: Event) -> bool {
        match (event, &mut self.guide) {
            // A failure has ended the turn.
            (Event::Step(_), Some(_)) if self.meter.caught.failure(false).is_some() => {}
            (Event::Step(line), Some(guide)) => {
                guide.learn(&ScoutFacts {
                    useful_workers: useful_workers(&self.meter.facts, Some(&self.meter.costs)),
                    ..ScoutFacts::default()
                });
                self.scouted_steps += 1;
                guide.push(&line);
            }
            (Event::Note(Note::Batch, line), Some(guide)) => {
                self.scouted_steps += 1;
                guide.push_batch(&line);
            }
            (Event::Step(line), None) => {
                self.clock = line.t.unwrap_or(self.clock);
                return self.meter.push(Event::Step(line));
            }
            (Event::Note(Note::Scouting(facts), _), _) => self.learn(facts),
            (Event::Note(Note::CannotScout { reason }, _), _) => self.obstacle = Some(reason),
            (rank @ Event::Note(Note::Rank { .. }, _), _) => self.meet_rank(rank),
            (note, _) => return self.meter.push(note),
        }
        true
    }

    fn state(&self) -> ObserverState {
        let state = self.meter.state();
        let Some(guide) = &self.guide else {
            return state;
        };
        ObserverState {
            steps: state.steps + self.scouted_steps,
            is_measuring: false,
            is_over: self.obstacle.is_some()
                || self.meter.caught.failure(false).is_some()
                || guide.order_in_force().is_none(),
            ..state
        }
    }

    fn live_rate(&self) -> Option<f64> {
        let Some(guide) = &self.guide else {
            return self.meter.live_rate();
        };
        let log = &guide.brief().log;
        Some(log.real_turns().next_back()?.reading.rate() * log.ranks())
    }

    fn setting(&self) -> Option<Setting> {
        Some(self.guide.as_ref()?.order_in_force()?.setting)
    }

    fn check_order(&self, allowance: Allowance) -> Option<CheckOrder> {
        let guide = self.guide.as_ref()?;
        let is_done = self.obstacle.is_none() && guide.order_in_force().is_none();
        let winner = director::winner(guide.brief()).filter(|_| is_done)?;
        let step_seconds = guide.brief().model()?.seconds(winner);
        Some(allowance.order(step_seconds, Some(winner.batch)))
    }
}

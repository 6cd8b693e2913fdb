//! What a run shows while it works: what it is doing and about how long is left, and a line for each trial.
//!
//! A terminal gets a live bar. A log file gets the same words now and then, more seldom as the run goes on.

mod trial;

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use orchestrate_common::say;
use orchestrate_core::forecast::{Clock, Forecast};
use orchestrate_core::observer::Observer;
use orchestrate_core::rank::{Choice, eligible};
use orchestrate_core::results::Results;
use orchestrate_core::schedule::trials_left;
use orchestrate_core::scouting::{cell_of, setting_of};
use orchestrate_core::text;
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_store::{Folder, Manifest};

pub use trial::{plan_of, title};

const REDRAW: Duration = Duration::from_millis(200);
/// The pause between a log's lines is a quarter of the time so far, within these seconds.
const LOG_EVERY: (f64, f64) = (10.0, 300.0);
/// A job that takes this many seconds to its first step is told so.
const SLOW_START: f64 = 15.0;
const BAR_STEPS: u64 = 1000;

/// The trials that are at work.
#[derive(Clone, Default)]
pub struct Work {
    /// Empty for a scout, whose setting is not its cell.
    pub title: String,
    pub purpose: Purpose,
    pub at_once: usize,
}

pub struct Progress {
    bar: ProgressBar,
    work: Work,
    /// "your script", or what else is run.
    subject: &'static str,
    /// Whether the job may never show a step.
    is_silent: bool,
    /// (this trial's number, about how many there will be).
    place: (usize, usize),
    best: Option<String>,
    forecast: Option<Forecast>,
    first_step_at: Option<f64>,
    deadline: Option<Instant>,
    has_told_of_slow_start: bool,
    began: Instant,
    trial_began: Instant,
    drawn_at: Instant,
    logged_at: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        let template = "{spinner:.cyan} {wide_msg}\n  {bar:24.cyan} {prefix}";
        let style = ProgressStyle::with_template(template).expect("the template is fixed");
        let bar = ProgressBar::new(BAR_STEPS).with_style(style.progress_chars("━╸─"));
        let now = Instant::now();
        Self {
            bar: say::pin(bar),
            work: Work::default(),
            subject: "",
            is_silent: false,
            place: (0, 0),
            best: None,
            forecast: None,
            first_step_at: None,
            deadline: None,
            has_told_of_slow_start: false,
            began: now,
            trial_began: now,
            drawn_at: now,
            logged_at: now,
        }
    }
}

/// No finer than a forecast is good for.
fn time_left(seconds: f64) -> String {
    match seconds {
        ..1.0 => "nearly done".into(),
        ..90.0 => format!("about {} s left", (seconds / 5.0).ceil() * 5.0),
        ..3570.0 => format!("about {:.0} min left", seconds / 60.0),
        _ => format!(
            "about {} left",
            text::duration((seconds / 600.0).round() * 600.0)
        ),
    }
}

fn best_so_far(results: &Results, Manifest { plan, .. }: &Manifest) -> Option<String> {
    let cells = eligible(results, plan, |result| {
        plan.mode.ranks_cells() && plan.space.contains(&result.cell)
    });
    let best = Choice::of(&cells, plan.tolerance)?.best;
    let setting = cell_of(setting_of(&best.cell));
    Some(format!("best so far: {setting}"))
}

impl Progress {
    pub fn begin(
        &mut self,
        work: &Work,
        results: &Results,
        manifest: &Manifest,
        budget_left: Option<f64>,
    ) {
        let Manifest { job, plan, .. } = manifest;
        let (done, left) = (
            results.all_trials().count(),
            trials_left(results, plan).max(1),
        );
        self.place = (done + 1, done + left);
        self.work = work.clone();
        self.subject = if job.is_worker() {
            "the worker"
        } else {
            "your script"
        };
        self.is_silent = job.has_placeholder("output");
        (self.trial_began, self.first_step_at) = (Instant::now(), None);
        self.deadline = budget_left.and_then(|left| {
            Instant::now().checked_add(Duration::try_from_secs_f64(left.max(0.0)).ok()?)
        });
        self.forecast = Forecast::of(results, plan, work.purpose, work.at_once);
        if !self.bar.is_hidden() {
            self.best = best_so_far(results, manifest);
            self.draw(&self.starting());
        }
    }

    fn starting(&self) -> String {
        let verb = if self.is_silent {
            "running"
        } else {
            "starting"
        };
        format!("{} is {verb}", self.subject)
    }

    pub fn update(&mut self, observer: &dyn Observer) {
        if self.drawn_at.elapsed() < REDRAW {
            return;
        }
        if self.work.at_once > 1 {
            return self.draw(&format!("{} slots busy", self.work.at_once));
        }
        let (state, elapsed) = (observer.state(), self.trial_began.elapsed().as_secs_f64());
        if state.steps > 0 && self.first_step_at.is_none() {
            self.first_step_at = Some(elapsed);
            self.tell_of_slow_start(elapsed);
        }
        if let Some(names) = observer.speedups() {
            return self.draw(&format!("now {}", names.join(", ")));
        }
        let doing = match (observer.setting(), observer.live_rate().map(text::figure)) {
            _ if state.is_checking => "checking what a long run would meet".into(),
            (Some(setting), _) => {
                format!(
                    "comparing settings inside {}, now {}",
                    self.subject,
                    cell_of(setting)
                )
            }
            (None, Some(rate)) if state.is_measuring => format!("{rate} samples/s, measuring"),
            (None, Some(rate)) => format!("{rate} samples/s, warming up"),
            _ if state.steps > 0 => "warming up".into(),
            _ if self.is_silent || elapsed < LOG_EVERY.0 / 2.0 => self.starting(),
            _ => format!("{}, with no step yet", self.starting()),
        };
        self.draw(&doing);
    }

    fn tell_of_slow_start(&mut self, seconds: f64) {
        if seconds >= SLOW_START && !std::mem::replace(&mut self.has_told_of_slow_start, true) {
            let again = match self.place {
                (this, last) if this < last => ", and may take as long at each further start",
                _ => "",
            };
            say::note(&format!(
                "{} took {} to its first step. That is its own start-up{again}.",
                self.subject,
                text::duration(seconds)
            ));
        }
    }

    /// The words for what is left, and the share of the run that is done.
    fn outlook(&self) -> (String, f64) {
        let clock = Clock {
            elapsed: self.trial_began.elapsed().as_secs_f64(),
            first_step_at: self.first_step_at,
        };
        let by_budget = self
            .deadline
            .map(|end| end.saturating_duration_since(self.drawn_at));
        let by_budget = by_budget.map(|left| left.as_secs_f64());
        let spent = self.began.elapsed().as_secs_f64();
        // Compiling, or slow steps, can make a tryout many times longer than usual.
        let is_open_ended = self.work.purpose == Purpose::Tryout
            && self.forecast.is_some_and(|it| it.is_overdue(clock));
        match (
            self.forecast.and_then(|it| it.seconds_left(clock)),
            by_budget,
        ) {
            (Some(needed), budget) => {
                let left = needed.min(budget.unwrap_or(needed));
                let words = match is_open_ended {
                    true => "the time left is known once all are tried".into(),
                    false => time_left(left),
                };
                (words, spent / (spent + left).max(f64::EPSILON))
            }
            (None, Some(left)) => (format!("{} of the budget left", text::duration(left)), 0.0),
            (None, None) if self.forecast.is_some() => {
                ("the time left is known once it takes a step".into(), 0.0)
            }
            (None, None) => ("the time left is known after one setting".into(), 0.0),
        }
    }

    pub fn draw(&mut self, state: &str) {
        self.drawn_at = Instant::now();
        let doing = match self.work.title.as_str() {
            "" => state.to_owned(),
            title => format!("{title}: {state}"),
        };
        let spent = self.began.elapsed().as_secs_f64();
        let ((left, share), so_far) = (self.outlook(), text::duration(spent));
        if !self.bar.is_hidden() {
            let best = self
                .best
                .as_ref()
                .map_or(String::new(), |best| format!("; {best}"));
            self.bar.set_position((share * BAR_STEPS as f64) as u64);
            self.bar.set_prefix(format!("{so_far}, {left}{best}"));
            self.bar.set_message(doing);
            self.bar.tick();
        } else if self.logged_at.elapsed().as_secs_f64()
            >= (spent / 4.0).clamp(LOG_EVERY.0, LOG_EVERY.1)
        {
            self.logged_at = self.drawn_at;
            say::status(&format!("  after {so_far}: {doing}; {left}"));
        }
    }

    pub fn finish(&self, trial: &Trial, folder: &Folder) {
        let (number, of) = self.place;
        say::status(&format!("[{number}/{of}] {}", trial::line(trial, folder)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_rounded() {
        let shown = [0.2, 31.0, 100.0, 3599.0, 8000.0].map(time_left);
        let times = ["35 s", "2 min", "1 h 0 min", "2 h 10 min"];
        assert_eq!(shown[0], "nearly done");
        assert_eq!(shown[1..], times.map(|time| format!("about {time} left")));
    }
}

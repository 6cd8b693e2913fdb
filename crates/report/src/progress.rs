//! What a run shows while it works: one line for each finished trial and, on a terminal, a live bar.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use orchestrate_common::files::shorten;
use orchestrate_common::say;
use orchestrate_core::cell::Cell;
use orchestrate_core::observer::Observer;
use orchestrate_core::plan::Plan;
use orchestrate_core::rank::{Choice, eligible};
use orchestrate_core::results::Results;
use orchestrate_core::schedule::trials_left;
use orchestrate_core::scouting::cell_of;
use orchestrate_core::search::Assignment;
use orchestrate_core::stats::mean;
use orchestrate_core::text;
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_store::Folder;

use crate::changes;
use crate::{figures, sanitize};

const REDRAW: Duration = Duration::from_millis(200);

pub struct Progress {
    bar: ProgressBar,
    title: String,
    at_once: usize,
    /// (this trial's number, about how many there will be).
    place: (usize, usize),
    best: String,
    expected_end: Option<Instant>,
    drawn_at: Instant,
}

pub fn title(cell: &Cell, purpose: Purpose) -> String {
    sanitize::line(&match purpose {
        Purpose::Search => cell.to_string(),
        _ => format!("{cell} ({purpose})"),
    })
}

impl Default for Progress {
    fn default() -> Self {
        let style = ProgressStyle::with_template(
            "{spinner:.cyan} {wide_msg}\n  {bar:24.cyan} {pos}/{len}  {prefix}",
        );
        let bar = ProgressBar::new(0)
            .with_style(style.expect("the template is fixed").progress_chars("━╸─"));
        Self {
            bar: say::pin(bar),
            title: String::new(),
            at_once: 0,
            place: (0, 0),
            best: String::new(),
            expected_end: None,
            drawn_at: Instant::now(),
        }
    }
}

impl Progress {
    /// For `at_once` trials under one title.
    pub fn begin(
        &mut self,
        title: &str,
        at_once: usize,
        results: &Results,
        plan: &Plan,
        budget_left: Option<f64>,
    ) {
        let (done, left) = (results.trials().count(), trials_left(results, plan).max(1));
        self.place = (done + 1, done + left);
        if self.bar.is_hidden() {
            return;
        }
        (self.title, self.at_once) = (title.to_owned(), at_once);
        let choice = Choice::of(
            &eligible(results, plan, |result| {
                plan.mode.ranks_cells() && plan.space.contains(&result.cell)
            }),
            plan.tolerance,
        );
        self.best = choice.map_or(String::new(), |Choice { best, .. }| {
            format!(
                "best {}×{} at {}/s  ",
                best.cell.batch_size,
                best.cell.num_workers,
                text::figure(best.outcome.ips().unwrap_or(0.0))
            )
        });
        let usual = mean(
            results
                .trials()
                .filter(|trial| trial.purpose != Purpose::Soak)
                .map(|trial| trial.wall_seconds),
        );
        let needed = usual.map(|usual| {
            usual * left.div_ceil(at_once.max(1)) as f64 + plan.soak_seconds.unwrap_or(0.0)
        });
        self.expected_end = needed
            .into_iter()
            .chain(budget_left)
            .reduce(f64::min)
            .map(|seconds| Instant::now() + Duration::from_secs_f64(seconds));
        self.bar.set_length(self.place.1 as u64);
        self.bar.set_position(done as u64);
        self.draw("starting");
    }

    pub fn update(&mut self, observer: &dyn Observer) {
        if self.bar.is_hidden() || self.drawn_at.elapsed() < REDRAW {
            return;
        }
        if let Some(setting) = observer.setting() {
            self.title = "Scouting".into();
            return self.draw(&cell_of(setting).to_string());
        }
        let state = match observer.live_rate().map(text::figure) {
            _ if self.at_once > 1 => format!("{} slots busy", self.at_once),
            Some(rate) if observer.state().is_measuring => format!("{rate} samples/s, measuring"),
            Some(rate) => format!("{rate} samples/s, warming up"),
            None => "starting".into(),
        };
        self.draw(&state);
    }

    pub fn draw(&mut self, state: &str) {
        self.drawn_at = Instant::now();
        let left = self.expected_end.map(|end| {
            end.saturating_duration_since(self.drawn_at)
                .as_secs_f64()
                .max(1.0)
        });
        self.bar.set_prefix(format!(
            "{}{}",
            self.best,
            left.map_or(String::new(), |left| format!(
                "about {} left",
                text::duration(left)
            ))
        ));
        self.bar.set_message(format!("{}: {state}", self.title));
        self.bar.tick();
    }

    pub fn finish(&self, trial: &Trial, folder: &Folder) {
        let outcome = &trial.outcome;
        let mut result = match outcome.failure() {
            Some(failure) => {
                let log = shorten(&folder.trial_path(&trial.id, "log"));
                let error = console::truncate_str(failure.line().unwrap_or_default(), 160, "…");
                format!("{} ({}): {error} [{log}]", outcome.status(), failure.cause)
            }
            None if trial.purpose == Purpose::Scout => {
                let turns = trial.scout.as_ref().map_or(0, |log| log.turns.len());
                format!(
                    "{} in {}",
                    text::count(turns, "turn"),
                    text::duration(trial.wall_seconds)
                )
            }
            // So few steps, or steps under the profiler, give no rate worth showing.
            _ if matches!(trial.purpose, Purpose::Memory | Purpose::Profile) => {
                figures::memory(outcome).unwrap_or("done".into())
            }
            _ => [Some(figures::rate(outcome)), figures::memory(outcome)]
                .into_iter()
                .flatten()
                .join(", "),
        };
        if outcome.stopped_early() {
            result += ", stopped early";
        }
        if let Some(why) = &outcome.disturbed {
            result += &format!(", disturbed: {why}");
        }
        if trial.discarded {
            result = changes::why_discarded(trial);
        }
        let (number, of) = self.place;
        let title = match trial.purpose {
            Purpose::Scout if outcome.succeeded() => "scout".into(),
            purpose => title(&outcome.cell(), purpose),
        };
        say::status(&format!("[{number}/{of}] {title}: {result}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Why a trial runs, how it starts and when it stops, for `-v`.
pub fn plan_of(assignment: &Assignment, may_fork: bool) -> String {
    let Assignment { purpose, rule, .. } = assignment;
    let start = match (may_fork, assignment.plain) {
        (true, _) => "is forked if the job allows it",
        (false, true) => "starts fresh, as the real run would",
        (false, false) => "starts fresh, since no trial has succeeded yet",
    };
    let mut words = format!("is a {purpose} trial, and {start}");
    if let Some(motive) = assignment.motive {
        words += &format!(". Its cell was picked as {motive:?}");
    }
    if let Some(rate) = rule.to_beat {
        words += &format!(
            ". It stops early if it is clearly below {} samples/s",
            text::figure(rate)
        );
    }
    words
}

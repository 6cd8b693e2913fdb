//! What a run shows while it works: one line for each finished trial and, on a terminal, a live bar.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use orchestrate_core::measure::Meter;
use orchestrate_core::plan::Plan;
use orchestrate_core::rank::{Choice, eligible};
use orchestrate_core::results::Results;
use orchestrate_core::search::{Assignment, trials_left};
use orchestrate_core::stats::mean;
use orchestrate_core::text;
use orchestrate_core::trial::{Purpose, Trial};

use super::{figures, say};
use crate::store::{Folder, shorten};

pub const REDRAW: Duration = Duration::from_millis(200);

/// What a station has to show while it works.
pub enum News<'a> {
    Steps(&'a Meter),
    Note(String),
}

pub struct Progress {
    bar: ProgressBar,
    title: String,
    /// (this trial's number, about how many there will be).
    place: (usize, usize),
    best: String,
    expected_end: Option<Instant>,
    drawn_at: Instant,
    noted: BTreeSet<String>,
}

fn title(cell: impl std::fmt::Display, purpose: Purpose) -> String {
    if purpose == Purpose::Search {
        text::plain(&cell.to_string())
    } else {
        text::plain(&format!("{cell} ({})", purpose.name()))
    }
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{spinner:.cyan} {wide_msg}\n  {bar:24.cyan} {pos}/{len}  {prefix}",
        );
        let bar = ProgressBar::new(0)
            .with_style(style.expect("the template is fixed").progress_chars("━╸─"));
        Self {
            bar,
            title: String::new(),
            place: (0, 0),
            best: String::new(),
            expected_end: None,
            drawn_at: Instant::now(),
            noted: BTreeSet::new(),
        }
    }

    pub fn begin(
        &mut self,
        assignment: &Assignment,
        results: &Results,
        plan: &Plan,
        budget_left: Option<f64>,
    ) {
        self.begin_many(
            &title(&assignment.cell, assignment.purpose),
            1,
            results,
            plan,
            budget_left,
        );
        self.draw("starting");
    }

    /// For `at_once` trials under one title.
    pub fn begin_many(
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
        self.title = title.to_owned();
        let choice = Choice::of(
            &eligible(results, plan, |standing| {
                plan.mode.tool().is_none() && plan.space.contains(&standing.cell)
            }),
            plan.tolerance,
        );
        self.best = choice.map_or(String::new(), |Choice { best, .. }| {
            format!(
                "best {}×{} at {}/s  ",
                best.cell.batch_size,
                best.cell.num_workers,
                text::figure(best.outcome.ips.unwrap_or(0.0))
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
    }

    pub fn show(&mut self, news: News) {
        match news {
            News::Steps(meter) => self.update(meter),
            News::Note(note) => self.note(note),
        }
    }

    /// Says it once, however many slots have it to say.
    pub fn note(&mut self, note: String) {
        if self.noted.insert(note.clone()) {
            self.aside(|| say::note(&note));
        }
    }

    fn update(&mut self, meter: &Meter) {
        if !self.bar.is_hidden() && self.drawn_at.elapsed() >= REDRAW {
            let phase = if meter.is_measuring() {
                "measuring"
            } else {
                "warming up"
            };
            self.draw(&meter.live_rate().map_or("starting".into(), |rate| {
                format!("{} samples/s, {phase}", text::figure(rate))
            }));
        }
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
        let mut result = match (outcome.cause, &outcome.error) {
            (Some(cause), Some(error)) => {
                let log = shorten(&folder.trial_path(&trial.id, "log"));
                format!(
                    "{} ({}): {} [{log}]",
                    outcome.status.name(),
                    cause.name(),
                    console::truncate_str(error, 160, "…")
                )
            }
            // So few steps, or steps under the profiler, give no rate worth showing.
            _ if matches!(trial.purpose, Purpose::Memory | Purpose::Profile) => {
                figures::memory(outcome).unwrap_or("done".into())
            }
            _ => [Some(figures::rate(outcome)), figures::memory(outcome)]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(", "),
        };
        if outcome.stopped_early {
            result += ", stopped early";
        }
        if let Some(why) = &outcome.disturbed {
            result += &format!(", disturbed: {why}");
        }
        let (number, of) = self.place;
        self.aside(|| {
            say::status(&format!(
                "[{number}/{of}] {}: {result}",
                title(outcome.cell(), trial.purpose)
            ))
        });
    }

    /// Prints above the bar.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

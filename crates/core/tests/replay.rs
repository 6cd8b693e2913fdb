//! The rule and the search, on the steps of real GPU jobs. `benchmarks/answer/record.py` writes the recordings.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use orchestrate_core::cell::Cell;
use orchestrate_core::events::{Event, Line};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::measure::{Effort, Meter, Rule};
use orchestrate_core::plan::Plan;
use orchestrate_core::rank::{Report, Scope};
use orchestrate_core::search::Assignment;
use orchestrate_core::trial::{Cause, Outcome, Trial};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Head {
    plans: Vec<Plan>,
    truth: Vec<LongRun>,
}

#[derive(Deserialize)]
struct LongRun {
    cell: (u32, u32),
    samples: f64,
    seconds: f64,
}

#[derive(Deserialize)]
struct Recording {
    trial: Trial,
    steps: Value,
}

impl Recording {
    fn steps(&self) -> impl Iterator<Item = Line> {
        (0..self.steps["took"].as_array().unwrap().len()).scan(0.0, |t, i| {
            let number = |key: &str| self.steps[key].get(i).unwrap_or(&self.steps[key]).as_f64();
            let seconds = |key: &str| number(key).map(|microseconds| microseconds / 1e6);
            *t += seconds("took")?;
            Some(Line {
                wait: seconds("wait"),
                paused: seconds("paused"),
                ready: number("ready"),
                epoch: number("epoch"),
                ..support::step_at(*t, number("samples")?)
            })
        })
    }

    /// `None` if it was stopped as a loser, and the rule now wants more of it.
    fn replay(&self, rule: Rule) -> Option<Trial> {
        let mut trial = self.trial.clone();
        let mut meter = Meter::new(rule, trial.outcome.num_workers);
        meter.facts = trial.facts.clone();
        self.steps().for_each(|step| _ = meter.push(Event::Step(step)));
        if trial.outcome.succeeded() {
            assert!(meter.fill(&mut trial.outcome));
        }
        (meter.is_over() || !self.trial.outcome.stopped_early).then_some(trial)
    }
}

struct Job {
    name: String,
    head: Head,
    recordings: Vec<Recording>,
}

impl Job {
    fn all() -> Vec<Self> {
        let read = |path: &Path| {
            let text = fs::read_to_string(path).unwrap();
            let mut lines = text.lines();
            Self {
                name: path.file_stem().unwrap().display().to_string(),
                head: serde_json::from_str(lines.next().unwrap()).unwrap(),
                recordings: lines.map(|line| serde_json::from_str(line).unwrap()).collect(),
            }
        };
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings")).unwrap();
        let jobs: Vec<Self> = files.map(|file| read(&file.unwrap().path())).collect();
        assert!(!jobs.is_empty());
        jobs
    }

    fn true_rate(&self, cell: &Cell) -> Option<f64> {
        let runs = self.head.truth.iter().filter(|run| run.cell == (cell.batch_size, cell.num_workers));
        orchestrate_core::stats::mean(runs.map(|run| run.samples / run.seconds))
    }

    /// The cell's recordings take turns. A cell without a usable one counts as failed.
    fn trial(&self, assignment: &Assignment, turn: usize) -> Trial {
        let Assignment { cell, purpose, rule, .. } = assignment;
        let of_cell = self.recordings.iter().filter(|recording| recording.trial.outcome.cell() == *cell);
        let mut replays = of_cell.filter_map(|recording| recording.replay(*rule)).cycle();
        let trial = replays.nth(turn).unwrap_or_else(|| {
            let mut outcome = Outcome::of(cell);
            outcome.fail(Cause::TooSlow, "not recorded".into());
            Trial { outcome, ..Trial::default() }
        });
        Trial { purpose: *purpose, ..trial }
    }
}

#[test]
fn the_search_recommends_a_cell_within_3_percent_of_the_best() {
    for job in Job::all() {
        for plan in &job.head.plans {
            let mut turns: BTreeMap<Cell, usize> = BTreeMap::new();
            let results = support::search(plan, |assignment| {
                let turn = turns.entry(assignment.cell.clone()).and_modify(|turn| *turn += 1).or_default();
                job.trial(assignment, *turn)
            });
            let report = Report::new(&results, plan, &Hardware::default(), Scope::default());
            let pick = report.best.unwrap().outcome.cell();
            let top = plan.space.cells().filter_map(|cell| job.true_rate(&cell)).fold(0.0, f64::max);
            let share = job.true_rate(&pick).map(|rate| rate / top);
            println!(
                "{} replayed: {pick} after {} trials, {share:.3?} of the best",
                job.name, report.trials_run
            );
            assert!(share >= Some(0.97), "{}: {pick}", job.name);
        }
    }
}

#[test]
fn intervals_hold_the_true_rate_in_90_percent_of_replays() {
    let (mut held, mut replays) = (0, 0);
    for job in Job::all() {
        for recording in job.recordings.iter().filter(|recording| recording.trial.outcome.succeeded()) {
            let Some(truth) = job.true_rate(&recording.trial.outcome.cell()) else { continue };
            let Some(trial) = recording.replay(Rule::adaptive(Effort::SEARCH)) else { continue };
            let (low, high) = trial.outcome.ips_bounds().unwrap();
            (held, replays) = (held + u32::from((low..=high).contains(&truth)), replays + 1);
        }
    }
    println!("{held} of {replays} replayed intervals hold the true rate");
    assert!(replays >= 10 && 10 * held >= 9 * replays);
}

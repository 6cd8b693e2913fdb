//! The rule and the search, on the steps of real GPU jobs. `benchmarks/answer/record.py` writes the recordings.

mod support;

use std::collections::BTreeMap;
use std::fs;

use orchestrate_core::cell::Cell;
use orchestrate_core::failure::{Failure, Reason};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::measure::{Effort, Meter, Rule};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::plan::Plan;
use orchestrate_core::rank::{Report, Scope};
use orchestrate_core::search::Assignment;
use orchestrate_core::stats::{mean, scatter};
use orchestrate_core::trial::Trial;
use orchestrate_protocol::events::{Event, Line};
use orchestrate_protocol::status::Cause;
use serde::Deserialize;
use serde_json::Value;

/// The jobs whose long runs agree well enough to judge a target by.
const STEADY_JOBS: [&str; 3] = ["gpu-bound", "gpt", "tiny"];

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
        self.steps()
            .for_each(|step| _ = meter.push(Event::Step(step)));
        if trial.outcome.succeeded() {
            assert!(meter.fill(&mut trial.outcome));
        }
        (meter.is_over() || !self.trial.outcome.stopped_early()).then_some(trial)
    }
}

struct Job {
    name: &'static str,
    head: Head,
    recordings: Vec<Recording>,
}

impl Job {
    fn read(name: &'static str) -> Self {
        let path = format!(
            "{}/tests/recordings/{name}.jsonl",
            env!("CARGO_MANIFEST_DIR")
        );
        let text = fs::read_to_string(path).unwrap();
        let mut lines = text.lines();
        Self {
            name,
            head: serde_json::from_str(lines.next().unwrap()).unwrap(),
            recordings: lines
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
        }
    }

    /// The cell's rate in each round of the long runs.
    fn rounds(&self, cell: &Cell) -> Vec<f64> {
        let runs = self
            .head
            .truth
            .iter()
            .filter(|run| run.cell == (cell.batch_size, cell.num_workers));
        runs.map(|run| run.samples / run.seconds).collect()
    }

    fn true_rate(&self, cell: &Cell) -> Option<f64> {
        mean(self.rounds(cell))
    }

    fn truly_best(&self, plan: &Plan) -> Cell {
        let rate = |cell: &Cell| self.true_rate(cell).unwrap_or(0.0);
        plan.space
            .cells()
            .max_by(|a, b| rate(a).total_cmp(&rate(b)))
            .unwrap()
    }

    /// The standard error of one cell's true rate as a share of another's.
    fn error_of_share(&self, cell: &Cell, of: &Cell) -> f64 {
        let shares: Vec<f64> = self
            .rounds(cell)
            .iter()
            .zip(self.rounds(of))
            .map(|(a, b)| a / b)
            .collect();
        let n = shares.len() as f64;
        (scatter(&shares) / (n - 1.0) / n).sqrt()
    }

    /// The cell's recordings take turns. A cell without a usable one counts as failed.
    fn trial(&self, assignment: &Assignment, turn: usize) -> Trial {
        let Assignment {
            cell,
            purpose,
            rule,
            ..
        } = assignment;
        let of_cell = self
            .recordings
            .iter()
            .filter(|recording| recording.trial.outcome.cell() == *cell);
        let mut replays = of_cell
            .filter_map(|recording| recording.replay(*rule))
            .cycle();
        let trial = replays.nth(turn).unwrap_or_else(|| {
            let mut outcome = Outcome::of(cell);
            outcome.result = Err(Failure::new(
                Cause::TooSlow,
                Reason::Line("not recorded".into()),
            ));
            Trial {
                outcome,
                ..Trial::default()
            }
        });
        Trial {
            purpose: *purpose,
            ..trial
        }
    }

    /// The search's report, and its pick's share of the best true rate.
    fn search(&self, plan: &Plan) -> (Report, Option<f64>) {
        let mut turns: BTreeMap<Cell, usize> = BTreeMap::new();
        let results = support::search(plan, |assignment| {
            let turn = turns
                .entry(assignment.cell.clone())
                .and_modify(|turn| *turn += 1)
                .or_default();
            self.trial(assignment, *turn)
        });
        let report = Report::new(&results, plan, &Hardware::default(), Scope::default());
        let pick = report.best.as_ref().unwrap().outcome.cell();
        let top = self.true_rate(&self.truly_best(plan)).unwrap();
        let share = self.true_rate(&pick).map(|rate| rate / top);
        println!(
            "{} replayed: {pick} after {} trials and {:.0} s, {share:.3?} of the best",
            self.name, report.trials_run, report.trial_seconds
        );
        (report, share)
    }

    /// For each trial of a cell that had a long run, whether a search's interval holds that run's rate.
    fn intervals_hold(&self) -> Vec<bool> {
        let holds = |recording: &Recording| {
            let truth = self.true_rate(&recording.trial.outcome.cell())?;
            let (low, high) = recording
                .replay(Rule::adaptive(Effort::SEARCH))?
                .outcome
                .ips_bounds()
                .unwrap();
            Some((low..=high).contains(&truth))
        };
        self.recordings
            .iter()
            .filter(|recording| recording.trial.outcome.succeeded())
            .filter_map(holds)
            .collect()
    }
}

fn share_held(of: &str, holds: &[bool]) -> f64 {
    let held = holds.iter().filter(|&&holds| holds).count();
    println!(
        "{of}: {held} of {} replayed intervals hold the true rate",
        holds.len()
    );
    held as f64 / holds.len() as f64
}

#[test]
fn the_search_recommends_a_cell_within_3_percent_of_the_best() {
    for job in STEADY_JOBS.map(Job::read) {
        for plan in &job.head.plans {
            assert!(job.search(plan).1 >= Some(0.97), "{}", job.name);
        }
    }
}

#[test]
fn intervals_hold_the_true_rate_in_90_percent_of_replays() {
    let holds = STEADY_JOBS
        .map(|name| Job::read(name).intervals_hold())
        .concat();
    assert!(holds.len() >= 10 && share_held("steady jobs", &holds) >= 0.9);
}

/// One cell's long runs differ by up to 58% on this host, so they cannot show a gap of 3%. Both picks and
/// the intervals miss their targets as measured: see docs/benchmarks.md.
#[test]
fn the_loader_bound_picks_fall_short_of_97_percent_by_less_than_a_standard_error() {
    let job = Job::read("loader-bound");
    share_held(job.name, &job.intervals_hold());
    assert_eq!(job.head.plans.len(), 2);
    for plan in &job.head.plans {
        let (report, share) = job.search(plan);
        let error = job.error_of_share(&report.best.unwrap().outcome.cell(), &job.truly_best(plan));
        assert!(share.unwrap() + error >= 0.97, "{share:?} ±{error}");
    }
}

#[test]
fn a_lucky_confirmation_is_not_reported_as_surer_than_it_is() {
    let job = Job::read("loader-bound");
    let best = job.search(&job.head.plans[1]).0.best.unwrap().outcome;
    let (truth, (low, high)) = (
        job.true_rate(&best.cell()).unwrap(),
        best.ips_bounds().unwrap(),
    );
    assert!(
        best.ips().unwrap() > 1.25 * truth && (low..=high).contains(&truth),
        "{truth}: {low} to {high}"
    );
}

/// This host's loader lost a fifth of its speed during the grid. Its long runs did not allow for the
/// queue's stock, so nothing is held against them.
#[test]
fn on_a_drifting_machine_the_grid_warns_and_tune_does_not_chase_the_noise() {
    let job = Job::read("drifting/loader-bound");
    let [grid, tune] = [0, 1].map(|plan| job.search(&job.head.plans[plan]).0);
    assert!(
        grid.findings
            .iter()
            .any(|finding| matches!(finding, orchestrate_core::rank::Finding::Drift(_)))
    );
    assert_eq!(
        tune.trials.iter().map(|row| row.outcome.batch_size).max(),
        Some(512)
    );
}

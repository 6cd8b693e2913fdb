//! The rule and the search, on the steps of real GPU jobs. `benchmarks/answer/record.py` writes the recordings.

mod support;

use std::collections::BTreeMap;
use std::fs;

use orchestrate_core::cell::Cell;
use orchestrate_core::failure::{Failure, Reason};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::measure::{Effort, Meter, Rule};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::rank::{Report, Scope};
use orchestrate_core::search::Assignment;
use orchestrate_core::stats::mean;
use orchestrate_core::trial::Trial;
use orchestrate_protocol::events::{Event, Line};
use orchestrate_protocol::status::Cause;
use serde::Deserialize;
use serde_json::Value;

const JOBS: [&str; 4] = ["loader-bound", "gpu-bound", "gpt", "tiny"];
/// The loader-bound job's 54 cells, each with a new interpreter and 400 steps: see docs/benchmarks.md.
const USUAL_SECONDS: f64 = 4728.0;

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
    fn len(&self) -> usize {
        self.steps["took"].as_array().unwrap().len()
    }

    /// Feeds these steps to a meter until it has enough. Also returns the seconds that they took.
    fn play(&self, rule: Rule, order: impl Iterator<Item = usize>) -> (Meter, f64) {
        let (mut meter, mut t) = (Meter::new(rule, self.trial.outcome.num_workers), 0.0);
        meter.facts = self.trial.facts.clone();
        for i in order {
            if meter.is_over() {
                break;
            }
            let number = |key: &str| self.steps[key].get(i).unwrap_or(&self.steps[key]).as_f64();
            let seconds = |key: &str| number(key).map(|microseconds| microseconds / 1e6);
            t += seconds("took").unwrap();
            meter.push(Event::Step(Line {
                wait: seconds("wait"),
                paused: seconds("paused"),
                ready: number("ready"),
                epoch: number("epoch"),
                ..support::step_at(t, number("samples").unwrap())
            }));
        }
        (meter, t)
    }

    /// The figures come from recorded steps alone. Where the rule wants more than those, the time that
    /// it would take is found by repeating the last measured ones.
    fn replay(&self, rule: Rule) -> Trial {
        let (mut trial, all) = (self.trial.clone(), self.len());
        if !trial.outcome.succeeded() {
            return trial;
        }
        assert!(self.play(rule, 0..all).0.fill(&mut trial.outcome));
        let measured = trial.outcome.measure_steps.unwrap() as usize;
        let again = (all - measured..all).cycle();
        let took = self.steps["took"].as_array().unwrap().iter();
        let recorded = took.filter_map(Value::as_f64).sum::<f64>() / 1e6;
        trial.wall_seconds += self.play(rule, (0..all).chain(again)).1 - recorded;
        trial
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

    /// The cell's recordings take turns. A cell without one counts as failed.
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
        let mut replays = of_cell.map(|recording| recording.replay(*rule)).cycle();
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

    /// The report of a grid over the recorded cells, and its pick's share of the best true rate. `tune` cannot
    /// be replayed: it would ask for cells and turns that were never run.
    fn search(&self, plan: &Plan) -> (Report, Option<f64>) {
        let plan = &Plan {
            mode: Mode::Grid,
            ..plan.clone()
        };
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
            let outcome = recording.replay(Rule::adaptive(Effort::SEARCH)).outcome;
            outcome.succeeded().then(|| !outcome.contradicts(truth))
        };
        self.recordings.iter().filter_map(holds).collect()
    }
}

fn assert_picks_are_within_3_percent(name: &'static str) {
    let job = Job::read(name);
    let shares: Vec<_> = job
        .head
        .plans
        .iter()
        .map(|plan| job.search(plan).1)
        .collect();
    let is_right = |share: &Option<f64>| share.is_some_and(|share| share >= 0.97);
    assert!(shares.iter().all(is_right), "{name}: {shares:?}");
}

#[test]
fn the_search_recommends_a_cell_within_3_percent_of_the_best() {
    for name in ["gpu-bound", "gpt", "tiny"] {
        assert_picks_are_within_3_percent(name);
    }
}

#[test]
#[ignore = "MISSES ITS TARGET: see docs/benchmarks.md"]
fn so_it_does_on_the_loader_bound_job() {
    assert_picks_are_within_3_percent("loader-bound");
}

#[test]
fn intervals_hold_the_true_rate_in_90_percent_of_each_jobs_replays() {
    for job in JOBS.map(Job::read) {
        let holds = job.intervals_hold();
        let held = holds.iter().filter(|&&holds| holds).count();
        println!("{}: {held} of {} intervals hold", job.name, holds.len());
        assert!(holds.len() >= 5 && 10 * held >= 9 * holds.len());
    }
}

#[test]
fn the_recommended_cells_interval_holds_its_true_rate() {
    for job in JOBS.map(Job::read) {
        for plan in &job.head.plans {
            let best = job.search(plan).0.best.unwrap().outcome;
            let truth = job.true_rate(&best.cell()).unwrap();
            assert!(!best.contradicts(truth), "{truth}: {best:?}");
        }
    }
}

#[test]
#[ignore = "MISSES ITS TARGET: see docs/benchmarks.md"]
fn the_loader_bound_grid_takes_20_times_less_than_the_usual_method() {
    let job = Job::read("loader-bound");
    let times = USUAL_SECONDS / job.search(&job.head.plans[0]).0.trial_seconds;
    assert!(times >= 20.0, "{times:.1}");
}

/// This host's loader lost a fifth of its speed during the grid. Its long runs did not allow for the
/// queue's stock, so nothing is held against them.
#[test]
fn on_a_drifting_machine_the_grid_warns() {
    let job = Job::read("drifting/loader-bound");
    let grid = job.search(&job.head.plans[0]).0;
    assert!(
        grid.findings
            .iter()
            .any(|finding| matches!(finding, orchestrate_core::rank::Finding::Drift(_)))
    );
}

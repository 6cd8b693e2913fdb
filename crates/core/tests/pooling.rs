//! How a cell's runs make its rate and interval, and a grid on a host or a job that will not hold still.

mod support;

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;
use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::outcome::{Caveat, Outcome, Speed};
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::rank::{Finding, Report, Row, Scope};
use orchestrate_core::results::Results;
use orchestrate_core::schedule;
use orchestrate_core::search::{Assignment, Next};
use orchestrate_core::trial::Purpose::{Confirmation, Search, Soak};
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_protocol::events::Line;
use support::{measure, plan, search, step_at};

/// The rules were developed on lower ones.
const SEEDS: Range<u64> = 2_000_000..2_000_100;

fn report(results: &Results, plan: &Plan) -> Report {
    Report::new(results, plan, &Hardware::default(), Scope::default())
}

/// Each run is its batch, its purpose and its rate, give or take 1.
fn rows(runs: &[(u32, Purpose, f64)]) -> Vec<Row> {
    let trials = runs.iter().map(|&(batch, purpose, ips)| Trial {
        purpose,
        outcome: Outcome::new(&Cell::new(batch, 0), Ok(Speed::of(ips, Some(1.0)))),
        ..Trial::default()
    });
    let results = Results::new(trials.collect(), &Default::default());
    report(&results, &plan(Mode::Grid, 16, 0)).trials
}

#[test]
fn the_rate_is_never_the_luckiest_runs_and_its_interval_reaches_them_all() {
    for (runs, rate) in [
        (&[(Search, 120.0), (Confirmation, 100.0)][..], 100.0),
        (&[(Search, 80.0), (Confirmation, 120.0)], 100.0),
        (
            &[(Search, 130.0), (Confirmation, 95.0), (Confirmation, 105.0)],
            100.0,
        ),
        (&[(Search, 100.0), (Soak, 93.0)], 100.0),
    ] {
        let runs: Vec<_> = runs
            .iter()
            .map(|&(purpose, ips)| (8, purpose, ips))
            .collect();
        let outcome = &rows(&runs)[0].outcome;
        assert_eq!(outcome.ips(), Some(rate));
        assert!(runs.iter().all(|run| !outcome.contradicts(run.2)));
    }
}

#[test]
fn a_cell_that_ran_once_is_no_surer_than_the_others_repeats_allow() {
    let margin = |again| {
        let runs = [
            (16, Search, 100.0),
            (16, Confirmation, again),
            (8, Search, 50.0),
        ];
        rows(&runs)[1].outcome.ips_margin().unwrap()
    };
    assert!((margin(100.0) - 0.02).abs() < 1e-9);
    assert!((0.14..0.16).contains(&margin(90.0)));
}

/// A grid of batches 32 to 128, in which no step waits. `seconds` gives a step's time by its cell,
/// its time in the trial and its time in the run.
fn grid(most_workers: u32, mut seconds: impl FnMut(&Cell, f64, f64) -> f64) -> Report {
    let (mut plan, mut began) = (plan(Mode::Grid, 128, most_workers), 0.0);
    plan.space.batch = vec![32, 64, 128];
    let results = search(&plan, |asked| {
        let steps = (0..).scan(0.0, |t, _| {
            *t += seconds(&asked.cell, *t, began + *t);
            Some(Line {
                wait: Some(0.0),
                ..step_at(*t, asked.cell.batch_size.into())
            })
        });
        let (outcome, wall_seconds) = measure(&asked.cell, asked.rule, steps);
        began += wall_seconds;
        Trial {
            purpose: asked.purpose,
            outcome,
            wall_seconds,
            ..Trial::default()
        }
    });
    report(&results, &plan)
}

fn step_seconds(cell: &Cell) -> f64 {
    0.01 + 0.0005 * f64::from(cell.batch_size)
}

fn true_rate(cell: &Cell) -> f64 {
    f64::from(cell.batch_size) / step_seconds(cell)
}

#[test]
fn a_host_that_drifts_earns_no_workers_and_an_interval_that_holds() {
    let (mut lean, mut held, mut right) = (0, 0, 0);
    for seed in SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (phase, period) = (rng.f64(), 30.0 + 60.0 * rng.f64());
        let best = grid(8, |cell, _, clock| {
            let speed = 1.0 + 0.25 * (TAU * (phase + clock / period)).sin();
            step_seconds(cell) * (0.98 + 0.04 * rng.f64()) / speed
        });
        let best = best.best.unwrap().outcome;
        lean += u32::from(best.num_workers == 0);
        right += u32::from(best.batch_size == 128);
        held += u32::from(!best.contradicts(true_rate(&best.cell())));
    }
    println!(
        "of 100 drifting hosts: {lean} got no workers, {right} the best batch, {held} intervals held"
    );
    assert!(lean >= 90 && held >= 90);
}

#[test]
fn workers_that_do_help_are_kept_though_no_step_reports_a_wait() {
    let best = grid(2, |cell, _, _| {
        step_seconds(cell) / f64::from(10 + cell.num_workers)
    })
    .best;
    assert_eq!(best.unwrap().outcome.cell(), Cell::new(128, 2));
}

#[test]
fn rare_stalls_do_not_change_the_pick() {
    let (mut right, mut held) = (0, 0);
    for seed in SEEDS {
        let mut rng = Rng::with_seed(seed);
        // One step in 45 stalls for 2 s, whatever its batch.
        let stall = |cell: &Cell, _, _| step_seconds(cell) + 2.0 * f64::from(rng.u32(..45) == 0);
        let best = grid(0, stall).best.unwrap().outcome;
        right += u32::from(best.batch_size == 128);
        held += u32::from(!best.contradicts(128.0 / (0.074 + 2.0 / 45.0)));
    }
    println!("of 100 stalling jobs: {right} picks were right, {held} intervals held");
    assert!(right >= 90 && held >= 90);
}

#[test]
fn no_cell_loses_while_it_is_still_warming_up() {
    let report = grid(0, |cell, t, _| {
        step_seconds(cell) * (1.0 + 2.0 * (-t / 3.0).exp())
    });
    assert!(
        report
            .findings
            .contains(&Finding::Caveat(Caveat::SlowWarmUp))
    );
    for Row { outcome, .. } in &report.trials {
        assert!(
            !outcome.contradicts(true_rate(&outcome.cell())),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_script_that_ends_after_three_steps_is_never_called_confirmed() {
    let plan = plan(Mode::Grid, 16, 0);
    let results = search(&plan, |asked| {
        let steps = [1.0, 1.1, 1.2].map(|t| step_at(t, asked.cell.batch_size.into()));
        Trial {
            purpose: asked.purpose,
            outcome: measure(&asked.cell, asked.rule, steps).0,
            ..Trial::default()
        }
    });
    let report = report(&results, &plan);
    assert!(report.findings.contains(&Finding::Caveat(Caveat::TooShort)));
    assert!(!report.best.unwrap().confirmed);
}

#[test]
fn a_grid_that_is_widened_ends_with_the_same_pick_as_a_fresh_one() {
    for seed in SEEDS {
        let mut rng = Rng::with_seed(seed);
        // Each batch is faster than the last, and ties exactly from some worker count on.
        let enough: Vec<u32> = (0..10).map(|_| rng.u32(0..4)).collect();
        let trial = |asked: &Assignment| {
            let Cell {
                batch_size,
                num_workers,
                ..
            } = asked.cell;
            let lacking = enough[batch_size.ilog2() as usize].saturating_sub(num_workers);
            let speed = Speed::of(f64::from(batch_size * (8 - lacking)), None);
            Trial {
                purpose: asked.purpose,
                outcome: Outcome::new(&asked.cell, Ok(speed)),
                ..Trial::default()
            }
        };
        let mut results = Results::default();
        for batch in [16, 32, 64, 128, 256] {
            let plan = plan(Mode::Grid, batch, 3);
            while let Next::Run(asked) = schedule::next(&results, &plan) {
                let sequence = results.trials().count() as u64;
                results.add(Trial {
                    sequence,
                    ..trial(&asked)
                });
            }
            let pick = |results| {
                report(results, &plan)
                    .best
                    .map(|it| (it.outcome.cell(), it.confirmed))
            };
            assert_eq!(pick(&results), pick(&search(&plan, trial)));
        }
    }
}

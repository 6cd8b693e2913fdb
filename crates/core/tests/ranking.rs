//! The rule for `best`, and the trials that prove it.

mod support;

use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::outcome::{Memory, Outcome, Speed};
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::rank::{Finding, Rationale, Report, Scope, WhyBest};
use orchestrate_core::results::Results;
use orchestrate_core::search::{Assignment, forks_disagree};
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_protocol::checks::{Check, Kind, Rung, Standing};

use support::{out_of_memory, plan, search};

fn trial(assignment: &Assignment, ips: f64) -> Trial {
    trial_at(&assignment.cell, assignment.purpose, Speed::of(ips, None))
}

fn trial_at(cell: &Cell, purpose: Purpose, speed: Speed) -> Trial {
    Trial {
        purpose,
        outcome: Outcome::new(cell, Ok(speed)),
        ..Trial::default()
    }
}

fn report(results: &Results, plan: &Plan) -> Report {
    Report::new(
        results,
        plan,
        &Hardware {
            ram_mb: Some(1000.0),
            ..Hardware::default()
        },
        Scope::default(),
    )
}

fn best_of(cells: &[(u32, u32, f64, Option<f64>)]) -> Option<Cell> {
    let mut results = Results::default();
    for &(batch, workers, ips, vram_pct) in cells {
        // The slower a cell, the wider its interval.
        let speed = Speed::of(ips, Some(300.0 - 2.0 * ips));
        let mut trial = trial_at(&Cell::new(batch, workers), Purpose::Search, speed);
        trial.outcome.memory.vram_pct = vram_pct;
        results.add(trial);
    }
    report(&results, &plan(Mode::Grid, 256, 8))
        .best
        .map(|best| best.outcome.cell())
}

#[test]
fn of_tied_cells_the_fewest_workers_and_then_the_smallest_batch_win() {
    assert_eq!(
        best_of(&[
            (8, 8, 100.0, None),
            (64, 2, 99.0, None),
            (32, 2, 98.0, None),
            (8, 1, 97.9, None)
        ]),
        Some(Cell::new(32, 2))
    );
}

#[test]
fn a_wide_interval_is_no_tie() {
    assert_eq!(
        best_of(&[(64, 8, 100.0, None), (8, 0, 80.0, None)]),
        Some(Cell::new(64, 8))
    );
}

#[test]
fn the_memory_limit_comes_before_speed() {
    assert_eq!(
        best_of(&[
            (64, 2, 100.0, Some(90.1)),
            (32, 2, 50.0, Some(90.0)),
            (16, 2, 40.0, None)
        ]),
        Some(Cell::new(32, 2))
    );
    assert_eq!(best_of(&[(64, 2, 100.0, Some(95.0))]), None);
}

#[test]
fn finalists_take_turns_and_a_lucky_first_run_does_not_win() {
    let (plan, mut confirmed) = (plan(Mode::Grid, 32, 0), Vec::new());
    let results = search(&plan, |assignment| {
        let first = assignment.purpose == Purpose::Search;
        confirmed.extend((!first).then_some(assignment.cell.batch_size));
        trial(
            assignment,
            [
                (8, 10.0),
                (16, if first { 105.0 } else { 90.0 }),
                (32, 100.0),
            ]
            .iter()
            .find(|cell| cell.0 == assignment.cell.batch_size)
            .unwrap()
            .1,
        )
    });
    assert_eq!(confirmed, [32, 16, 32, 16]);
    let report = report(&results, &plan);
    assert_eq!(
        (
            report.best.unwrap().outcome.batch_size,
            report.trials[1].outcome.ips()
        ),
        (32, Some(90.0))
    );
}

/// A grid in which each worker adds 2 to a rate of 100, times what `speed` gives for the trial.
fn nine_cells(speed: impl Fn(&Assignment) -> f64) -> Report {
    let plan = plan(Mode::Grid, 8, 8);
    let rate = |asked: &Assignment| f64::from(100 + 2 * asked.cell.num_workers) * speed(asked);
    report(
        &search(&plan, |assignment| trial(assignment, rate(assignment))),
        &plan,
    )
}

fn drift_warning(report: &Report) -> Option<f64> {
    report.findings.iter().find_map(|finding| match finding {
        Finding::Drift(change) => Some(*change),
        _ => None,
    })
}

#[test]
fn a_machine_that_slows_down_is_named_and_does_not_change_the_answer() {
    let steady = nine_cells(|_| 1.0);
    let slowed = nine_cells(|asked| {
        if asked.purpose == Purpose::Search {
            1.0
        } else {
            0.75
        }
    });
    assert_eq!(
        slowed.best.as_ref().unwrap().outcome.cell(),
        steady.best.as_ref().unwrap().outcome.cell()
    );
    assert_eq!(drift_warning(&slowed), Some(-0.25));
    assert_eq!(drift_warning(&steady), None);
}

#[test]
fn two_lucky_first_runs_are_no_drift() {
    let report = nine_cells(|asked| match (asked.cell.num_workers, asked.purpose) {
        (0 | 1, Purpose::Search) => 2.0,
        _ => 1.0,
    });
    assert_eq!(
        (
            drift_warning(&report),
            report.best.as_ref().unwrap().outcome.num_workers
        ),
        (None, 7)
    );
}

/// The reason for a confirmed batch 32 with 2 workers at 100 samples/s, beside a rival that ran once.
fn reason_beside(rival: Cell, rate: f64) -> WhyBest {
    let mut results = Results::default();
    for (cell, ips, purpose) in [
        (Cell::new(32, 2), 100.0, Purpose::Confirmation),
        (rival, rate, Purpose::Search),
    ] {
        results.add(trial_at(&cell, purpose, Speed::of(ips, Some(5.0))));
    }
    match report(&results, &plan(Mode::Grid, 64, 2)).rationale {
        Rationale::Best(why) => why,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_leaner_tie_that_was_not_confirmed_is_named() {
    let named = |batch, workers, rate| {
        let tie = reason_beside(Cell::new(batch, workers), rate).passed_over?;
        Some((tie.cell, tie.differs_in_workers))
    };
    assert_eq!(named(64, 1, 99.0), Some((Cell::new(64, 1), true)));
    assert_eq!(named(16, 2, 99.0), Some((Cell::new(16, 2), false)));
    assert_eq!([named(64, 2, 99.0), named(64, 1, 97.0)], [None, None]);
}

#[test]
fn a_confirmed_winner_is_not_called_the_fastest_below_a_higher_rate() {
    let reason = |rate| reason_beside(Cell::new(16, 2), rate);
    assert!(reason(101.0).faster_unconfirmed && reason(101.0).fastest_is_confirmed);
    assert!(!reason(99.0).faster_unconfirmed);
}

#[test]
fn slow_finalists_run_once_and_plainly_unless_more_is_asked_for() {
    let proof = |wall_seconds, confirm| {
        let mut runs = Vec::new();
        search(
            &Plan {
                confirm,
                ..plan(Mode::Grid, 16, 0)
            },
            |assignment| {
                let batch = assignment.cell.batch_size;
                runs.extend(
                    (assignment.purpose != Purpose::Search).then_some((batch, assignment.plain)),
                );
                Trial {
                    wall_seconds,
                    forked: !assignment.plain,
                    ..trial(assignment, f64::from(160 + batch))
                }
            },
        );
        runs
    };
    assert_eq!(
        proof(5.0, 2),
        [(8, false), (16, false), (8, false), (16, true)]
    );
    assert_eq!(proof(20.0, 2), [(8, true), (16, true)]);
    assert_eq!(proof(20.0, 3).len(), 6);
}

#[test]
fn it_takes_two_plain_starts_at_another_rate_to_distrust_forks() {
    for (plain_rates, distrusted) in [([50.0, 100.0], false), ([50.0, 50.0], true)] {
        let mut rates = plain_rates.into_iter();
        let results = search(&plan(Mode::Grid, 8, 0), |assignment| {
            let ips = if assignment.plain {
                rates.next().unwrap()
            } else {
                100.0
            };
            Trial {
                forked: !assignment.plain,
                ..trial(assignment, ips)
            }
        });
        assert_eq!(
            (forks_disagree(&results).is_some(), rates.next()),
            (distrusted, None)
        );
    }
}

#[test]
fn a_few_milliseconds_of_slow_steps_do_not_discredit_forks() {
    for (step_seconds, distrusted) in [(0.003, false), (0.03, true)] {
        let results = search(&plan(Mode::Grid, 8, 0), |assignment| {
            let slowness = if assignment.plain { 2.0 } else { 1.0 };
            let speed = Speed {
                avg_batch_cost: Some(slowness * step_seconds),
                ..Speed::of(8.0 / (slowness * step_seconds), None)
            };
            let mut trial = trial_at(&assignment.cell, assignment.purpose, speed);
            trial.outcome.measure_steps = Some(20);
            trial.forked = !assignment.plain;
            trial
        });
        assert_eq!(forks_disagree(&results).is_some(), distrusted);
    }
}

#[test]
fn more_workers_are_suggested_only_while_cores_are_free() {
    for (cpu_pct, suggested) in [(150.0, true), (390.0, false)] {
        let plan = plan(Mode::Grid, 8, 3);
        let results = search(&plan, |assignment| {
            let mut trial = trial(assignment, f64::from(1 + assignment.cell.num_workers));
            trial.outcome.usage.avg_cpu_pct = Some(cpu_pct);
            trial
        });
        let hardware = Hardware {
            usable_cores: 4,
            ..Hardware::default()
        };
        let findings = Report::new(&results, &plan, &hardware, Scope::default()).findings;
        assert_eq!(
            findings.iter().any(|finding| matches!(
                finding,
                Finding::Edge {
                    workers: Some((0, 6)),
                    ..
                }
            )),
            suggested
        );
    }
}

#[test]
fn a_winner_that_fails_its_soak_takes_its_whole_batch_down() {
    let plan = Plan {
        soak_seconds: Some(600.0),
        ..plan(Mode::Grid, 32, 2)
    };
    let results = search(&plan, |assignment| {
        let mut trial = trial(assignment, f64::from(assignment.cell.batch_size));
        if assignment.purpose == Purpose::Soak && assignment.cell.batch_size == 32 {
            trial.outcome.result = Err(out_of_memory());
        }
        trial
    });
    let best = report(&results, &plan).best.unwrap();
    assert_eq!((best.outcome.cell(), best.soaked), (Cell::new(16, 0), true));
    assert_eq!(
        results
            .trials()
            .filter(|trial| trial.purpose == Purpose::Soak)
            .count(),
        2
    );
}

#[test]
fn the_page_cache_is_a_worry_only_for_a_dataset_that_does_not_fit() {
    for (dataset_size, from_storage, warned) in [
        (100_000, 0.0, true),
        (100, 0.0, false),
        (100_000, 1e5, false),
    ] {
        let plan = plan(Mode::Grid, 8, 0);
        let results = search(&plan, |assignment| {
            let mut trial = trial(assignment, 10.0);
            (
                trial.outcome.usage.read_bytes_per_sample,
                trial.outcome.usage.storage_bytes_per_sample,
            ) = (Some(1e5), Some(from_storage));
            trial.facts.dataset_size = Some(dataset_size);
            trial
        });
        assert_eq!(
            report(&results, &plan)
                .findings
                .iter()
                .any(|finding| matches!(finding, Finding::PageCache { .. })),
            warned
        );
    }
}

/// The figures are those of the text job in `benchmarks/traps`, at batch 46.
#[test]
fn the_gaps_of_other_steps_are_not_added_to_a_worst_batch_that_came_through() {
    let fits = |rung_mb: Option<f64>| {
        let mut trial = trial_at(&Cell::new(32, 0), Purpose::Search, Speed::of(1.0, None));
        trial.outcome.batches_vary = true;
        trial.outcome.memory = Memory {
            vram_cap_mb: Some(6144.0),
            peak_reserved_mb: Some(5828.0),
            peak_allocated_mb: Some(5215.0),
            peak_fragmented_mb: Some(1099.0),
            ..Memory::default()
        };
        trial.checks.extend(rung_mb.map(|mb| Check {
            check: Kind::WorstBatch,
            result: Standing::Passed,
            rungs: vec![Rung {
                samples: 32,
                vram_mb: Some(mb),
                allocated_mb: Some(5215.0),
            }],
            ..Check::default()
        }));
        let results = Results::new(vec![trial], &Default::default());
        report(&results, &plan(Mode::Grid, 32, 0)).best.is_some()
    };
    assert_eq!(
        [None, Some(5452.0), Some(5600.0)].map(fits),
        [false, true, false]
    );
}

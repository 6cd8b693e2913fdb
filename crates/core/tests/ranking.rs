//! The rule for `best`, and the trials that prove it.

mod support;

use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::rank::{Report, Scope};
use orchestrate_core::results::Results;
use orchestrate_core::search::Assignment;
use orchestrate_core::trial::{Cause, Outcome, Purpose, Trial};
use support::{plan, search};

fn trial(assignment: &Assignment, ips: f64) -> Trial {
    Trial {
        purpose: assignment.purpose,
        outcome: Outcome { ips: Some(ips), ..Outcome::of(&assignment.cell) },
        ..Trial::default()
    }
}

fn report(results: &Results, plan: &Plan) -> Report {
    Report::new(results, plan, &Hardware { ram_mb: Some(1000.0), ..Hardware::default() }, Scope::default())
}

fn best_of(cells: &[(u32, u32, f64, Option<f64>)]) -> Option<Cell> {
    let mut results = Results::default();
    for &(batch, workers, ips, vram_pct) in cells {
        // The slower a cell, the wider its interval.
        let outcome = Outcome {
            ips: Some(ips),
            ips_low: Some(ips - 1.0),
            ips_high: Some(300.0 - ips),
            vram_pct,
            ..Outcome::of(&Cell::new(batch, workers))
        };
        results.add(Trial { outcome, ..Trial::default() });
    }
    report(&results, &plan(Mode::Grid, 256, 8)).best.map(|best| best.outcome.cell())
}

#[test]
fn of_tied_cells_the_fewest_workers_and_then_the_smallest_batch_win() {
    assert_eq!(
        best_of(&[(8, 8, 100.0, None), (64, 2, 99.0, None), (32, 2, 98.0, None), (8, 1, 97.9, None)]),
        Some(Cell::new(32, 2))
    );
}

#[test]
fn a_wide_interval_is_no_tie() {
    assert_eq!(best_of(&[(64, 8, 100.0, None), (8, 0, 80.0, None)]), Some(Cell::new(64, 8)));
}

#[test]
fn the_memory_limit_comes_before_speed() {
    assert_eq!(
        best_of(&[(64, 2, 100.0, Some(90.1)), (32, 2, 50.0, Some(90.0)), (16, 2, 40.0, None)]),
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
            [(8, 10.0), (16, if first { 105.0 } else { 90.0 }), (32, 100.0)]
                .iter()
                .find(|cell| cell.0 == assignment.cell.batch_size)
                .unwrap()
                .1,
        )
    });
    assert_eq!(confirmed, [32, 16, 32, 16]);
    let report = report(&results, &plan);
    assert_eq!((report.best.unwrap().outcome.batch_size, report.trials[1].outcome.ips), (32, Some(90.0)));
}

#[test]
fn a_winner_that_fails_its_soak_takes_its_whole_batch_down() {
    let plan = Plan { soak_seconds: Some(600.0), ..plan(Mode::Grid, 32, 2) };
    let results = search(&plan, |assignment| {
        let mut trial = trial(assignment, f64::from(assignment.cell.batch_size));
        if assignment.purpose == Purpose::Soak && assignment.cell.batch_size == 32 {
            trial.outcome.fail(Cause::GpuOom, "CUDA out of memory".into());
        }
        trial
    });
    let best = report(&results, &plan).best.unwrap();
    assert_eq!((best.outcome.cell(), best.soaked), (Cell::new(16, 0), true));
    assert_eq!(results.trials().filter(|trial| trial.purpose == Purpose::Soak).count(), 2);
}

#[test]
fn the_page_cache_is_a_worry_only_for_a_dataset_that_does_not_fit() {
    for (dataset_size, from_storage, warned) in
        [(100_000, 0.0, true), (100, 0.0, false), (100_000, 1e5, false)]
    {
        let plan = plan(Mode::Grid, 8, 0);
        let results = search(&plan, |assignment| {
            let mut trial = trial(assignment, 10.0);
            (trial.outcome.read_bytes_per_sample, trial.outcome.storage_bytes_per_sample) =
                (Some(1e5), Some(from_storage));
            trial.facts.dataset_size = Some(dataset_size);
            trial
        });
        assert_eq!(
            report(&results, &plan).findings.iter().any(|finding| finding.code == "page_cache"),
            warned
        );
    }
}

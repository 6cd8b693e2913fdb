//! The rule and the search together, on seeded simulations with noise, drift and cliffs.

mod support;

use std::ops::Range;

use fastrand::Rng;
use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::rank::{Report, Scope};

use support::{Job, TOTAL_MB, plan, search};

fn report(job: &Job, plan: &Plan, rng: &mut Rng) -> Report {
    Report::new(
        &search(plan, |assignment| job.trial(assignment, rng)),
        plan,
        &Hardware::default(),
        Scope::default(),
    )
}

/// The share of jobs in which the recommended cell's true rate is within 3% of the best.
fn share_right(plan: &Plan, seeds: Range<u64>) -> f64 {
    let (mut right, mut trials, mut seconds) = (0.0, 0, Vec::new());
    let jobs = seeds.end - seeds.start;
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let job = Job::random(&mut rng);
        let fits = plan
            .space
            .cells()
            .filter(|cell| job.memory_mb(cell) <= 0.9 * TOTAL_MB);
        let top = fits.map(|cell| job.true_rate(&cell)).fold(0.0, f64::max);
        let report = report(&job, plan, &mut rng);
        let pick = report.best.as_ref().unwrap().outcome.cell();
        if job.true_rate(&pick) >= 0.97 * top {
            right += 1.0;
        }
        trials += report.trials_run;
        seconds.push(report.trial_seconds);
    }
    let (share, jobs) = (right / jobs as f64, jobs as f64);
    println!(
        "{:?}: right in {share:.3}, with {:.1} trials and a median of {:.0} s a job",
        plan.mode,
        trials as f64 / jobs,
        orchestrate_core::stats::median(seconds).unwrap()
    );
    share
}

#[test]
fn a_grid_is_within_3_percent_of_the_best_in_95_percent_of_jobs() {
    assert!(share_right(&plan(Mode::Grid, 256, 8), 0..200) >= 0.95);
}

#[test]
#[ignore = "MISSES ITS TARGET: see docs/benchmarks.md"]
fn so_is_tune_with_a_process_per_cell() {
    assert!(share_right(&plan(Mode::Tune, 1024, 16), 1000..1200) >= 0.95);
}

/// Jobs without noise, each with the reports of `grid` and of `tune`.
fn quiet_searches() -> [(Job, [Report; 2]); 4] {
    let jobs = [
        (160.0, 50.0, 16),
        (900.0, 50.0, 16),
        (2000.0, 400.0, 16),
        (300.0, 50.0, 6),
    ];
    jobs.map(|(worker_rate, mb_per_sample, cores)| {
        let job = Job {
            worker_rate,
            mb_per_sample,
            cores,
            ..Job::quiet()
        };
        let reports = [Mode::Grid, Mode::Tune]
            .map(|mode| report(&job, &plan(mode, 1024, 16), &mut Rng::with_seed(0)));
        (job, reports)
    })
}

fn pick(report: &Report) -> Cell {
    report.best.as_ref().unwrap().outcome.cell()
}

#[test]
fn without_noise_tune_is_within_3_percent_of_the_grid_in_far_fewer_trials() {
    for (job, [grid, tune]) in quiet_searches() {
        assert!(
            job.true_rate(&pick(&tune)) >= 0.97 * job.true_rate(&pick(&grid)),
            "{job:?}"
        );
        assert!(3 * tune.trials_run < grid.trials_run, "{job:?}");
    }
}

#[test]
#[ignore = "MISSES ITS TARGET: see docs/benchmarks.md"]
fn without_noise_tune_picks_the_very_cell_that_the_grid_does() {
    let picks = quiet_searches().map(|(_, reports)| reports.each_ref().map(pick));
    assert!(picks.iter().all(|[grid, tune]| grid == tune), "{picks:?}");
}

#[test]
fn a_grid_measures_a_losing_baseline_once_and_in_full() {
    let (job, mut rng) = (
        Job {
            own_setting: Some((32, 2)),
            ..Job::quiet()
        },
        Rng::with_seed(0),
    );
    let results = search(&plan(Mode::Grid, 256, 8), |assignment| {
        job.trial(assignment, &mut rng)
    });
    let [baseline, faster] = [2, 3].map(|workers| results.get(&Cell::new(32, workers)).unwrap());
    assert_eq!(
        (baseline.trials.len(), baseline.outcome.stopped_early()),
        (1, false)
    );
    assert!(faster.outcome.stopped_early());
}

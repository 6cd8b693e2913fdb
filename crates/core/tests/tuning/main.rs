//! `tune` from its first trial to its report, on simulated jobs.
//!
//! The method was shaped on seeds below 400,000, and is judged on others. `JOBS=500` runs more of each kind.

mod job;
mod process;

use job::{Host, Job, KINDS, Kind, TOTAL_MB};
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::model::Setting;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::rank::{Finding, Prediction, Report, Scope, Verdict};
use orchestrate_core::results::Results;
use orchestrate_core::schedule;
use orchestrate_core::scouting::setting_of;
use orchestrate_core::search::Next;
use orchestrate_core::stats::{largest, median};
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_protocol::scout::Obstacle;
use process::{Process, START_SECONDS};

fn plan() -> Plan {
    let mut batch: Vec<u32> = (0..=12)
        .flat_map(|power| [1 << power, 3 << power])
        .collect();
    batch.retain(|&batch| batch <= 4096);
    batch.sort_unstable();
    Plan {
        mode: Mode::Tune,
        confirm: 1,
        space: Space {
            batch,
            workers: (0..=16).collect(),
            ..Space::default()
        },
        ..Plan::default()
    }
}

/// Goes on from `results` to the run's end. Each trial is stored and read again, as for a resumed run.
fn finish(
    job: &Job,
    plan: &Plan,
    can_scout: bool,
    host: &mut Host,
    results: &mut Results,
) -> Report {
    while let Next::Run(assignment) = schedule::next(results, plan) {
        let sequence = results.trials().count() as u64;
        assert!(sequence < 30, "the search does not end: {job:?}");
        let trial = Process::start(job, host).run(&assignment, can_scout);
        let stored = serde_json::to_string(&Trial { sequence, ..trial }).unwrap();
        results.add(serde_json::from_str(&stored).unwrap());
    }
    Report::new(results, plan, &Hardware::default(), Scope::default())
}

fn tune(job: &Job, can_scout: bool) -> (Report, Results) {
    let mut results = Results::default();
    let report = finish(job, &plan(), can_scout, &mut Host::new(0), &mut results);
    (report, results)
}

fn pick(report: &Report) -> Setting {
    setting_of(&report.best.as_ref().unwrap().outcome.cell())
}

fn share_of_best(job: &Job, pick: Setting) -> f64 {
    let space = plan().space;
    let settings = space.cells().map(|cell| setting_of(&cell));
    let fitting = settings.filter(|at| job.memory_mb(at.batch) <= job.cap_mb.min(0.9 * TOTAL_MB));
    job.true_rate(pick) / largest(fitting.map(|at| job.true_rate(at))).unwrap()
}

/// The shares of a kind's jobs of which each thing is true.
#[derive(Debug, Default)]
struct Score {
    right: f64,
    gain_held: f64,
    verdict_wrong: f64,
    within_six_starts: f64,
    /// 45 s and two starts.
    in_time: f64,
}

fn score(kind: Kind, can_scout: bool) -> Score {
    let number =
        |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (jobs, first_seed) = (
        number("JOBS", if can_scout { 400 } else { 40 }),
        number("FIRST_SEED", 400_000) + 1000 * kind as u64,
    );
    let (mut score, mut seconds, mut shares) = (Score::default(), Vec::new(), Vec::new());
    for seed in first_seed..first_seed + jobs {
        let mut host = Host::new(seed);
        let job = Job::random(kind, &mut host.rng);
        let mut results = Results::default();
        let report = finish(&job, &plan(), can_scout, &mut host, &mut results);
        let (share, gain) = (
            share_of_best(&job, pick(&report)),
            report.gain.as_ref().unwrap(),
        );
        let true_gain = job.true_rate(pick(&report)) / job.true_rate(job.own);
        let own_fits = job.memory_mb(job.own.batch) <= job.cap_mb.min(0.9 * TOTAL_MB);
        let count = |is_true: bool| f64::from(u8::from(is_true));
        score.right += count(share >= 0.97);
        score.gain_held += count(match gain.speedup_low.zip(gain.speedup_high) {
            Some((low, high)) => (low..=high).contains(&true_gain),
            None => !own_fits,
        });
        score.verdict_wrong += count(match report.verdict.unwrap() {
            Verdict::Switch => own_fits && true_gain < 1.0,
            Verdict::Keep => !own_fits || true_gain > 1.07,
            Verdict::Inconclusive => false,
        });
        score.within_six_starts += count(report.trials_run <= 6);
        score.in_time += count(host.clock <= 45.0 + 2.0 * START_SECONDS);
        seconds.push(host.clock);
        shares.push(share);
    }
    // Adding up each job's share instead would round an exact 95% down.
    for count in [
        &mut score.right,
        &mut score.gain_held,
        &mut score.verdict_wrong,
        &mut score.within_six_starts,
        &mut score.in_time,
    ] {
        *count /= jobs as f64;
    }
    let worst = shares.iter().copied().fold(1.0, f64::min);
    let (seconds, mean) = (
        median(seconds).unwrap(),
        shares.iter().sum::<f64>() / jobs as f64,
    );
    println!(
        "{kind:?}, scouted {can_scout}: {score:.3?}, median {seconds:.0} s, share of the best {mean:.3}, at worst {worst:.2}"
    );
    score
}

fn assert_scouted_well(kind: Kind) -> Score {
    let score = score(kind, true);
    assert!(score.gain_held >= 0.9 && score.verdict_wrong <= 0.05 && score.in_time >= 0.85);
    score
}

#[test]
fn a_scout_picks_within_3_percent_of_the_best() {
    for kind in KINDS {
        assert!(assert_scouted_well(kind).right >= 0.95);
    }
}

#[test]
fn cell_by_cell_its_gains_and_verdicts_hold_and_it_seldom_takes_over_six_starts() {
    for score in KINDS.map(|kind| score(kind, false)) {
        assert!(score.gain_held >= 0.9 && score.verdict_wrong <= 0.05);
        assert!(score.within_six_starts >= 0.8);
    }
}

#[test]
#[ignore = "MISSES ITS TARGET: see docs/benchmarks.md"]
fn cell_by_cell_it_picks_within_3_percent_of_the_best() {
    assert!(
        KINDS
            .map(|kind| score(kind, false))
            .iter()
            .all(|it| it.right >= 0.95)
    );
}

fn purposes(results: &Results) -> Vec<Purpose> {
    let mut trials: Vec<&Trial> = results.trials().collect();
    trials.sort_by_key(|trial| trial.sequence);
    trials.iter().map(|trial| trial.purpose).collect()
}

/// Its launches are so slow that each larger batch is faster, and its samples cost nothing to load.
fn launch_bound() -> Job {
    Job {
        launch_seconds: 0.1,
        worker_rate: 1e7,
        mb_per_sample: 600.0,
        ..Job::quiet()
    }
}

#[test]
fn a_scout_comes_at_the_memory_limit_from_below_and_takes_a_batch_between_powers_of_two() {
    let (report, results) = tune(&launch_bound(), true);
    assert_eq!(pick(&report), Setting::new(96, 0));
    assert_eq!(purposes(&results), [Purpose::Scout, Purpose::Confirmation]);
    assert_eq!(report.verdict, Some(Verdict::Switch));
    assert!(
        !report
            .findings
            .iter()
            .any(|it| matches!(it, Finding::Edge { .. }))
    );
}

fn tune_with_no_range(job: &Job, can_scout: bool, plan: Plan) -> (Report, Results) {
    let plan = Plan {
        any_batch: true,
        ..plan
    };
    let mut results = Results::default();
    let report = finish(job, &plan, can_scout, &mut Host::new(0), &mut results);
    (report, results)
}

#[test]
fn with_no_range_given_a_finer_last_step_goes_up_to_the_memory_limit() {
    // 118 samples fit.
    let (report, results) = tune_with_no_range(&launch_bound(), true, plan());
    assert_eq!(pick(&report), Setting::new(116, 0));
    assert_eq!(purposes(&results), [Purpose::Scout, Purpose::Confirmation]);

    let report = tune_with_no_range(&launch_bound(), false, plan()).0;
    assert_eq!(pick(&report).batch, 116);
    assert!(report.trials_run <= 6);
}

#[test]
fn a_winner_that_passes_the_limit_by_a_little_on_its_own_gives_way_by_a_little() {
    let plan = Plan {
        any_batch: true,
        ..plan()
    };
    let needs_more = Job {
        mb_per_sample: 620.0,
        ..launch_bound()
    };
    let (report, results) = scout_one_and_prove_another(&launch_bound(), &needs_more, &plan);
    assert_eq!(pick(&report), Setting::new(112, 0));
    // The baseline's turns will do for so clear a gain.
    assert_eq!(
        (results.trials().count(), report.verdict),
        (3, Some(Verdict::Switch))
    );
    let gain = report.gain.unwrap();
    let truth = needs_more.true_rate(Setting::new(112, 0)) / needs_more.true_rate(needs_more.own);
    assert!((gain.speedup_low.unwrap()..gain.speedup_high.unwrap()).contains(&truth));
}

fn scout_one_and_prove_another(scouted: &Job, proved: &Job, plan: &Plan) -> (Report, Results) {
    let (mut host, mut results) = (Host::new(0), Results::default());
    let Next::Run(scout) = schedule::next(&results, plan) else {
        panic!("there is no first trial");
    };
    results.add(Process::start(scouted, &mut host).run(&scout, true));
    (finish(proved, plan, true, &mut host, &mut results), results)
}

#[test]
fn no_last_step_is_taken_for_no_gain_or_beyond_a_death_or_against_the_effective_batch() {
    let gpu_bound = Job {
        launch_seconds: 0.001,
        gpu_fixed_seconds: 0.0005,
        ..launch_bound()
    };
    let dies_sooner = Job {
        cap_mb: 45_000.0,
        ..launch_bound()
    };
    let keeping = Plan {
        effective_batch: Some(384),
        ..plan()
    };
    let cases = [
        (gpu_bound, plan()),
        (dies_sooner, plan()),
        (launch_bound(), keeping),
    ];
    for (job, plan) in cases {
        for can_scout in [true, false] {
            let report = tune_with_no_range(&job, can_scout, plan.clone()).0;
            assert!(report.plan.last_steps.is_empty(), "{job:?} {can_scout}");
        }
    }
}

#[test]
fn a_scout_that_dies_starts_again_with_what_it_has_learnt() {
    let job = Job {
        cap_mb: 45_000.0,
        ..launch_bound()
    };
    let (report, results) = tune(&job, true);
    assert_eq!(pick(&report), Setting::new(64, 0));
    assert_eq!(
        purposes(&results),
        [Purpose::Scout, Purpose::Scout, Purpose::Confirmation]
    );
    let replays = results
        .scouts()
        .iter()
        .flat_map(|it| it.scout.as_ref().unwrap().replays());
    let batches: Vec<u32> = replays.map(|turn| turn.order.setting.batch).collect();
    assert_eq!(batches, [32, 64]);
}

#[test]
fn slow_steps_still_leave_the_baseline_a_turn_beside_the_winners() {
    let job = Job {
        gpu_fixed_seconds: 2.0,
        gpu_rate: 100.0,
        ..Job::quiet()
    };
    let (report, results) = tune(&job, true);
    let turns = &results.scouts()[0].scout.as_ref().unwrap().turns;
    let settings: Vec<Setting> = turns.iter().map(|turn| turn.order.setting).collect();
    let is_pair = |two: &[Setting]| two.contains(&job.own) && two.contains(&pick(&report));
    assert!(settings.windows(2).any(is_pair), "{settings:?}");
}

#[test]
fn with_no_memory_figures_deaths_leave_the_scout_a_start_to_finish_in() {
    for (own, largest) in [(8, 32), (8, 48), (8, 64), (8, 192), (8, 384), (256, 96)] {
        let job = Job {
            own: Setting::new(own, 2),
            reports_memory: false,
            cap_mb: launch_bound().memory_mb(largest),
            ..launch_bound()
        };
        let (report, results) = tune(&job, true);
        let (batch, mut starts) = (pick(&report).batch, purposes(&results));
        assert!(
            (largest / 2..=largest).contains(&batch),
            "{batch} of {largest}"
        );
        assert!(starts.len() <= 4, "{starts:?}");
        assert_eq!(starts.pop(), Some(Purpose::Confirmation));
    }
}

#[test]
fn a_setting_that_does_not_fit_is_to_be_left() {
    for can_scout in [true, false] {
        let job = Job {
            own: Setting::new(512, 2),
            ..launch_bound()
        };
        let report = tune(&job, can_scout).0;
        assert_eq!(
            (pick(&report).batch, report.verdict),
            (96, Some(Verdict::Switch))
        );
        assert!(
            report
                .findings
                .iter()
                .any(|it| matches!(it, Finding::BaselineFailed(..)))
        );
    }
}

#[test]
fn a_setting_that_nothing_beats_is_to_be_kept() {
    for own in [Setting::new(96, 0), Setting::new(96, 4)] {
        let report = tune(
            &Job {
                own,
                ..launch_bound()
            },
            true,
        )
        .0;
        assert_eq!(
            (pick(&report), report.verdict),
            (Setting::new(96, 0), Some(Verdict::Keep))
        );
    }
}

#[test]
fn a_job_that_only_lacks_workers_keeps_its_batch() {
    let job = Job {
        worker_rate: 10.0,
        cores: 64.0,
        ..Job::quiet()
    };
    assert_eq!(pick(&tune(&job, true).0), Setting::new(32, 16));
}

#[test]
fn what_a_small_batch_costs_to_take_over_is_not_held_against_a_large_one() {
    let job = Job {
        launch_seconds: 0.0025,
        gpu_fixed_seconds: 0.0002,
        gpu_rate: 1e7,
        worker_rate: 8e4,
        mb_per_sample: 0.01,
        batch_handover_seconds: 5e-5,
        ..Job::quiet()
    };
    assert!(share_of_best(&job, pick(&tune(&job, true).0)) >= 0.97);
}

#[test]
fn predictions_are_kept_apart_from_measured_cells_and_hold_the_truth() {
    let job = Job::quiet();
    let report = tune(&job, true).0;
    assert_eq!(report.trials.len(), 1);
    let holds = |it: &&Prediction| (it.ips_low..=it.ips_high).contains(&job.true_rate(it.setting));
    let (held, all) = (
        report.predictions.iter().filter(holds).count(),
        report.predictions.len(),
    );
    assert!(all > 100 && 10 * held >= 9 * all, "{held} of {all}");
}

#[test]
fn a_winner_that_runs_differently_on_its_own_leads_to_a_process_per_cell() {
    let slow_loader = Job {
        worker_rate: 300.0,
        ..launch_bound()
    };
    let report = scout_one_and_prove_another(&launch_bound(), &slow_loader, &plan()).0;
    assert_eq!(report.not_scouted, Some(Obstacle::Disagrees));
    assert!(report.scouted.is_empty() && share_of_best(&slow_loader, pick(&report)) >= 0.97);
}

#[test]
fn more_confirmations_scout_on_from_the_stored_turns_and_narrow_the_gain() {
    let job = Job {
        wander: 0.1,
        jitter: 0.1,
        ..Job::quiet()
    };
    let (first, mut results) = tune(&job, true);
    let longer = Plan {
        confirm: 3,
        ..plan()
    };
    let second = finish(&job, &longer, true, &mut Host::new(1), &mut results);
    let width = |report: &Report| {
        let gain = report.gain.as_ref().unwrap();
        gain.speedup_high.unwrap() / gain.speedup_low.unwrap()
    };
    assert!(results.scouts().len() == 2 && width(&second) < width(&first));
}

/// A batch that is set through the script's own knob starts at 32, however large the script's is.
#[test]
fn cell_by_cell_it_finds_the_best_far_from_its_first_cell() {
    let mut plan = plan();
    plan.space.batch.extend([10_000, 20_000, 30_000, 40_000]);
    plan.space.workers = vec![0];
    for (seed, gpu_rate) in (0..).zip([1e4, 1e5, 1e6, 1e7, 1e8].repeat(4)) {
        let job = Job {
            own: Setting::new(10_000, 0),
            gpu_rate,
            worker_rate: 1e9,
            mb_per_sample: 0.01,
            reports_memory: false,
            jitter: 0.01,
            ..launch_bound()
        };
        let (mut host, mut results) = (Host::new(seed), Results::default());
        let Next::Run(mut first) = schedule::next(&results, &plan) else {
            panic!("there is no first trial");
        };
        first.own_setting_first = false;
        results.add(Process::start(&job, &mut host).run(&first, false));
        let pick = pick(&finish(&job, &plan, false, &mut host, &mut results));
        let share = job.true_rate(pick) / job.true_rate(Setting::new(40_000, 0));
        assert!(share >= 0.97, "{pick:?} at {gpu_rate} samples/s");
    }
}

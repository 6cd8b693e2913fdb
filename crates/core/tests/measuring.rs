//! The stopping rule, on streams of steps whose true rate is known.

mod support;

use fastrand::Rng;
use orchestrate_core::cell::Cell;
use orchestrate_core::measure::{Effort, Loader, Meter, Rule, rate_of};
use orchestrate_core::outcome::{Caveat, Outcome};
use orchestrate_protocol::events::{Event, Line};

use support::{Job, measure, step_at};

/// Steps of 10 samples, the `i`th of which takes `seconds(i)`.
fn stream(seconds: impl Fn(usize) -> f64) -> impl Iterator<Item = Line> {
    (0..).scan(0.0, move |t, i| {
        *t += seconds(i);
        Some(step_at(*t, 10.0))
    })
}

fn adaptive(workers: u32, steps: impl Iterator<Item = Line>) -> Outcome {
    measure(
        &Cell::new(10, workers),
        Rule::adaptive(Effort::SEARCH),
        steps,
    )
    .0
}

fn fixed(warmup: u64, steps: u64) -> Rule {
    Rule {
        warmup_steps: Some(warmup),
        measure_steps: Some(steps),
        ..Rule::adaptive(Effort::SEARCH)
    }
}

#[track_caller]
fn assert_rate(outcome: &Outcome, rate: f64, within: f64) {
    assert!(
        (outcome.ips().unwrap() / rate - 1.0).abs() <= within,
        "not {rate}: {outcome:?}"
    );
}

#[test]
fn fixed_counts_run_from_the_last_warm_up_step_to_the_last_step() {
    let steps = stream(|i| [5.0, 1.0, 0.1, 0.3, 0.1, 9.0][i]).map(|step| Line {
        wait: Some(0.05),
        ..step
    });
    let (outcome, _) = measure(&Cell::new(10, 2), fixed(2, 3), steps);
    assert_eq!(
        (outcome.warmup_steps, outcome.measure_steps),
        (Some(2), Some(3))
    );
    assert_rate(&outcome, 60.0, 1e-9);
    assert!((outcome.reader_ratio().unwrap() - 0.3).abs() < 1e-9);
}

#[test]
fn a_long_fixed_count_is_exact_in_bounded_memory() {
    let (outcome, _) = measure(&Cell::new(10, 3), fixed(7, 100_001), stream(|_| 0.001));
    assert_eq!(outcome.measure_steps, Some(100_001));
    assert_rate(&outcome, 10_000.0, 1e-6);
}

#[test]
fn compiling_and_recompiling_are_warm_up() {
    for stalls in [&[0][..], &[0, 1, 2], &[0, 30], &[0, 5, 40, 60]] {
        assert_rate(
            &adaptive(0, stream(|i| if stalls.contains(&i) { 20.0 } else { 0.02 })),
            500.0,
            1e-6,
        );
    }
}

#[test]
fn a_stall_on_the_first_short_last_batch_is_not_waited_out() {
    let seconds_taken = |last_batch: f64, stall: f64| {
        let mut meter = Meter::new(Rule::adaptive(Effort::SEARCH), 0);
        meter.facts.epoch_batches = Some(40);
        let steps = stream(|i| if i == 39 { stall } else { 0.02 }).enumerate();
        for (i, step) in steps {
            let (t, samples) = (step.t, Some(if i == 39 { last_batch } else { 10.0 }));
            meter.push(Event::Step(Line { samples, ..step }));
            if meter.is_over() {
                let mut outcome = Outcome::of(&Cell::new(10, 0));
                meter.fill(&mut outcome);
                assert_rate(&outcome, 500.0, 1e-6);
                return t.unwrap();
            }
        }
        unreachable!()
    };
    assert!(seconds_taken(3.0, 10.0) < 13.0);
    // Nor does a long one use up the time for measuring.
    assert!((61.5..63.0).contains(&seconds_taken(3.0, 60.0)));
    // A full batch is no new shape, so its stall may come back.
    assert!(seconds_taken(10.0, 10.0) > 30.0);
}

#[test]
fn steps_that_take_as_long_as_their_texts_are_no_sign_of_a_noisy_host() {
    let margin = |tells_lengths: bool| {
        let length = |i: usize| 100.0 + (i * 37 % 50) as f64;
        let steps = stream(|i| length(i) / 4000.0)
            .enumerate()
            .map(|(i, step)| Line {
                tokens: Some(100.0),
                padding: tells_lengths.then(|| length(i) - 100.0),
                ..step
            });
        adaptive(0, steps).ips_margin().unwrap()
    };
    assert!(margin(true) < 0.04 && margin(false) > 0.15);
}

#[test]
fn a_stall_that_keeps_coming_back_is_part_of_the_rate() {
    assert_rate(
        &adaptive(0, stream(|i| if i % 50 == 49 { 1.02 } else { 0.02 })),
        250.0,
        0.01,
    );
}

#[test]
fn steps_that_settle_slowly_are_waited_for() {
    assert_rate(
        &adaptive(
            0,
            stream(|i| 0.02 * (1.0 + 2.0 * (-(i as f64) / 25.0).exp())),
        ),
        500.0,
        0.03,
    );
    assert_rate(
        &adaptive(2, stream(|i| if i < 40 { 0.06 } else { 0.02 })),
        500.0,
        0.01,
    );
}

#[test]
fn prefetched_batches_and_bursts_do_not_flatter_the_rate() {
    // With no waits reported: a stock of 16 fast steps, and then one slow step in every 8.
    assert_rate(
        &adaptive(
            8,
            stream(|i| if i > 16 && i % 8 == 1 { 0.33 } else { 0.01 }),
        ),
        200.0,
        1e-6,
    );
}

#[test]
fn a_queue_that_runs_dry_slowly_is_waited_for() {
    for reports_queue in [true, false] {
        // The loader is 10% slower than the GPU, so its stock lasts 160 steps.
        let (job, cell) = (
            Job {
                worker_rate: 120.0,
                reports_queue,
                ..Job::quiet()
            },
            Cell::new(32, 8),
        );
        let (outcome, _) = measure(
            &cell,
            Rule::adaptive(Effort::CONFIRM),
            job.steps(&cell, &mut Rng::with_seed(0)),
        );
        assert_rate(&outcome, job.true_rate(&cell), 0.02);
    }
}

#[test]
fn short_epochs_are_measured_whole_and_evaluation_is_left_out() {
    let steps = stream(|i| if i % 20 == 0 { 3.22 } else { 0.02 })
        .enumerate()
        .map(|(i, step)| {
            let (paused, wait) = if i % 20 == 0 { (3.0, 0.2) } else { (0.0, 0.0) };
            Line {
                epoch: Some((i / 20) as f64),
                paused: Some(paused),
                wait: Some(wait),
                ..step
            }
        });
    assert_rate(&adaptive(2, steps), 200.0 / 0.6, 1e-6);
}

#[test]
fn a_loser_stops_early_and_a_contender_does_not() {
    let against = |to_beat| {
        measure(
            &Cell::new(10, 0),
            Rule {
                to_beat: Some(to_beat),
                ..Rule::adaptive(Effort::SEARCH)
            },
            stream(|_| 0.02),
        )
    };
    let ((loser, lost_at), (contender, ended_at)) = (against(1000.0), against(510.0));
    assert!(loser.stopped_early() && !contender.stopped_early() && 2.0 * lost_at < ended_at);
}

#[test]
fn ranks_add_up_and_the_worst_gives_the_memory() {
    let mut meter = Meter::new(fixed(1, 10), 0);
    for (rank, seconds) in [(0.0, 0.1), (1.0, 0.2)] {
        for step in stream(|_| seconds).take(11) {
            meter.push(Event::Step(Line {
                rank: Some(rank),
                peak_vram_mb: Some(100.0 + rank),
                ..step
            }));
        }
    }
    let mut outcome = Outcome::default();
    assert!(meter.is_over() && meter.fill(&mut outcome));
    assert_rate(&outcome, 150.0, 1e-9);
    assert_eq!(outcome.memory.peak_vram_mb, Some(101.0));
}

#[test]
fn one_overflow_is_survived_and_a_run_of_them_is_not() {
    for (bad, since) in [(5..7, None), (5..500, Some(6)), (11..500, Some(12))] {
        let mut meter = Meter::new(fixed(2, 10), 0);
        for (i, step) in stream(|_| 0.1).take(100).enumerate() {
            meter.push(Event::Step(Line {
                loss: Some(if bad.contains(&i) { f64::NAN } else { 1.0 }),
                ..step
            }));
        }
        assert!(meter.is_over());
        assert_eq!(meter.non_finite_since(), since);
    }
}

#[test]
fn memory_that_creeps_is_told_from_memory_that_settles() {
    let with = |mb: fn(f64) -> f64| {
        adaptive(
            0,
            stream(|_| 0.02).map(|step| Line {
                peak_vram_mb: step.t.map(mb),
                ..step
            }),
        )
        .memory
        .vram_growth_mb_per_min
    };
    assert_eq!(with(|t| 1000.0 + 100.0 * t).map(f64::round), Some(6000.0));
    assert_eq!(with(|t| 1000.0 + 1000.0 * t.min(0.3)), None);
    // Two longer batches, one in each of the last thirds.
    let stairs = |t: f64| 1000.0 + 2000.0 * f64::from(u8::from(t > 0.9) + u8::from(t > 1.4));
    assert_eq!(with(stairs), None);
}

#[test]
fn batches_from_a_shrinking_stock_do_not_count() {
    // Steps take 20 ms and do not wait yet, but one batch in twenty comes out of the queue's stock.
    let steps = stream(|_| 0.02).enumerate().map(|(i, step)| Line {
        wait: Some(0.0),
        ready: Some(16.0 - (i / 20) as f64),
        ..step
    });
    let outcome = adaptive(16, steps.take(300));
    assert_rate(&outcome, 475.0, 0.01);
}

#[test]
fn one_pause_of_the_workers_makes_no_loser() {
    // The queue runs down for 40 steps, and then fills again.
    let steps = stream(|_| 0.01).enumerate().map(|(i, step)| Line {
        wait: Some(0.0),
        ready: Some(if i < 70 {
            20.0 - (i as f64 - 30.0).max(0.0) / 2.0
        } else {
            20.0
        }),
        ..step
    });
    let rule = Rule {
        to_beat: Some(1000.0),
        ..Rule::adaptive(Effort::SEARCH)
    };
    let outcome = measure(&Cell::new(10, 16), rule, steps).0;
    assert!(!outcome.stopped_early(), "{outcome:?}");
    assert_rate(&outcome, 1000.0, 0.01);
}

#[test]
fn a_full_queue_need_not_be_used_up() {
    let steps = stream(|_| 0.5).map(|step| Line {
        wait: Some(0.0),
        ready: Some(32.0),
        ..step
    });
    let (outcome, seconds) = measure(&Cell::new(10, 16), Rule::adaptive(Effort::SEARCH), steps);
    assert_rate(&outcome, 20.0, 1e-6);
    assert!(seconds <= 5.0, "{seconds}");
}

#[test]
fn the_restart_in_a_short_epoch_is_not_taken_for_noise() {
    // An epoch takes 3 s, a third of it in the workers' restart, so a trial sees only one.
    let steps = stream(|i| if i % 100 == 0 { 1.02 } else { 0.02 })
        .enumerate()
        .map(|(i, step)| Line {
            epoch: Some((i / 100) as f64),
            wait: Some(if i % 100 == 0 { 1.0 } else { 0.0 }),
            ..step
        });
    let (mut meter, mut outcome) = (
        Meter::new(Rule::adaptive(Effort::SEARCH), 2),
        Outcome::default(),
    );
    meter.facts.epoch_batches = Some(100);
    steps
        .take(500)
        .for_each(|step| _ = meter.push(Event::Step(step)));
    assert!(meter.fill(&mut outcome) && outcome.measure_steps == Some(100));
    assert_rate(&outcome, 1000.0 / 3.0, 1e-6);
    assert!(
        (350.0..400.0).contains(&outcome.interval().unwrap().1),
        "{outcome:?}"
    );
}

#[test]
fn stalls_at_uneven_distances_are_part_of_the_rate() {
    let stalls = [13, 41, 76, 83, 123, 180];
    let step = |i: usize| 0.074 + 2.0 * f64::from(stalls.contains(&((i + 1) % 270)));
    let truth = 2700.0 / (0..270).map(step).sum::<f64>();
    for workers in [0, 2, 8] {
        let outcome = adaptive(workers, stream(step));
        assert_rate(&outcome, truth, 0.1);
        assert!(!outcome.contradicts(truth));
        assert_eq!(outcome.caveat(), Some(Caveat::StallsCounted));
    }
}

#[test]
fn a_stall_that_is_left_out_is_named_unless_it_opened_the_trial() {
    let caveat = |at| adaptive(0, stream(|i| if i == at { 2.0 } else { 0.02 })).caveat();
    assert_eq!([1, 30].map(caveat), [None, Some(Caveat::StallsLeftOut)]);
}

#[test]
fn a_job_that_never_stops_speeding_up_is_called_unsettled() {
    let outcome = adaptive(0, stream(|i| 0.2 / (1.0 + i as f64 / 10.0).sqrt()));
    assert_eq!(outcome.caveat(), Some(Caveat::Unsettled));
}

#[test]
fn a_job_that_ends_on_its_stock_has_no_rate() {
    let steps = stream(|i| if i == 0 { 2.0 } else { 0.02 });
    let steps = steps.zip([0.0, 4.0, 3.0]).map(|(step, ready)| Line {
        ready: Some(ready),
        ..step
    });
    assert_eq!(adaptive(2, steps).ips(), None);
}

#[test]
fn any_other_job_that_ends_after_a_few_steps_is_too_short() {
    for (workers, steps) in [(0, 3), (2, 3), (8, 16)] {
        let outcome = adaptive(workers, stream(|_| 0.02).take(steps));
        assert_rate(&outcome, 500.0, 1e-6);
        assert_eq!(outcome.caveat(), Some(Caveat::TooShort));
    }
    assert_eq!(adaptive(0, stream(|_| 0.02).take(20)).caveat(), None);
}

#[test]
fn shapes_that_cost_nothing_extra_or_never_repeat_do_not_hold_a_trial_up() {
    for shapes in [50, usize::MAX] {
        let steps = stream(|_| 0.02).enumerate().map(|(i, step)| Line {
            elements: Some((1000 + i % shapes) as f64),
            ..step
        });
        let (outcome, seconds) = measure(&Cell::new(10, 0), Rule::adaptive(Effort::SEARCH), steps);
        assert_eq!(outcome.warmup_steps, Some(1));
        assert!(seconds < 2.5, "{seconds}");
    }
}

#[test]
fn a_slice_of_steps_gives_a_rate_and_its_standard_error() {
    let mut rng = Rng::with_seed(0);
    let noise: Vec<f64> = (0..401).map(|_| rng.f64() - 0.5).collect();
    let steps: Vec<Line> = stream(|i| 0.02 + 0.004 * noise[i]).take(401).collect();
    let rate = rate_of(&steps, Loader::default()).unwrap();
    let expected = 0.2 / (12.0 * 400.0_f64).sqrt();
    assert!((0.5..2.0).contains(&(rate.error / expected)), "{rate:?}");
    assert!((rate.ips / 500.0 - 1.0).abs() < 3.0 * expected && rate.steps == 400);
    assert!(rate_of(&steps[..1], Loader::default()).is_none());
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_steps_give_a_finite_rate_and_interval_or_none(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let rule = Rule {
            warmup_steps: rng.bool().then(|| rng.u64(0..4)).filter(|_| rng.bool()),
            measure_steps: rng.bool().then(|| rng.u64(1..40)).filter(|_| rng.bool()),
            ..Rule::adaptive(Effort::SEARCH)
        };
        let (cell, length) = (Cell::new(10, rng.u32(0..4).pow(2)), rng.usize(0..80));
        let mut odd = || rng.choice([0.0, 0.001, 0.02, 0.02, 0.02, 1.0, 3.0]);
        let steps = (0..length).scan(0.0, |t, _| {
            *t += odd()?;
            Some(Line {
                wait: odd(),
                ready: odd(),
                epoch: odd().map(|it| (it / 3.0).floor()),
                elements: odd(),
                ..step_at(*t, odd()?)
            })
        });
        let outcome = measure(&cell, rule, steps).0;
        if let Some((ips, (low, high))) = outcome.ips().zip(outcome.interval()) {
            assert!(0.0 <= low && low <= ips && ips <= high && high.is_finite(), "{outcome:?}");
        }
    }
}

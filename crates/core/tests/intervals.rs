//! The 95% interval must hold the true rate in 90% of seeded trials, for each kind of job.

mod support;

use fastrand::Rng;
use orchestrate_core::cell::Cell;
use orchestrate_core::measure::{Effort, Rule};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::stats::median;
use orchestrate_protocol::events::Line;
use support::{Job, measure, step_at};

/// The rule was developed on seeds below this one.
const FIRST_SEED: u64 = 1_000_000;
const TRIALS: u64 = 300;

/// A trial, its seconds and its true rate.
type Judged = ((Outcome, f64), f64);

#[track_caller]
fn assert_honest(kind: &str, trial: impl Fn(&mut Rng) -> Judged) {
    let (mut held, mut margins, mut errors, mut times) = (0, vec![], vec![], vec![]);
    for seed in FIRST_SEED..FIRST_SEED + TRIALS {
        let ((outcome, seconds), truth) = trial(&mut Rng::with_seed(seed));
        held += u64::from(!outcome.contradicts(truth));
        margins.push(outcome.ips_margin().unwrap());
        errors.push((outcome.ips().unwrap() / truth - 1.0).abs());
        times.push(seconds);
    }
    let [margin, error, seconds] = [margins, errors, times].map(|all| median(all).unwrap());
    println!(
        "{kind}: {:.1}% hold; medians: ±{:.1}%, {:.1}% off, {seconds:.1} s",
        100.0 * held as f64 / TRIALS as f64,
        100.0 * margin,
        100.0 * error
    );
    assert!(10 * held >= 9 * TRIALS, "{kind}");
    assert!(margin < 0.5, "{kind}: an interval so wide says nothing");
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

/// A random job and cell, of those whose loader's capacity over the step's rate passes the test.
fn queued(rng: &mut Rng, wanted: impl Fn(u32, f64) -> bool) -> (Job, Cell) {
    loop {
        let job = Job::random(rng);
        let cell = Cell::new(8 << rng.u32(0..6), rng.u32(0..=8));
        let fed = Job {
            worker_rate: f64::MAX,
            ..job.clone()
        };
        let unfed = Job {
            launch_seconds: 0.0,
            gpu_fixed_seconds: 0.0,
            gpu_rate: f64::MAX,
            ..job.clone()
        };
        if wanted(
            cell.num_workers,
            unfed.true_rate(&cell) / fed.true_rate(&cell),
        ) {
            return (job, cell);
        }
    }
}

fn judge((job, cell): (Job, Cell), rule: Rule, rng: &mut Rng) -> Judged {
    (
        measure(&cell, rule, job.steps(&cell, rng)),
        job.true_rate(&cell),
    )
}

fn search() -> Rule {
    Rule::adaptive(Effort::SEARCH)
}

/// Steps of 10 samples and about `step` seconds, to which `extra` adds by the step's number and time.
fn uneven<'a>(
    step: f64,
    rng: &'a mut Rng,
    mut extra: impl FnMut(usize, f64, &mut Rng) -> (f64, Option<f64>) + 'a,
) -> impl Iterator<Item = Line> + 'a {
    let jitter = between(rng, 0.01, 0.15);
    (0..).scan(0.0, move |t, i| {
        let (more, elements) = extra(i, *t, rng);
        *t += (step + more) * (1.0 + jitter * (2.0 * rng.f64() - 1.0));
        Some(Line {
            elements,
            ..step_at(*t, 10.0)
        })
    })
}

fn alone(rule: Rule, steps: impl Iterator<Item = Line>) -> (Outcome, f64) {
    measure(&Cell::new(10, 0), rule, steps)
}

#[test]
fn with_no_workers() {
    assert_honest("no workers", |rng| {
        judge(queued(rng, |workers, _| workers == 0), search(), rng)
    });
}

#[test]
fn with_a_loader_that_is_too_slow_just_enough_or_ample() {
    for (kind, supply) in [
        ("loader-bound", 0.0..0.8),
        ("balanced", 0.8..1.25),
        ("step-bound", 1.25..f64::MAX),
    ] {
        assert_honest(kind, |rng| {
            let job = queued(rng, |workers, it| workers > 0 && supply.contains(&it));
            judge(job, search(), rng)
        });
    }
}

#[test]
fn on_a_host_that_wanders_by_a_fifth() {
    assert_honest("wandering host", |rng| {
        let (job, cell) = queued(rng, |_, _| true);
        let noise = [between(rng, 0.08, 0.2), 0.07, 0.07];
        judge((Job { noise, ..job }, cell), search(), rng)
    });
}

#[test]
fn when_stopped_early() {
    assert_honest("losers", |rng| {
        let rule = Rule {
            to_beat: Some(f64::MAX),
            ..search()
        };
        judge(queued(rng, |_, _| true), rule, rng)
    });
}

#[test]
fn with_stalls_at_even_distances() {
    assert_honest("regular stalls", |rng| {
        let (step, stall) = (between(rng, 0.01, 0.1), between(rng, 0.8, 4.0));
        // The first comes within the shortest trial.
        let every = (between(rng, 0.5, 1.4) / step) as usize;
        let extra = |i, _, _: &mut Rng| (if i % every == 0 { stall } else { 0.0 }, None);
        let truth = 10.0 / (step + stall / every as f64);
        (alone(search(), uneven(step, rng, extra)), truth)
    });
}

#[test]
fn with_stalls_at_random_in_a_job_known_for_them() {
    assert_honest("random stalls", |rng| {
        let (step, stall) = (between(rng, 0.01, 0.1), between(rng, 0.8, 4.0));
        let chance = step / between(rng, 0.5, 4.0);
        let extra = |_, _, rng: &mut Rng| (if rng.f64() < chance { stall } else { 0.0 }, None);
        let rule = Rule::adaptive(Effort::SEARCH.patient());
        (
            alone(rule, uneven(step, rng, extra)),
            10.0 / (step + stall * chance),
        )
    });
}

#[test]
fn with_compiling_and_recompiling() {
    assert_honest("compiling", |rng| {
        let (step, stall) = (between(rng, 0.01, 0.1), between(rng, 2.0, 40.0));
        let stalls = [0, 1, rng.usize(2..15), rng.usize(2..40)];
        let extra = |i, _, _: &mut Rng| (if stalls.contains(&i) { stall } else { 0.0 }, None);
        (alone(search(), uneven(step, rng, extra)), 10.0 / step)
    });
}

#[test]
fn with_steps_that_speed_up_gradually() {
    assert_honest("gradual warm-up", |rng| {
        let step = between(rng, 0.01, 0.1);
        let (times, seconds) = (between(rng, 0.5, 4.0), between(rng, 0.2, 4.0));
        let extra = |_, t: f64, _: &mut Rng| (step * times * (-t / seconds).exp(), None);
        (alone(search(), uneven(step, rng, extra)), 10.0 / step)
    });
}

#[test]
fn with_shapes_that_are_each_planned_once() {
    assert_honest("new shapes", |rng| {
        let step = between(rng, 0.02, 0.2);
        let plan = step * between(rng, 0.5, 4.0);
        let mut seen = vec![false; between(rng, 10.0, 500.0) as usize];
        let extra = |_, _, rng: &mut Rng| {
            let shape = rng.usize(..seen.len());
            let is_new = !std::mem::replace(&mut seen[shape], true);
            (if is_new { plan } else { 0.0 }, Some(1000.0 + shape as f64))
        };
        (alone(search(), uneven(step, rng, extra)), 10.0 / step)
    });
}

//! Tryouts of simulated jobs, whose true gains are known.

mod support;

use std::collections::BTreeSet;

use fastrand::Rng;
use orchestrate_core::cell::Cell;
use orchestrate_core::model::Setting;
use orchestrate_core::outcome::Outcome;
use orchestrate_core::speedups::tryout_log;
use orchestrate_core::trial::Trial;
use orchestrate_core::tryout::{Brief, Findings, Found, Guide, Interval, Numerics};
use orchestrate_protocol::events::Line;
use orchestrate_protocol::speedups::{Compared, Difference, Maths, Offer, Offers, Task, names};
use support::{normal, out_of_memory};

type IsOn<'a> = &'a dyn Fn(&str) -> bool;

/// A step takes 20 ms, divided by `gain` of the speed-ups that are on. `None` is a crash.
struct Job {
    offered: &'static [&'static str],
    gain: fn(IsOn) -> Option<f64>,
    harmful: &'static str,
    /// By how much the host's speed differs from one turn to the next.
    wander: f64,
}

const STEADY: Job = Job {
    offered: &["a", "b", "c"],
    gain: |_| Some(1.0),
    harmful: "",
    wander: 0.005,
};

fn brief() -> Brief {
    Brief {
        tolerance: 0.02,
        patience: 1,
        ..Brief::default()
    }
}

fn all(size: f64) -> Difference {
    Difference {
        loss: Some(size),
        outputs: Some(size),
        gradients: Some(size),
    }
}

fn compared(switched: f64, repeated: f64, nudged: f64) -> Compared {
    Compared {
        switched: all(switched),
        repeated: all(repeated),
        nudged: all(nudged),
        ..Compared::default()
    }
}

impl Job {
    fn offers(&self) -> Offers {
        let offer = |name: &&str| Offer {
            name: (*name).into(),
            round: 0,
            turns: Task::Replay,
            maths: Maths::Rounds,
            needs_workers: false,
            pays_per_shape: false,
            edits: Vec::new(),
        };
        Offers {
            offers: self.offered.iter().map(offer).collect(),
            already_on: Vec::new(),
        }
    }

    fn start(&self, guide: &mut Guide, rng: &mut Rng) {
        let (mut t, mut order) = (0.0, guide.take_order());
        while let Some(now) = order.take() {
            let is_on = |name: &str| now.on.iter().any(|it| it == name);
            let Some(gain) = (self.gain)(&is_on) else {
                return guide.failed();
            };
            if now.task == Task::Compare {
                let size = if is_on(self.harmful) { 0.9 } else { 0.004 };
                guide.compared(compared(size, 0.0, 0.004));
                order = guide.take_order();
                continue;
            }
            let seconds = 0.02 / gain * (self.wander * normal(rng)).exp();
            while order.is_none() && guide.question().is_some() {
                t += seconds * (0.02 * normal(rng)).exp();
                guide.push(&Line {
                    t: Some(t),
                    samples: Some(32.0),
                    order: Some(now.order.into()),
                    ..Line::default()
                });
                order = guide.take_order();
            }
        }
    }

    /// What is found, and in how many starts.
    fn tried(&self, seed: u64) -> (Findings, usize) {
        let mut rng = Rng::with_seed(seed);
        let mut brief = brief();
        for starts in 1..10 {
            let mut guide = Guide::new(brief.clone(), self.offers(), Setting::new(32, 0), None);
            self.start(&mut guide, &mut rng);
            brief.log.append(&guide.log());
            let findings = Findings::of(&brief);
            if findings.next.is_none() {
                return (findings, starts);
            }
        }
        panic!("the tryout never ends");
    }

    fn chosen(&self, seed: u64) -> Vec<String> {
        names(&self.tried(seed).0.chosen)
    }
}

fn by(is_on: bool, gain: f64) -> f64 {
    if is_on { gain } else { 1.0 }
}

#[test]
fn one_that_gains_only_beside_another_is_found() {
    let job = Job {
        gain: |on| Some(by(on("b"), 1.5) * by(on("a") && on("b"), 1.3)),
        ..STEADY
    };
    assert_eq!(job.chosen(0), ["b", "a"]);
}

#[test]
fn one_that_a_better_one_makes_needless_is_left_out() {
    let job = Job {
        gain: |on| Some(by(on("a"), 2.5).max(by(on("c"), 5.0))),
        ..STEADY
    };
    assert_eq!(job.chosen(0), ["c"]);
}

#[test]
fn one_that_adds_only_once_a_later_one_has_joined_is_found() {
    let job = Job {
        gain: |on| {
            let precision = by(on("a"), 1.8).max(by(on("b"), 1.7));
            Some(precision * by(on("c"), 1.3) * by(on("b") && on("c"), 1.4))
        },
        ..STEADY
    };
    assert_eq!(job.chosen(0), ["a", "c", "b"]);
}

#[test]
fn a_harmful_one_is_left_out_whatever_it_gains() {
    let job = Job {
        gain: |on| Some(by(on("a"), 5.0) * by(on("b"), 1.2)),
        harmful: "a",
        ..STEADY
    };
    assert_eq!(job.chosen(0), ["b"]);
}

#[test]
fn a_crash_costs_one_start_and_only_its_own_gain() {
    let job = Job {
        gain: |on| (!on("b")).then(|| by(on("a"), 2.0) * by(on("c"), 1.2)),
        ..STEADY
    };
    let (findings, starts) = job.tried(0);
    assert_eq!(
        (names(&findings.chosen).join(" "), starts),
        ("a c".into(), 2)
    );
}

#[test]
fn one_that_lacks_room_at_a_larger_batch_is_tried_again_at_the_best() {
    let job = Job {
        gain: |on| (!on("a")).then_some(1.0),
        ..STEADY
    };
    let asked_after_dying_at = |batch| {
        let mut guide = Guide::new(brief(), job.offers(), Setting::new(batch, 0), None);
        job.start(&mut guide, &mut Rng::with_seed(0));
        let trial = Trial {
            outcome: Outcome {
                result: Err(out_of_memory()),
                ..Outcome::of(&Cell::new(batch, 0))
            },
            tryout: Some(Box::new(guide.log())),
            ..Trial::default()
        };
        let log = tryout_log(&[trial], &Cell::new(32, 0));
        Findings::of(&Brief { log, ..brief() })
            .next
            .unwrap()
            .0
            .added
    };
    assert_eq!(asked_after_dying_at(128), ["a"]);
    assert_eq!(asked_after_dying_at(32), ["b"]);
}

fn offers_for_the_loader(offered: &'static [&'static str]) -> Offers {
    let mut offers = Job { offered, ..STEADY }.offers();
    for offer in &mut offers.offers {
        (offer.turns, offer.maths) = (Task::Loader, Maths::Unchanged);
    }
    offers
}

/// The gain found for one that halves the work on real batches, where each length is planned once.
fn gain_with_planning(lengths: u32, batches_in_step: usize, seed: u64) -> f64 {
    let offers = offers_for_the_loader(&["a"]);
    let mut guide = Guide::new(brief(), offers, Setting::new(32, 0), None);
    let (mut rng, mut planned, mut t) = (Rng::with_seed(seed), BTreeSet::new(), 0.0);
    let mut order = guide.take_order().unwrap();
    while guide.question().is_some() {
        let mut line = Line {
            samples: Some(32.0),
            total_vram_mb: Some(80_000.0),
            ..Line::default()
        };
        for _ in 0..batches_in_step {
            let length = rng.u32(1..=lengths);
            t += 0.02 / by(!order.on.is_empty(), 2.0);
            t += if planned.insert(length) { 0.1 } else { 0.0 };
            (line.t, line.elements) = (Some(t), Some(length.into()));
            if batches_in_step > 1 {
                guide.push_batch(&line);
            }
        }
        line.order = Some(order.order.into());
        guide.push(&line);
        order = guide.take_order().unwrap_or(order);
    }
    assert!(t < 60.0, "it took {t} s");
    let findings = Findings::of(&Brief {
        log: guide.log(),
        ..brief()
    });
    findings.tried[0].ratio.unwrap().log.exp()
}

#[test]
fn the_planning_of_new_lengths_hides_no_gain() {
    for (batches_in_step, seed) in (1..=2).flat_map(|n| (0..10).map(move |seed| (n, seed))) {
        let gain = gain_with_planning(150, batches_in_step, seed);
        assert!((gain - 2.0).abs() < 0.02, "{gain} with seed {seed}");
    }
}

/// From the tryout of `alpaca` in docs/benchmarks.md, on an H100: the steps of seven turns on real batches, one
/// of them grouped by length. A batch takes up to 35 ms, and about 160 ms if cuDNN plans it.
#[test]
fn no_recorded_turn_holds_a_planned_batch() {
    let offers = offers_for_the_loader(&["a", "b", "c"]);
    let mut guide = Guide::new(brief(), offers, Setting::new(16, 0), None);
    let mut order = guide.take_order().unwrap();
    for text in include_str!("recordings/new-lengths.jsonl").lines() {
        let mut line: Line = serde_json::from_str(text).unwrap();
        if line.batches.is_none() {
            guide.push_batch(&line);
            continue;
        }
        line.order = Some(order.order.into());
        guide.push(&line);
        order = guide.take_order().unwrap_or(order);
    }
    let entries = guide.log().entries;
    assert!(entries.len() >= 2);
    for entry in entries {
        let Found::Pair { with, without } = entry.found else {
            panic!("{entry:?}");
        };
        let slowest = with.reading.seconds.max(without.reading.seconds);
        assert!(slowest < 0.03, "{slowest} s a batch");
    }
}

/// What is found for one that works on real batches of 36 ms, and in how many pairs.
fn with_stalls(gain: f64, stalls: impl Fn(u32) -> bool) -> (Findings, usize) {
    let offers = offers_for_the_loader(&["a"]);
    let mut guide = Guide::new(brief(), offers, Setting::new(32, 0), None);
    let (mut order, mut t, mut steps) = (guide.take_order().unwrap(), 0.0, 0);
    while guide.question().is_some() {
        steps += 1;
        t += 0.036 / by(!order.on.is_empty(), gain);
        if steps == 5 && stalls(order.order) {
            t += 1.6;
        }
        guide.push(&Line {
            t: Some(t),
            samples: Some(32.0),
            order: Some(order.order.into()),
            ..Line::default()
        });
        if let Some(next) = guide.take_order() {
            (order, steps) = (next, 0);
        }
    }
    let log = guide.log();
    let pairs = log.entries.len();
    (Findings::of(&Brief { log, ..brief() }), pairs)
}

#[test]
fn one_stalled_turn_neither_hides_nor_invents_a_gain() {
    for (gain, turn) in [(1.0, 1), (1.0, 2), (1.5, 1), (1.5, 2), (1.5, 4)] {
        let (findings, pairs) = with_stalls(gain, |order| order == turn);
        let found = findings.tried[0].ratio.unwrap().log.exp();
        assert!((found - gain).abs() < 0.01, "{found} for {gain}, {turn}");
        assert_eq!(findings.chosen.is_empty(), gain < 1.5);
        assert_eq!(pairs, with_stalls(gain, |_| false).1 + 1);
    }
}

#[test]
fn stalls_in_every_turn_cost_one_pair_more() {
    let (findings, pairs) = with_stalls(1.0, |_| true);
    assert_eq!((findings.chosen.len(), pairs), (0, 2));
}

#[test]
fn lengths_that_hardly_come_again_are_not_waited_for() {
    assert!(gain_with_planning(4_000, 2, 0) < 2.0);
}

#[test]
fn a_wandering_host_invents_no_gain() {
    let job = Job {
        wander: 0.05,
        ..STEADY
    };
    let invented = (1000..1200)
        .filter(|&seed| !job.chosen(seed).is_empty())
        .count();
    println!("a gain was invented for {invented} of 200 jobs");
    assert!(invented <= 10);
}

#[test]
fn the_interval_of_the_chosen_set_holds_its_true_gain() {
    let job = Job {
        gain: |on| Some(by(on("a"), 2.0) * by(on("b"), 1.5)),
        wander: 0.05,
        ..STEADY
    };
    let holds = |&seed: &u64| {
        let findings = job.tried(seed).0;
        let truth = (job.gain)(&|name| findings.chosen.iter().any(|it| it.name == name)).unwrap();
        let interval = Interval::from(findings.together.unwrap());
        (interval.low..interval.high).contains(&truth)
    };
    let held = (1000..1200).filter(holds).count();
    println!("the interval held for {held} of 200 jobs");
    assert!(held >= 180);
}

#[test]
fn a_difference_is_judged_by_what_plain_steps_differ_by() {
    let judged = |switched, repeated, nudged| Numerics::of(&compared(switched, repeated, nudged));
    assert_eq!(judged(1e-3, 1e-3, 0.01), Numerics::Same);
    assert_eq!(judged(1e-3, 0.0, 0.01), Numerics::Close);
    assert_eq!(judged(0.08, 0.0, 0.01), Numerics::Differs);
    assert_eq!(judged(0.08, 0.0, 0.08), Numerics::Close);
    assert_eq!(judged(0.2, 0.0, 0.2), Numerics::Differs);
    assert_eq!(judged(0.2, 0.2, 0.2), Numerics::NotChecked);
    assert_eq!(Numerics::of(&Compared::default()), Numerics::NotChecked);
}

/// `benchmarks/numerics/record.py` made the recording on an H100. A job is harmed if its loss ends twice as high.
#[test]
fn recorded_jobs_differ_just_where_training_shows_harm() {
    #[derive(serde::Deserialize)]
    struct Recorded {
        loss_ratio: f64,
        compared: Compared,
    }
    let mut harmed = 0;
    for line in include_str!("recordings/numerics.jsonl").lines() {
        let it: Recorded = serde_json::from_str(line).unwrap();
        let (numerics, is_harmed) = (Numerics::of(&it.compared), it.loss_ratio > 2.0);
        assert_eq!(
            (numerics == Numerics::Differs, numerics.holds()),
            (is_harmed, !is_harmed),
            "{line}"
        );
        harmed += usize::from(is_harmed);
    }
    assert_eq!(harmed, 5);
}

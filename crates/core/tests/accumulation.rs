//! Scouts and measures simulated jobs that accumulate, train on text, or checkpoint their activations.

use orchestrate_core::measure::{Effort, Meter, Rule};
use orchestrate_core::model::Setting;
use orchestrate_core::outcome::Outcome;
use orchestrate_core::parse::Amount;
use orchestrate_core::scout::{Brief, Guide, Switched, director};
use orchestrate_core::speedups::tryout_setting;
use orchestrate_core::training::{Keeping, Own};
use orchestrate_protocol::events::{Event, Line, Note};
use orchestrate_protocol::scout::{OrderLine, ScoutFacts};

const TOTAL_MB: f64 = 10_000.0;

#[derive(Clone, Copy)]
struct Job {
    batch: u32,
    accumulate: u32,
    checkpointing: Option<bool>,
    /// A batch takes the longer of these two, and a third more with checkpointing.
    least_seconds: f64,
    sample_seconds: f64,
    update_seconds: f64,
    /// Checkpointing leaves an eighth of it.
    sample_mb: f64,
    /// The share of the average length that the texts of a batch size have.
    length: fn(u32) -> f64,
}

const JOB: Job = Job {
    batch: 2,
    accumulate: 32,
    checkpointing: None,
    least_seconds: 0.25,
    sample_seconds: 0.25 / 8.0,
    update_seconds: 0.0,
    sample_mb: 100.0,
    length: |_| 1.0,
};

impl Job {
    fn batch_line(&self, order: OrderLine, t: &mut f64) -> Line {
        let is_on = order.checkpointing.or(self.checkpointing) == Some(true);
        let (samples, length) = (f64::from(order.batch), (self.length)(order.batch));
        let seconds = self.least_seconds.max(samples * self.sample_seconds) * length;
        *t += seconds * if is_on { 4.0 / 3.0 } else { 1.0 };
        let mb = 2_000.0 + samples * self.sample_mb / if is_on { 8.0 } else { 1.0 };
        assert!(mb <= TOTAL_MB, "{order:?} ran out of memory");
        Line {
            t: Some(*t),
            samples: Some(samples),
            tokens: Some(100.0 * samples * length),
            order: Some(order.order.into()),
            peak_vram_mb: Some(mb),
            total_vram_mb: Some(TOTAL_MB),
            ..Line::default()
        }
    }

    /// What the scout learns, and the seconds that it takes.
    fn scout(&self, is_free: bool) -> (Brief, f64) {
        let brief = Brief {
            batches: vec![1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256],
            workers: vec![0],
            tolerance: 0.02,
            max_vram: Amount::Percent(90.0),
            baseline: None,
            patience: 1,
            keeping: Keeping {
                is_fixed: false,
                is_free,
                any_batch: true,
                effective: None,
            },
            log: Default::default(),
        };
        let facts = ScoutFacts {
            own_batch_size: Some(self.batch),
            own_num_workers: Some(0),
            own_accumulate: Some(self.accumulate),
            checkpointing: self.checkpointing,
            sample_tokens: Some(100.0),
            ..ScoutFacts::default()
        };
        let (mut guide, mut t) = (Guide::new(brief, &facts, 0.0), 0.0);
        let mut order = guide.take_order().unwrap();
        for number in 1.. {
            let line = self.batch_line(order, &mut t);
            guide.push_batch(&line);
            if number % self.accumulate == 0 {
                t += self.update_seconds;
                guide.push(&Line { t: Some(t), ..line });
            }
            order = guide.take_order().unwrap_or(order);
            if guide.order_in_force().is_none() {
                break;
            }
        }
        (guide.brief().clone(), t)
    }
}

fn winner(brief: &Brief) -> (u32, u32) {
    let batch = director::winner(brief).unwrap().batch;
    (batch, brief.accumulation(batch))
}

#[test]
fn speed_ups_are_tried_at_the_first_batch_with_a_long_step_if_memory_is_spare() {
    let tried = |sample_seconds, sample_mb| {
        let job = Job {
            batch: 4,
            accumulate: 8,
            least_seconds: 0.03,
            sample_seconds,
            sample_mb,
            ..JOB
        };
        let brief = Brief {
            workers: (0..=16).collect(),
            ..job.scout(false).0
        };
        tryout_setting(&brief, Setting::new(4, 2)).map(|it| (it.batch, it.workers))
    };
    assert_eq!(tried(0.004, 50.0), Some((32, 8)));
    assert_eq!(tried(0.007, 50.0), Some((16, 8)));
    assert_eq!(tried(0.004, 100.0), Some((16, 8)));
    assert_eq!(tried(0.04, 100.0), Some((4, 8)));
    assert_eq!(tried(0.004, TOTAL_MB / 12.0), Some((4, 8)));
}

#[test]
fn compiling_counts_only_against_a_budget() {
    let (mut brief, _) = JOB.scout(false);
    brief.log.job.compiled = Some(true);
    let left = brief.seconds_left();
    let replays = brief.log.turns.iter_mut().filter(|it| it.order.replays());
    let last = replays.last().unwrap();
    last.first_step_seconds += 100.0;
    last.spent_seconds += 100.0;
    assert!((brief.seconds_left() - left).abs() < 1e-9);
    brief.log.budget_seconds = Some(60.0);
    assert_eq!(brief.seconds_left(), 60.0 - brief.seconds_spent());
}

#[test]
fn steps_of_sixteen_seconds_are_scouted_by_their_batches() {
    let (brief, seconds) = Job {
        accumulate: 64,
        ..JOB
    }
    .scout(false);
    // From 8 up, all tie.
    assert!([(8, 16), (16, 8)].contains(&winner(&brief)));
    assert!(seconds < 33.0, "{seconds}");
}

#[test]
fn only_divisors_of_the_effective_batch_are_tried_unless_it_is_free() {
    let job = Job {
        batch: 5,
        accumulate: 4,
        sample_seconds: 0.25 / 64.0,
        ..JOB
    };
    let (kept, _) = job.scout(false);
    assert!(kept.replayed().iter().all(|batch| 20 % batch == 0));
    assert_eq!(winner(&kept), (20, 1));
    assert_eq!(winner(&job.scout(true).0), (64, 1));
}

#[test]
fn a_batch_is_charged_the_update_that_it_would_have_in_the_real_run() {
    let job = Job {
        batch: 4,
        accumulate: 2,
        update_seconds: 0.5,
        ..JOB
    };
    let (brief, _) = job.scout(false);
    assert_eq!(winner(&brief), (8, 1));
    let gain = brief.gain(director::winner(&brief).unwrap()).unwrap();
    assert!((gain.log.exp() - (0.25 + 0.25 + 0.5) / (0.25 + 0.5)).abs() < 0.01);
}

#[test]
fn a_size_that_drew_short_texts_does_not_win_by_them() {
    let length = |batch| if batch == 4 { 0.3 } else { 1.0 };
    assert!(winner(&Job { length, ..JOB }.scout(false).0).0 >= 8);
}

fn switched(job: Job) -> Option<(bool, u32)> {
    let switched = Switched::of(&job.scout(false).0)?;
    switched
        .wins(0.02)
        .then_some((switched.on, switched.setting.batch))
}

#[test]
fn checkpointing_is_turned_off_only_where_memory_allows() {
    let job = Job {
        checkpointing: Some(true),
        ..JOB
    };
    assert!(matches!(switched(job), Some((false, 8..))));
    assert_eq!(
        switched(Job {
            sample_mb: 3_000.0,
            ..job
        }),
        None
    );
}

#[test]
fn checkpointing_is_turned_on_only_where_that_lets_a_faster_batch_fit() {
    let job = Job {
        checkpointing: Some(false),
        ..JOB
    };
    assert!(job.scout(false).0.log.switched.is_empty());
    assert_eq!(
        switched(Job {
            sample_mb: 3_000.0,
            ..job
        }),
        Some((true, 8))
    );
}

#[test]
fn batches_that_the_user_named_are_not_added_to() {
    let own = Own {
        batch: Some(6),
        accumulate: Some(2),
        checkpointing: None,
    };
    let keeping = Keeping::default().for_script(own);
    assert_eq!(keeping.batches(&[4, 8, 12]), [4, 12]);
    assert_eq!(keeping.batches(&[8, 16]), [8, 16]);
}

#[test]
fn a_long_step_is_measured_whole_and_its_batches_give_the_interval() {
    let mut meter = Meter::new(Rule::adaptive(Effort::CONFIRM), 0);
    let line = |t: f64, batches: f64| Line {
        t: Some(t),
        samples: Some(2.0 * batches),
        batches: Some(batches),
        tokens: Some(150.0 * batches),
        padding: Some(50.0 * batches),
        ..Line::default()
    };
    let mut t = 10.0;
    while !meter.is_over() {
        for number in 0..60 {
            t += 0.25 + 0.002 * f64::from(number % 3 - 1);
            meter.push(Event::Note(Note::Batch, line(t, 1.0)));
        }
        t += 1.0;
        meter.push(Event::Step(line(t, 60.0)));
    }
    let mut outcome = Outcome::default();
    meter.fill(&mut outcome);
    let near = |figure: Option<f64>, truth: f64| (figure.unwrap() / truth - 1.0).abs() < 0.001;
    assert_eq!(
        (meter.steps(), outcome.measure_steps, outcome.caveat()),
        (2, Some(1), None)
    );
    assert!(
        near(outcome.ips(), 120.0 / 16.0) && near(outcome.speed().unwrap().avg_batch_cost, 16.0)
    );
    assert!(
        near(outcome.tokens_per_second(), 9_000.0 / 16.0) && near(outcome.padding_share(), 0.25)
    );
    assert!(outcome.ips_margin().unwrap() < 0.03);
}

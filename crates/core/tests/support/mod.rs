//! A simulated training job: workers that fill a queue in turn, a GPU that drains it, and noise.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::collections::VecDeque;

use fastrand::Rng;
use orchestrate_core::cell::{Cell, Space};
use orchestrate_core::failure::{Failure, Reason};
use orchestrate_core::measure::{Meter, Rule};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::results::Results;
use orchestrate_core::schedule;
use orchestrate_core::search::{Assignment, Next};
use orchestrate_core::trial::Trial;
use orchestrate_protocol::events::{Event, Line};
use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::status::Cause;

pub const TOTAL_MB: f64 = 80_000.0;

#[derive(Clone, Debug)]
pub struct Job {
    /// No step is shorter than it takes to launch its kernels.
    pub launch_seconds: f64,
    pub gpu_fixed_seconds: f64,
    pub gpu_rate: f64,
    pub worker_rate: f64,
    /// Workers beyond this many slow each other and the training thread.
    pub cores: u32,
    /// Steps of batches in this range take this many times longer.
    pub cliff: Option<(u32, u32, f64)>,
    pub mb_per_sample: f64,
    /// Relative sizes of the noise between steps, of slow drift, and of what differs between processes.
    pub noise: [f64; 3],
    pub reports_queue: bool,
    /// The batch and workers that the script itself asks for.
    pub own_setting: Option<(u32, u32)>,
}

pub fn normal(rng: &mut Rng) -> f64 {
    (0..4).map(|_| rng.f64() - 0.5).sum::<f64>() * 3f64.sqrt()
}

impl Job {
    /// Close to ResNet-50 on JPEG files, without noise.
    pub fn quiet() -> Self {
        Self {
            launch_seconds: 0.03,
            gpu_fixed_seconds: 0.003,
            gpu_rate: 5000.0,
            worker_rate: 160.0,
            cores: 16,
            cliff: None,
            mb_per_sample: 50.0,
            noise: [0.0; 3],
            reports_queue: true,
            own_setting: None,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let gpu_rate = between(300.0, 30_000.0);
        let (cliff_at, cliff_width) = (
            1 << between(4.0, 10.0) as u32,
            if between(1.0, 4.0) < 2.0 { 1 } else { 1024 },
        );
        Self {
            launch_seconds: between(0.003, 0.04),
            gpu_fixed_seconds: between(0.0005, 0.01),
            gpu_rate,
            worker_rate: gpu_rate / between(0.5, 30.0),
            cores: between(4.0, 20.0) as u32,
            cliff: (between(1.0, 10.0) < 2.5)
                .then(|| (cliff_at, cliff_at * cliff_width, between(1.15, 2.0))),
            mb_per_sample: between(5.0, 800.0),
            noise: [
                between(0.02, 0.2),
                between(0.003, 0.03),
                between(0.002, 0.015),
            ],
            reports_queue: between(1.0, 10.0) < 5.0,
            own_setting: (between(1.0, 10.0) < 4.0)
                .then(|| (1 << between(4.0, 8.0) as u32, between(0.5, 9.0) as u32)),
        }
    }

    fn crowding(&self, cell: &Cell) -> f64 {
        (f64::from(cell.num_workers + 1) / f64::from(self.cores)).max(1.0)
    }

    /// Seconds for the GPU to take a step, and for one worker to load a batch.
    fn costs(&self, cell: &Cell) -> (f64, f64) {
        let batch = f64::from(cell.batch_size);
        let cliff = self
            .cliff
            .filter(|(from, to, _)| (*from..=*to).contains(&cell.batch_size))
            .map_or(1.0, |cliff| cliff.2);
        let step = (self.launch_seconds * self.crowding(cell).sqrt())
            .max(self.gpu_fixed_seconds + batch / self.gpu_rate);
        (
            step * cliff,
            batch / self.worker_rate * self.crowding(cell).powf(1.3),
        )
    }

    pub fn memory_mb(&self, cell: &Cell) -> f64 {
        1000.0 + self.mb_per_sample * f64::from(cell.batch_size)
    }

    /// The rate without noise.
    pub fn true_rate(&self, cell: &Cell) -> f64 {
        let (step, load) = self.costs(cell);
        let seconds = if cell.num_workers == 0 {
            step + load
        } else {
            step.max(load / f64::from(cell.num_workers))
        };
        f64::from(cell.batch_size) / seconds
    }

    /// The steps of one process, without end. The first takes a second.
    pub fn steps<'a>(&'a self, cell: &Cell, rng: &'a mut Rng) -> impl Iterator<Item = Line> + 'a {
        let ((step, load), workers, samples) = (
            self.costs(cell),
            cell.num_workers as usize,
            f64::from(cell.batch_size),
        );
        let (memory, luck) = (self.memory_mb(cell), 1.0 + self.noise[2] * normal(rng));
        let (mut t, mut drift, mut taken) = (0.0_f64, normal(rng), 0);
        let mut free_at = vec![0.0_f64; workers];
        let mut queue: VecDeque<f64> = VecDeque::new();
        std::iter::repeat_with(move || {
            let pace = luck * (1.0 + self.noise[1] * drift);
            let mut noisy = |seconds: f64| seconds * pace * (1.0 + self.noise[0] * normal(rng));
            while queue.len() < 2 * workers {
                let worker = &mut free_at[(taken + queue.len()) % workers];
                *worker = worker.max(t) + noisy(load);
                queue.push_back(*worker);
            }
            let ready = queue.iter().filter(|&&at| at <= t).count() as f64;
            let wait = queue
                .pop_front()
                .map_or_else(|| noisy(load), |at| (at - t).max(0.0));
            if workers > 0 {
                // Taking a batch sets its worker going on another.
                let worker = &mut free_at[taken % workers];
                *worker = worker.max(t + wait) + noisy(load);
                queue.push_back(*worker);
            }
            let seconds = wait + noisy(step) + if taken == 0 { 1.0 } else { 0.0 };
            // Drift forgets its past in about three seconds.
            let kept = (-seconds / 3.0).exp();
            drift = kept * drift + (1.0 - kept * kept).sqrt() * normal(rng);
            (t, taken) = (t + seconds, taken + 1);
            Line {
                ready: self.reports_queue.then_some(ready),
                peak_vram_mb: Some(memory),
                total_vram_mb: Some(TOTAL_MB),
                wait: Some(wait),
                ..step_at(t, samples)
            }
        })
    }

    pub fn trial(&self, assignment: &Assignment, rng: &mut Rng) -> Trial {
        let Assignment {
            cell,
            purpose,
            rule,
            ..
        } = assignment;
        let (mut outcome, mut wall_seconds) = (Outcome::of(cell), 1.0);
        if self.memory_mb(cell) > TOTAL_MB {
            outcome.result = Err(out_of_memory());
        } else {
            (outcome, wall_seconds) = measure(cell, *rule, self.steps(cell, rng));
            let busy = self.gpu_fixed_seconds + f64::from(cell.batch_size) / self.gpu_rate;
            outcome.usage.avg_gpu_util = outcome
                .speed()
                .and_then(|speed| speed.avg_batch_cost)
                .map(|step| 100.0 * (busy / step).min(1.0));
        }
        let (own_batch_size, own_num_workers) = self.own_setting.unzip();
        let facts = Facts {
            own_batch_size,
            own_num_workers,
            ..Facts::default()
        };
        Trial {
            outcome,
            purpose: *purpose,
            wall_seconds,
            facts,
            ..Trial::default()
        }
    }
}

pub fn out_of_memory() -> Failure {
    Failure::new(Cause::GpuOom, Reason::Line("CUDA out of memory".into()))
}

pub fn step_at(t: f64, samples: f64) -> Line {
    Line {
        t: Some(t),
        samples: Some(samples),
        ..Line::default()
    }
}

/// Feeds steps to a meter until it has enough. Also returns the time of the last one.
pub fn measure(cell: &Cell, rule: Rule, steps: impl IntoIterator<Item = Line>) -> (Outcome, f64) {
    let (mut meter, mut outcome, mut t) =
        (Meter::new(rule, cell.num_workers), Outcome::of(cell), 0.0);
    for step in steps.into_iter().take(2_000_000) {
        t = step.t.unwrap();
        meter.push(Event::Step(step));
        if meter.is_over() {
            break;
        }
    }
    meter.fill(&mut outcome);
    (outcome, t)
}

pub fn plan(mode: Mode, largest_batch: u32, most_workers: u32) -> Plan {
    let batch = (3..=largest_batch.ilog2())
        .map(|power| 1 << power)
        .collect();
    Plan {
        mode,
        space: Space {
            batch,
            workers: (0..=most_workers).collect(),
            ..Space::default()
        },
        ..Plan::default()
    }
}

/// Runs the search to its end.
pub fn search(plan: &Plan, mut trial: impl FnMut(&Assignment) -> Trial) -> Results {
    let mut results = Results::default();
    for sequence in 0..1000 {
        let Next::Run(assignment) = schedule::next(&results, plan) else {
            return results;
        };
        results.add(Trial {
            sequence,
            ..trial(&assignment)
        });
    }
    panic!("the search does not end");
}

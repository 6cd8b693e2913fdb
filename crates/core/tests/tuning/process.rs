//! A simulated process of a job: it sends the events that the probe would, and follows a scout's orders.

use orchestrate_core::conclude::{Evidence, conclude};
use orchestrate_core::failure::ProcessEnd;
use orchestrate_core::measure::Meter;
use orchestrate_core::model::Setting;
use orchestrate_core::observer::Observer;
use orchestrate_core::scout_trial::ScoutTrial;
use orchestrate_core::scouting::setting_of;
use orchestrate_core::search::Assignment;
use orchestrate_core::trial::Trial;
use orchestrate_protocol::events::{Event, Line};
use serde_json::{Value, json};

use crate::job::{Host, Job, Pipeline, TOTAL_MB, Timing};

/// From the launch to the first batch.
pub const START_SECONDS: f64 = 10.0;
/// How long the job goes on with an old order.
const LAG_SECONDS: f64 = 0.08;

pub struct Process<'a> {
    job: &'a Job,
    host: &'a mut Host,
    began: f64,
    shapes: Vec<u32>,
}

fn event(json: &Value) -> Event {
    Event::parse(json.to_string().as_bytes()).unwrap()
}

impl<'a> Process<'a> {
    pub fn start(job: &'a Job, host: &'a mut Host) -> Self {
        let began = host.clock;
        host.pass(START_SECONDS);
        Self {
            job,
            host,
            began,
            shapes: Vec::new(),
        }
    }

    /// `None` if the batch does not fit.
    fn take_up(&mut self, batch: u32) -> Option<()> {
        if !self.shapes.contains(&batch) {
            self.shapes.push(batch);
            self.host.pass(self.job.new_shape_seconds);
        }
        (self.job.memory_mb(batch) <= self.job.cap_mb).then_some(())
    }

    fn line(&self, batch: u32, timing: &Timing) -> Line {
        Line {
            t: Some(self.host.clock - self.began),
            samples: Some(f64::from(batch)),
            wait: Some(timing.wait),
            peak_vram_mb: self.job.reports_memory.then(|| self.job.memory_mb(batch)),
            total_vram_mb: self.job.reports_memory.then_some(TOTAL_MB),
            ..Line::default()
        }
    }

    /// Trains at one setting, for at most so many steps.
    fn train(&mut self, setting: Setting, most: usize, observer: &mut dyn Observer) -> Option<()> {
        let (job, batches) = (self.job, self.job.epoch_batches(setting.batch));
        observer.push(event(&json!({
            "event": "facts", "batch_size": setting.batch, "num_workers": setting.workers,
            "own_batch_size": job.own.batch, "own_num_workers": job.own.workers,
            "dataset_size": job.samples, "epoch_batches": batches, "versions": {"python": "3"},
        })));
        self.take_up(setting.batch)?;
        let mut pipeline = Pipeline::new(job, setting);
        for number in 0..most as u64 {
            if number % batches == 0 {
                self.host
                    .pass(f64::from(setting.workers) * job.worker_start_seconds);
                pipeline = Pipeline::new(job, setting);
            }
            let ready = pipeline.ready(self.host) as f64;
            let timing = pipeline.step(self.host);
            observer.push(Event::Step(Line {
                ready: Some(ready),
                epoch: Some((number / batches) as f64),
                ..self.line(setting.batch, &timing)
            }));
            if observer.state().is_over {
                break;
            }
        }
        Some(())
    }

    fn scout(&mut self, first: Setting, scout: &mut ScoutTrial) -> Option<()> {
        let job = self.job;
        self.train(first, 1, scout)?;
        scout.push(event(&json!({
            "event": "scouting", "own_batch_size": job.own.batch, "own_num_workers": job.own.workers,
            "samples": job.samples, "drop_last": true, "worker_start_seconds": job.worker_start_seconds,
        })));
        let mut next = scout.take_order();
        while let Some(order) = next.take() {
            self.host.pass(LAG_SECONDS);
            self.take_up(order.batch)?;
            let mut pipeline = Pipeline::new(job, Setting::new(order.batch, order.workers));
            while next.is_none() && !scout.state().is_over {
                let timing = match order.replay {
                    true => job.replayed_step(order.batch, self.host),
                    false => pipeline.step(self.host),
                };
                scout.push(Event::Step(Line {
                    order: Some(f64::from(order.order)),
                    load: (!order.replay).then_some(timing.load),
                    ..self.line(order.batch, &timing)
                }));
                next = scout.take_order();
            }
        }
        Some(())
    }

    fn evidence(&self, survived: Option<()>) -> Evidence {
        let (end, output) = match survived {
            Some(()) => (ProcessEnd::Measured, ""),
            None => (
                ProcessEnd::Exited(1),
                "torch.OutOfMemoryError: CUDA out of memory.",
            ),
        };
        Evidence {
            end,
            output: output.into(),
            record: Ok(None),
            oom_killed: false,
            junk_line: None,
            sampled: Default::default(),
            forked: false,
            started_at: String::new(),
            wall_seconds: self.host.clock - self.began,
            startup_seconds: Some(START_SECONDS),
        }
    }

    pub fn run(mut self, assignment: &Assignment, can_scout: bool) -> Trial {
        let command = orchestrate_core::job::Job {
            command: vec!["python".into()],
            ..Default::default()
        };
        let setting = match assignment.own_setting_first {
            true => self.job.own,
            false => setting_of(&assignment.cell),
        };
        let Some(brief) = &assignment.scout else {
            let mut meter = Meter::new(assignment.rule, setting.workers);
            let survived = self.train(setting, usize::MAX, &mut meter);
            return conclude(&command, assignment, &self.evidence(survived), meter);
        };
        let mut scout = ScoutTrial::new(&command, assignment, brief, None);
        let survived = match can_scout {
            true => self.scout(setting, &mut scout),
            false => self.train(setting, usize::MAX, &mut scout),
        };
        scout.conclude(&self.evidence(survived))
    }
}

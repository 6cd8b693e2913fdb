//! Follows the device from a thread of its own, and reports each step as it really finishes.

mod profile;
mod record;
mod tally;

use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::record::WrittenRecord;
use orchestrate_protocol::status::Cause;
use orchestrate_protocol::variables;
use orchestrate_protocol::writer::{EventWriter, GpuMemory, Step};

use crate::cli::Args;
use crate::failure::Failure;
use crate::torch::{Backend, Mark};
use crate::train::QueuedStep;
pub use profile::Profiler;
pub use record::RecordFile;
use tally::Tally;

/// Only delays a line: times come from the marks.
const POLL: Duration = Duration::from_millis(2);
const PROGRESS_EVERY: u64 = 50;

pub struct Reporter {
    began: Instant,
    batch_size: u64,
    backend: Option<Backend>,
    /// None when the worker runs alone.
    events: Option<EventWriter>,
    tally: Tally,
}

/// A mark, with its time in seconds since the trial began.
pub struct Moment {
    mark: Mark,
    t: f64,
}

impl Reporter {
    pub fn new(began: Instant, args: &Args) -> Self {
        Self {
            began,
            batch_size: args.batch_size.into(),
            backend: None,
            events: None,
            tally: Tally::new(args.warmup_steps),
        }
    }

    pub fn connect(&mut self, backend: Backend) -> Result<()> {
        self.backend = Some(backend);
        self.events = EventWriter::from_env().map_err(|error| {
            let name = variables::EVENTS;
            let hint = format!("set {name} to a file that can be written, or unset it");
            Failure::config(error.to_string(), hint)
        })?;
        Ok(())
    }

    pub fn facts(&self, facts: &Facts) -> io::Result<()> {
        self.events.iter().try_for_each(|file| file.facts(facts))
    }

    /// Ties the device's clock to the trial's.
    pub fn start_clock(&mut self, backend: Backend) -> Result<Moment> {
        let mark = backend.mark()?;
        mark.wait(Duration::ZERO)?;
        let t = self.began.elapsed().as_secs_f64();
        self.tally.start(t, cpu_seconds());
        Ok(Moment { mark, t })
    }

    /// Reports steps until the trainer hangs up, or a loss is not finite.
    pub fn follow(&mut self, mut last: Moment, queued: Receiver<QueuedStep>) -> Result<()> {
        let mut last_progress = last.t;
        for (number, step) in (1..).zip(queued) {
            step.done.wait(POLL)?;
            // From the step before: CUDA gives a span as an f32, which is too coarse for a long one.
            let t = last.t + step.done.seconds_since(&last.mark)?;
            let waits = step
                .stalls
                .iter()
                .map(|stall| stall.until.seconds_since(&stall.from));
            let line = Step {
                t,
                samples: self.batch_size * step.stalls.len() as u64,
                wait: Some(waits.sum::<Result<f64>>()?),
                loss: step.loss.map(|loss| loss.f_double_value(&[])).transpose()?,
                batches: Some(step.stalls.len()),
                ready: Some(step.ready),
                memory: self.memory(),
                ..Step::default()
            };
            last = Moment { mark: step.done, t };
            self.tally.add(&line, cpu_seconds());
            match &self.events {
                Some(events) => events.step(&line)?,
                None if number % PROGRESS_EVERY == 0 => {
                    let rate = (PROGRESS_EVERY * line.samples) as f64 / (t - last_progress);
                    let loss = line
                        .loss
                        .map_or(String::new(), |x| format!(", loss {x:.4}"));
                    say(&format!("step {number}: {rate:.1} samples/s{loss}"));
                    last_progress = t;
                }
                None => {}
            }
            if let Some(loss) = line.loss.filter(|loss| !loss.is_finite()) {
                Err(Failure::new(
                    Cause::Nan,
                    format!("the loss is {loss} at step {number}"),
                    "lower lr, or use bf16 or fp32 in place of fp16",
                ))?;
            }
        }
        Ok(())
    }

    /// Reports how the trial ended, and returns its record.
    pub fn finish(self, args: &Args, failure: Option<&Failure>) -> WrittenRecord {
        let memory = self.memory();
        let mut record = WrittenRecord {
            batch_size: args.batch_size,
            num_workers: args.num_workers.into(),
            warmup_steps: self.tally.warmup_steps,
            measure_steps: self.tally.measure_steps,
            peak_vram_mb: memory.map(|memory| memory.peak_vram_mb),
            total_vram_mb: memory.map(|memory| memory.total_vram_mb),
            vram_pct: memory.map(|memory| 100.0 * memory.peak_vram_mb / memory.total_vram_mb),
            ..WrittenRecord::default()
        };
        if let Some(failure) = failure {
            record.status = failure.cause.status();
            record.cause = Some(failure.cause);
            record.error = Some(failure.message.clone());
            if let (Some(events), Some(memory)) = (&self.events, memory) {
                // The failure itself matters more than a lost line.
                let _ = events.memory(&memory);
            }
            return record;
        }
        self.tally.fill_rates(&mut record);
        if self.events.is_none()
            && let Some(backend) = self.backend
            && let (Some(ips), Some(ratio)) = (record.ips, record.reader_ratio)
        {
            say(&format!(
                "{ips:.1} samples/s on the {}, with {:.0}% of the time spent waiting for data",
                if backend.is_cuda() { "GPU" } else { "CPU" },
                100.0 * ratio,
            ));
        }
        record
    }

    fn memory(&self) -> Option<GpuMemory> {
        self.backend?.memory()
    }
}

/// A closed stderr must not fail the trial.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// CPU time of all this process's threads.
fn cpu_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it only writes to `time`, and every Linux has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

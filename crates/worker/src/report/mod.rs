//! Follows the device from a thread of its own, and reports each step as it really finishes.

mod events;
mod profile;
mod record;
mod tally;

use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::Args;
use crate::failure::{Cause, Failure};
use crate::torch::{Backend, Mark, Memory};
use crate::train::QueuedStep;
use events::{Events, Step};
pub use profile::Profiler;
pub use record::{Record, RecordFile};
use tally::Tally;

/// Only delays a line: times come from the marks.
const POLL: Duration = Duration::from_millis(2);
const PROGRESS_EVERY: u64 = 50;

pub struct Reporter {
    began: Instant,
    batch_size: u64,
    backend: Option<Backend>,
    /// None when the worker runs alone.
    events: Option<Events>,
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
        self.events = Events::open()?;
        Ok(())
    }

    pub fn facts(&mut self, facts: Value) -> Result<()> {
        self.events
            .as_mut()
            .map_or(Ok(()), |events| events.event("facts", facts))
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
                wait: waits.sum::<Result<f64>>()?,
                loss: step.loss.map(|loss| loss.f_double_value(&[])).transpose()?,
                batches: step.stalls.len(),
                ready: step.ready,
                memory: self.memory(),
            };
            last = Moment { mark: step.done, t };
            self.tally.add(&line, cpu_seconds());
            match &mut self.events {
                Some(events) => events.write(&line)?,
                None if number % PROGRESS_EVERY == 0 => {
                    let rate = (PROGRESS_EVERY * line.samples) as f64 / (t - last_progress);
                    let loss = line.loss.map(|loss| format!(", loss {loss:.4}"));
                    say(&format!(
                        "step {number}: {rate:.1} samples/s{}",
                        loss.unwrap_or_default()
                    ));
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

    /// Says the last word, and returns the last reading of memory.
    pub fn finish(&mut self, succeeded: bool) -> Option<Memory> {
        let memory = self.memory();
        match (&mut self.events, self.tally.rates(), self.backend) {
            (Some(events), ..) if !succeeded && memory.is_some() => {
                // The failure itself matters more than a lost line.
                let _ = events.event("memory", json!(memory));
            }
            (None, Some(rates), Some(backend)) if succeeded => say(&format!(
                "{:.1} samples/s on the {}, with {:.0}% of the time spent waiting for data",
                rates.ips,
                if backend.is_cuda() { "GPU" } else { "CPU" },
                100.0 * rates.reader_cost / rates.batch_cost,
            )),
            _ => {}
        }
        memory
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    fn memory(&self) -> Option<Memory> {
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

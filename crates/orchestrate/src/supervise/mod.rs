//! Runs one trial from its start to its result. One supervisor serves every kind of job.

mod conclude;
mod events;
mod log;
mod sampler;
mod signals;

use std::time::{Duration, Instant};

use events::Events;
use log::Log;
use orchestrate_core::failure::{End, Patience, Pulse, shows_fatal_error};
use orchestrate_core::measure::Meter;
use orchestrate_core::search::Assignment;
use orchestrate_core::text;
use orchestrate_core::trial::{Cause, Trial};
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;
use sampler::Sampler;
pub use signals::{Interruption, Signals};
use tokio::io::AsyncReadExt;

use crate::error::Result;
use crate::launch::guardian::Farewell;
use crate::launch::{Launcher, Running, python};
use crate::store::TrialFiles;

/// How often the events file, the clock and the signals are looked at.
const TICK: Duration = Duration::from_millis(40);

/// An assignment, and how to carry it out.
pub struct Orders {
    pub assignment: Assignment,
    pub accumulate: u32,
    pub may_fork: bool,
    pub timeout: Option<f64>,
    /// The user's own limit, if they set one.
    pub max_ram_mb: Option<f64>,
    /// The limit otherwise, for a trial that has others beside it.
    pub ram_share_mb: Option<f64>,
    pub patience: Patience,
    pub keep_scratch: bool,
}

pub enum Ending {
    Finished(Box<Trial>),
    /// The trial has no result, and is to be run again.
    Interrupted(Interruption),
}

/// Why the supervisor ended a trial.
enum Stop {
    Judged(End),
    Interrupted(Interruption),
}

struct Supervisor<'a> {
    orders: &'a Orders,
    files: &'a TrialFiles,
    launcher: &'a Launcher,
    signals: &'a Signals,
    began: Instant,
    meter: Meter,
    events: Events,
    log: Log,
    sampler: Sampler<'a>,
    pulse: Pulse,
    progress_at: Instant,
    output_at: Instant,
    /// How much output there was when it was last read for a fatal error.
    output_judged: usize,
    startup_seconds: Option<f64>,
    ram_limit_mb: f64,
}

/// The host memory that trials may take between them. The margin is for the page cache that programs run
/// from, and for growth between two samples.
pub fn spare_ram_mb() -> Option<f64> {
    host::free_ram_mb().map(|free| free - (0.1 * free).clamp(64.0_f64.min(free / 2.0), 4096.0))
}

/// Returns only when nothing of the trial is left, on the host or on the GPU.
pub async fn run(
    launcher: &mut Launcher,
    gpus: &Gpus,
    signals: &Signals,
    orders: &Orders,
    files: &TrialFiles,
    show: &mut dyn FnMut(&Meter),
) -> Result<Ending> {
    let Assignment {
        cell,
        rule,
        purpose,
        ..
    } = &orders.assignment;
    let (log, events) = (Log::open(&files.log)?, Events::open(&files.events)?);
    let survey = sampler::survey(gpus, *purpose).await;
    let oom_kills = host::oom_kills();
    let ram_limit_mb = orders
        .max_ram_mb
        .or(orders.ram_share_mb)
        .or_else(spare_ram_mb)
        .unwrap_or(f64::INFINITY);

    let began = Instant::now();
    let mut running = launcher
        .start(
            &launcher.invocation(cell, rule, orders.accumulate, files),
            orders.may_fork,
        )
        .await?;
    let mut supervisor = Supervisor {
        orders,
        files,
        launcher,
        signals,
        began,
        meter: Meter::new(*rule, cell.num_workers),
        events,
        log,
        sampler: Sampler::new(survey, running.guardian_pid, ram_limit_mb),
        pulse: Pulse::default(),
        progress_at: began,
        output_at: began,
        output_judged: 0,
        startup_seconds: None,
        ram_limit_mb,
    };
    let mut farewell = Vec::new();
    let stop = supervisor.watch(&mut running, &mut farewell, show).await;
    let farewell = supervisor.end(&mut running, farewell).await;
    let end = match (stop?, farewell?) {
        (Some(Stop::Interrupted(interruption)), _) => return Ok(Ending::Interrupted(interruption)),
        (_, Farewell::Exited(code)) => End::Exited(code),
        (_, Farewell::NotStarted(why)) => {
            let program = launcher
                .job
                .command
                .first()
                .map_or("the worker", String::as_str);
            End::Stopped(
                Cause::BadConfig,
                format!("could not start `{program}`: {why}"),
            )
        }
        (_, Farewell::Signalled(signal)) => End::Signalled(signal),
        (Some(Stop::Judged(end)), Farewell::Ended) => end,
        (None, Farewell::Ended) => End::Signalled(9),
    };
    let trial = supervisor
        .conclude(end, host::oom_kills() > oom_kills, running.forked)
        .await?;
    // A scheduler's signal may reach the trial a moment before it reaches us.
    if trial.outcome.cause == Some(Cause::Killed) {
        let _ = tokio::time::timeout(Duration::from_millis(300), signals.wait()).await;
    }
    Ok(match signals.interruption() {
        Some(interruption @ Interruption::Signal(_)) if !trial.outcome.succeeded() => {
            Ending::Interrupted(interruption)
        }
        Some(Interruption::Pause) => Ending::Interrupted(Interruption::Pause),
        _ => Ending::Finished(Box::new(trial)),
    })
}

impl Supervisor<'_> {
    /// Until the trial must be stopped, or has ended by itself.
    async fn watch(
        &mut self,
        running: &mut Running,
        farewell: &mut Vec<u8>,
        show: &mut dyn FnMut(&Meter),
    ) -> Result<Option<Stop>> {
        let mut buffer = vec![0; 64 * 1024];
        let mut output_open = true;
        // The first looks come sooner, for the sake of very short trials.
        let mut next_look = Instant::now() + TICK / 8;
        loop {
            tokio::select! {
                read = running.output.read(&mut buffer), if output_open => match read {
                    Ok(0) | Err(_) => output_open = false,
                    Ok(length) => {
                        self.output_at = Instant::now();
                        self.log.push(&buffer[..length])?;
                    }
                },
                _ = running.farewell.read_buf(farewell) => return Ok(None),
                () = tokio::time::sleep_until(next_look.into()) => {}
            }
            if Instant::now() >= next_look {
                let stop = self.look()?;
                show(&self.meter);
                if stop.is_some() {
                    return Ok(stop);
                }
                next_look = Instant::now()
                    + if self.events.caught_up {
                        TICK.min(self.began.elapsed())
                    } else {
                        Duration::ZERO
                    };
            }
        }
    }

    fn look(&mut self) -> Result<Option<Stop>> {
        if let Some(interruption) = self.signals.interruption() {
            return Ok(Some(Stop::Interrupted(interruption)));
        }
        if self.events.feed(&mut self.meter)? {
            if self.pulse.has_stepped {
                self.pulse.longest_gap = self
                    .pulse
                    .longest_gap
                    .max(self.progress_at.elapsed().as_secs_f64());
            } else if self.meter.steps() > 0 {
                (self.pulse.has_stepped, self.startup_seconds) =
                    (true, Some(self.began.elapsed().as_secs_f64()));
            }
            self.progress_at = Instant::now();
        }
        if self.meter.is_over() {
            self.sampler.last_sample(&self.meter);
            return Ok(Some(Stop::Judged(End::Measured)));
        }
        if self.sampler.is_due() {
            self.sampler.sample(&self.meter);
            let is_settled = self.pulse.has_stepped
                || self.meter.probe_loaded && self.launcher.job.reports_itself();
            if let Some(probe) = self.launcher.required_probe().filter(|_| !is_settled) {
                let is_python = |pid| {
                    orchestrate_machine::process::name(pid)
                        .is_some_and(|name| python::is_python(&name))
                };
                // What a script starts in its turn is its own affair.
                let outermost = self
                    .sampler
                    .tree
                    .members()
                    .filter(|&(_, parent)| !self.meter.probe_loaded || !is_python(parent));
                outermost
                    .into_iter()
                    .try_for_each(|(pid, _)| python::check_process(pid, probe))?;
            }
        }
        Ok(self
            .fault()
            .map(|(cause, why)| Stop::Judged(End::Stopped(cause, why))))
    }

    fn fault(&mut self) -> Option<(Cause, String)> {
        if let Some(mb) = self.sampler.excess_ram_mb() {
            let source = match self.orders {
                Orders {
                    max_ram_mb: Some(_),
                    ..
                } => "--max-ram",
                Orders {
                    ram_share_mb: Some(_),
                    ..
                } => "its share of what the machine had free",
                _ => "what the machine had free",
            };
            let (used, limit) = (text::memory(mb), text::memory(self.ram_limit_mb));
            return Some((
                Cause::HostOom,
                format!(
                    "the trial took {used} of host memory, over the limit of {limit} ({source})"
                ),
            ));
        }
        if self.events.is_flooded() {
            return Some((
                Cause::Crash,
                "the trial wrote over 1 GiB to its events file that holds no event".into(),
            ));
        }
        self.pulse.since_progress = self.progress_at.elapsed().as_secs_f64();
        self.pulse.idle = self
            .sampler
            .idle_seconds()
            .min(self.output_at.elapsed().as_secs_f64());
        if self.pulse.idle.min(self.pulse.since_progress) > 5.0
            && self.output_judged != self.log.total
        {
            (self.pulse.printed_fatal_error, self.output_judged) =
                (shows_fatal_error(&self.log.text()), self.log.total);
        }
        let elapsed = self.began.elapsed().as_secs_f64();
        let limit = self.orders.timeout.filter(|limit| {
            elapsed > limit + self.orders.assignment.rule.soak_seconds.unwrap_or(0.0)
        });
        if let Some(limit) = limit {
            let steps = text::count(self.meter.steps(), "step");
            return Some((
                self.pulse.timeout_cause(elapsed),
                format!(
                    "--timeout ended the trial after {} and {steps}",
                    text::duration(limit)
                ),
            ));
        }
        self.pulse
            .hang(&self.orders.patience)
            .map(|why| (Cause::Hang, why))
    }

    /// Has the guardian end whatever is left, and gathers the last output.
    async fn end(&mut self, running: &mut Running, mut farewell: Vec<u8>) -> Result<Farewell> {
        running.lifeline = None;
        let _ = tokio::time::timeout(
            Duration::from_secs(65),
            running.farewell.read_to_end(&mut farewell),
        )
        .await;
        let farewell = serde_json::from_slice(&farewell).unwrap_or_else(|_| {
            // Somebody killed the guardian, so its work falls to us.
            self.sampler.tree.kill();
            Farewell::Signalled(9)
        });
        // The deadline is fixed, since a process outside the tree may have been handed the pipe.
        let mut rest = Vec::new();
        let _ = tokio::time::timeout(
            Duration::from_millis(200),
            (&mut running.output)
                .take(2 * 1024 * 1024)
                .read_to_end(&mut rest),
        )
        .await;
        if let Some(guardian) = &mut running.guardian {
            let _ = tokio::time::timeout(Duration::from_secs(1), guardian.wait()).await;
        }
        rest.chunks(64 * 1024)
            .try_for_each(|chunk| self.log.push(chunk))?;
        self.log.close()?;
        Ok(farewell)
    }
}

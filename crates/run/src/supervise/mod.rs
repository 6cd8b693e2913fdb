//! Follows one process from its start to its end, and gathers the evidence. One supervisor serves every
//! kind of job. What the process measures, and when that is enough, is for its [`Observer`] to know.

mod events;
mod log;
mod record;
mod sampler;

use std::time::{Duration, Instant};

use orchestrate_common::error::Result;
use orchestrate_common::say;
use orchestrate_core::conclude::Evidence;
use orchestrate_core::failure::{
    Activity, Failure, ProcessEnd, RamLimit, Reason, StallLimits, shows_fatal_error,
};
use orchestrate_core::observer::Observer;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{host, process};
use orchestrate_protocol::status::Cause;
use orchestrate_report::failure::{BUSY_WITH_NO_STEP, process_end};
use orchestrate_store::TrialFiles;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tracing::debug;

use crate::launch::guardian::CommandExit;
use crate::launch::{Invocation, Launcher, Running, Start, Terminal, python};
use crate::signals::Signals;
use events::Events;
use log::Log;
use sampler::Sampler;

/// How often the events file, the clock and the signals are looked at.
const TICK: Duration = Duration::from_millis(40);

/// A process to run, and the limits that it must keep to.
pub struct ProcessSpec {
    pub invocation: Invocation,
    pub start: Start,
    pub timeout: Option<f64>,
    /// Seconds that do not count towards the timeout.
    pub soak_seconds: f64,
    pub ram_limit: RamLimit,
    pub stall_limits: StallLimits,
    pub watch_whole_machine: bool,
}

struct Supervisor<'a> {
    spec: &'a ProcessSpec,
    launcher: &'a Launcher,
    signals: &'a Signals,
    observer: &'a mut dyn Observer,
    began: Instant,
    events: Events,
    log: Log,
    sampler: Sampler<'a>,
    activity: Activity,
    progress_at: Instant,
    output_at: Instant,
    /// How much output there was when it was last read for a fatal error.
    output_judged: usize,
    startup_seconds: Option<f64>,
}

/// Returns only when nothing of the process is left, on the host or on the GPU. `None` if the run was interrupted.
pub async fn supervise(
    launcher: &mut Launcher,
    gpus: &Gpus,
    signals: &Signals,
    spec: &ProcessSpec,
    files: &TrialFiles,
    observer: &mut dyn Observer,
    show: &dyn Fn(&dyn Observer),
) -> Result<Option<Evidence>> {
    let (log, events) = (Log::open(&files.log)?, Events::open(&files.events)?);
    let mut sampler = Sampler::new(gpus, spec.ram_limit, spec.watch_whole_machine).await;
    let oom_kills = host::oom_kills();
    let (began, started_at) = (Instant::now(), jiff::Timestamp::now());
    let mut running = launcher.start(&spec.invocation, spec.start).await?;
    sampler.follow(running.guardian_pid);
    let mut supervisor = Supervisor {
        spec,
        launcher,
        signals,
        observer,
        began,
        events,
        log,
        sampler,
        activity: Activity::default(),
        progress_at: began,
        output_at: began,
        output_judged: 0,
        startup_seconds: None,
    };

    let mut exit = Vec::new();
    let watched = supervisor.watch(&mut running, &mut exit, show).await;
    let exit = supervisor.end(&mut running, exit).await;
    let Some(end) = watched? else { return Ok(None) };
    let end = match exit? {
        CommandExit::Ended => end,
        CommandExit::Exited(code) => ProcessEnd::Exited(code),
        CommandExit::Signalled(signal) => ProcessEnd::Signalled(signal),
        CommandExit::NotStarted(error) => {
            let program = launcher.job.command.first().cloned();
            let program = program.unwrap_or("the worker".into());
            stopped(Cause::BadConfig, Reason::NotStarted { program, error })
        }
    };
    debug!("{} {}", files.id, process_end(&end));
    supervisor.events.finish(supervisor.observer)?;
    Ok(Some(Evidence {
        end,
        output: supervisor.log.text(),
        record: record::read(&files.record).transpose(),
        junk_line: supervisor.events.first_junk_line,
        oom_killed: host::oom_kills()
            .zip(oom_kills)
            .is_some_and(|(now, before)| now > before),
        forked: running.forked,
        started_at: format!("{started_at:.3}"),
        wall_seconds: began.elapsed().as_secs_f64(),
        startup_seconds: supervisor.startup_seconds,
        sampled: supervisor.sampler.finish().await,
    }))
}

fn stopped(cause: Cause, reason: Reason) -> ProcessEnd {
    ProcessEnd::Stopped(Failure::new(cause, reason))
}

impl Supervisor<'_> {
    /// Until the process must be stopped, or has ended by itself. `None` if the run was interrupted.
    async fn watch(
        &mut self,
        running: &mut Running,
        exit: &mut Vec<u8>,
        show: &dyn Fn(&dyn Observer),
    ) -> Result<Option<ProcessEnd>> {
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
                // The guardian's word replaces this, unless it ended the process unasked.
                _ = running.exit.read_buf(exit) => return Ok(Some(ProcessEnd::Signalled(9))),
                () = tokio::time::sleep_until(next_look.into()) => {}
            }
            if Instant::now() < next_look {
                continue;
            }
            if self.signals.interruption().is_some() {
                return Ok(None);
            }
            if let Some(end) = self.look()? {
                return Ok(Some(end));
            }
            running.terminal.iter().for_each(Terminal::end_input);
            show(self.observer);
            next_look = Instant::now();
            if self.events.caught_up {
                next_look += TICK.min(self.began.elapsed());
            }
        }
    }

    /// Why the process must be stopped, if it must.
    fn look(&mut self) -> Result<Option<ProcessEnd>> {
        let progressed = self.events.feed(self.observer)?;
        let state = self.observer.state();
        if progressed {
            if self.activity.has_stepped {
                let gap = self.progress_at.elapsed().as_secs_f64();
                self.activity.longest_gap = self.activity.longest_gap.max(gap);
            } else if state.steps > 0 {
                self.activity.has_stepped = true;
                self.startup_seconds = Some(self.began.elapsed().as_secs_f64());
            }
            self.progress_at = Instant::now();
        }
        if state.is_over {
            self.sampler.last_sample(state);
            return Ok(Some(ProcessEnd::Measured));
        }
        if self.sampler.is_due() {
            self.sampler.sample(state);
            self.check_interpreters(state.probe_loaded)?;
        }
        Ok(self.broken_limit(state.steps))
    }

    /// Refuses a Python that a wrapper has started without the probe.
    fn check_interpreters(&self, probe_loaded: bool) -> Result<()> {
        let Some(probe) = self.launcher.required_probe() else {
            return Ok(());
        };
        if self.activity.has_stepped {
            return Ok(());
        }
        let is_python = |pid| process::name(pid).is_some_and(|name| python::is_python(&name));
        for (pid, parent) in self.sampler.tree.members() {
            // What a script starts in its turn is its own affair.
            if !probe_loaded || !is_python(parent) {
                python::check_process(pid, probe)?;
            }
        }
        Ok(())
    }

    fn broken_limit(&mut self, steps: u64) -> Option<ProcessEnd> {
        if let Some(used_mb) = self.sampler.excess_ram_mb() {
            let limit = self.spec.ram_limit;
            return Some(stopped(
                Cause::HostOom,
                Reason::OverRamLimit { used_mb, limit },
            ));
        }
        if self.sampler.has_spilled() {
            return Some(stopped(Cause::GpuOom, Reason::Spilled));
        }
        if self.events.is_flooded() {
            return Some(stopped(Cause::Crash, Reason::EventFlood));
        }
        let activity = &mut self.activity;
        let silent = self.output_at.elapsed().as_secs_f64();
        activity.since_progress = self.progress_at.elapsed().as_secs_f64();
        activity.idle = self.sampler.idle_seconds().min(silent);
        if activity.idle.min(activity.since_progress) > 5.0 && self.output_judged != self.log.total
        {
            activity.printed_fatal_error = shows_fatal_error(&self.log.text());
            self.output_judged = self.log.total;
        }
        let elapsed = self.began.elapsed().as_secs_f64();
        if activity.is_busy_unseen(elapsed, &self.spec.stall_limits) {
            say::note_once(BUSY_WITH_NO_STEP);
        }
        if let Some(seconds) = self.spec.timeout
            && elapsed > seconds + self.spec.soak_seconds
        {
            let cause = activity.timeout_cause(elapsed);
            return Some(stopped(cause, Reason::TimedOut { seconds, steps }));
        }
        activity
            .hang(&self.spec.stall_limits)
            .map(ProcessEnd::Stopped)
    }

    /// Has the guardian end whatever is left, and gathers the last output.
    async fn end(&mut self, running: &mut Running, mut exit: Vec<u8>) -> Result<CommandExit> {
        running.lifeline = None;
        let _ = timeout(Duration::from_secs(65), running.exit.read_to_end(&mut exit)).await;
        let exit = serde_json::from_slice(&exit).unwrap_or_else(|_| {
            // Somebody killed the guardian, so its work falls to us.
            self.sampler.tree.kill();
            CommandExit::Signalled(9)
        });
        // The deadline is fixed, since a process outside the tree may have been handed the pipe.
        let (mut output, mut rest) = ((&mut running.output).take(2 * 1024 * 1024), Vec::new());
        let _ = timeout(Duration::from_millis(200), output.read_to_end(&mut rest)).await;
        if let Some(guardian) = &mut running.guardian {
            let _ = timeout(Duration::from_secs(1), guardian.wait()).await;
        }
        for chunk in rest.chunks(64 * 1024) {
            self.log.push(chunk)?;
        }
        self.log.close()?;
        Ok(exit)
    }
}

//! Runs trials one after another, on a whole machine or on one slot of it.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use orchestrate_common::error::{OnFile, Result};
use orchestrate_common::{say, secrets};
use orchestrate_core::conclude::{Evidence, conclude};
use orchestrate_core::failure::{RamLimit, Reason, StallLimits};
use orchestrate_core::job::Kind;
use orchestrate_core::knobs::Attempt;
use orchestrate_core::measure::Meter;
use orchestrate_core::observer::Observer;
use orchestrate_core::scout::Brief;
use orchestrate_core::scout_trial::{ScoutTrial, starts_with_own};
use orchestrate_core::search::Assignment;
use orchestrate_core::speedups::context_of;
use orchestrate_core::text;
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_core::tryout;
use orchestrate_core::tryout_trial::TryoutTrial;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{allocation, cores};
use orchestrate_protocol::record::Record;
use orchestrate_protocol::status::Cause;
use orchestrate_report::{device, failure, progress};
use orchestrate_sandbox::{Protector, Sandbox};
use orchestrate_store::TrialFiles;
use tracing::debug;

use crate::checks::Checking;
use crate::launch::{Affinity, Launcher, Start};
use crate::orders::Ordering;
use crate::signals::{Interruption, Signals};
use crate::state::RunState;
use crate::supervise::{ProcessSpec, supervise};
use crate::{edited, protect, unused_gpu};

pub struct Runner {
    pub launcher: Launcher,
    pub gpus: Gpus,
    is_prepared: bool,
    protector: Option<Protector>,
    /// That of the trial which is prepared or running.
    sandbox: Option<Sandbox>,
}

/// A trial that has its files, and all that it takes to run it.
pub struct Prepared {
    pub assignment: Assignment,
    pub files: TrialFiles,
    process: ProcessSpec,
    attempt: Attempt,
    keep_scratch: bool,
}

impl Runner {
    pub fn new(launcher: Launcher, gpus: Gpus) -> Self {
        Self {
            launcher,
            gpus,
            is_prepared: false,
            protector: None,
            sandbox: None,
        }
    }

    /// Applies the run's options and results to the assignment.
    pub fn prepare(
        &mut self,
        assignment: Assignment,
        ram_limit: RamLimit,
        run: &RunState,
    ) -> Result<Prepared> {
        let RunState {
            manifest,
            options,
            results,
            ..
        } = run;
        let (peers, plan) = context_of(&assignment, results, &manifest.plan);
        let (job, plan) = (&manifest.job, &*plan);
        if !std::mem::replace(&mut self.is_prepared, true) {
            self.launcher.unpack_probe(&run.folder.path)?;
            self.protector = protect::choose(job, &run.folder.path);
            if !options.no_fork
                && !manifest.forks_distrusted
                && (plan.space.size() > 2 || plan.speedups)
                && !job.reports_itself()
            {
                self.launcher.prepare_forks(self.protector.as_ref());
            }
        }
        if manifest.forks_distrusted {
            self.launcher.stop_forking();
        }

        // A job that was once seen to train is never taken for inference again.
        let found = results.trials().filter_map(|it| Kind::found(&it.facts));
        self.launcher.job.kind = job.kind.or(found.min()).or(self.launcher.job.kind);

        let Assignment { cell, rule, .. } = &assignment;
        let files = run.folder.begin_trial(cell)?;
        self.sandbox = protect::open(self.protector.as_ref(), &files)?;
        let successes = results.trials().filter(|trial| trial.outcome.succeeded());
        let startups = successes.map(|it| it.startup_seconds.unwrap_or(it.wall_seconds));
        let known_startup = startups.reduce(f64::max);
        // Forking is trusted only for a job that has been seen to work without it.
        let start = if assignment.plain || known_startup.is_none() {
            Start::Fresh
        } else {
            Start::Forked
        };
        debug!(
            "{} {}",
            files.id,
            progress::plan_of(&assignment, start == Start::Forked)
        );
        let accumulate = plan
            .effective_batch
            .map(|_| plan.accumulation(cell.batch_size));
        let mut attempt = Attempt::new(job, cell, assignment.scout.is_some(), peers, plan);
        let copies = edited::prepare(&mut attempt.edit, &files.scratch, self.sandbox.as_ref());
        let process = ProcessSpec {
            invocation: self.launcher.invocation(
                &assignment,
                accumulate,
                attempt.edit.as_ref().map(|edit| (edit, &copies)),
                &files,
                self.sandbox.as_ref(),
            ),
            start,
            timeout: options.timeout,
            soak_seconds: rule.soak_seconds.unwrap_or(0.0),
            ram_limit: plan.max_ram_mb.map_or(ram_limit, RamLimit::Given),
            stall_limits: StallLimits {
                stall_timeout: options.stall_timeout,
                known_startup,
                may_be_silent: job.has_placeholder("output"),
            },
            watch_whole_machine: assignment.purpose == Purpose::Epochs,
        };
        Ok(Prepared {
            assignment,
            files,
            process,
            attempt,
            keep_scratch: options.keep_scratch,
        })
    }

    /// `None` if the run was interrupted, or the job turned out to be inference. The trial then has no
    /// result, and is to be run again.
    pub async fn run(
        &mut self,
        prepared: &Prepared,
        signals: &Signals,
        show: &dyn Fn(&dyn Observer),
    ) -> Result<Option<Trial>> {
        let Prepared {
            files,
            process,
            keep_scratch,
            ..
        } = prepared;
        let sandbox = self.sandbox.take();
        tokio::select! {
            biased;
            _ = signals.wait() => return Ok(None),
            () = self.await_forks(process.start) => {}
        }
        let measured = match (&prepared.assignment.scout, &prepared.assignment.tryout) {
            (Some(brief), _) => self.scout(prepared, brief, signals, show).await?,
            (None, Some(brief)) => self.try_out(prepared, brief, signals, show).await?,
            (None, None) => self.measure(prepared, signals, show).await?,
        };
        let changes = protect::finish(sandbox, *keep_scratch).await;
        let Some((mut trial, output)) = measured else {
            return Ok(None);
        };

        // It could not report, and that is no fault of the cell's.
        if !trial.outcome.succeeded() && is_full(&files.run_dir) {
            return Err(ErrorKind::StorageFull.into()).on("write to", &files.run_dir);
        }
        if trial.scout.is_none() && trial.tryout.is_none() && is_spoilt(&trial, signals).await {
            return Ok(None);
        }
        let only_inferred = trial
            .outcome
            .failure()
            .is_some_and(|it| it.reason == Reason::OnlyInferred);
        if only_inferred && self.launcher.job.kind.is_none() {
            say::note(failure::RERUN_AS_INFERENCE);
            self.launcher.job.kind = Some(Kind::Inference);
            return Ok(None);
        }
        let is_forced = !starts_with_own(&self.launcher.job, &prepared.assignment, "batch");
        if trial.tryout.is_none() {
            (prepared.attempt).judge(&mut trial, is_forced);
        }
        failure::put_into_words(&mut trial.outcome);
        if let Some(protector) = &self.protector {
            protect::note(&mut trial, &self.launcher.job, protector, &changes, &output);
        }
        unused_gpu::note(&mut trial, &self.launcher.job, &self.gpus);
        for warning in trial.warnings.iter_mut().chain(&mut trial.slow_warnings) {
            *warning = secrets::mask(&text::plain(warning));
        }
        self.note_place(&mut trial, files);
        Ok(Some(trial))
    }

    /// The trial, and the last part of what it printed.
    async fn measure(
        &mut self,
        prepared: &Prepared,
        signals: &Signals,
        show: &dyn Fn(&dyn Observer),
    ) -> Result<Option<(Trial, String)>> {
        let assignment = &prepared.assignment;
        let mut meter = Meter::new(assignment.rule, assignment.cell.num_workers);
        let supervised = self.observe(prepared, &mut meter, signals, show);
        Ok(supervised.await?.map(|evidence| {
            let job = prepared.attempt.job(&self.launcher.job);
            let trial = conclude(&job, assignment, &evidence, meter);
            (with_warnings(trial, &evidence), evidence.output)
        }))
    }

    async fn scout(
        &mut self,
        prepared: &Prepared,
        brief: &Brief,
        signals: &Signals,
        show: &dyn Fn(&dyn Observer),
    ) -> Result<Option<(Trial, String)>> {
        let assignment = &prepared.assignment;
        let job = self.launcher.job.clone();
        let scout = ScoutTrial::new(&job, assignment, brief, signals.seconds_left());
        let mut observer = Ordering::new(scout, &prepared.files);
        let evidence = self.observe(prepared, &mut observer, signals, show).await?;
        let scout = observer.finish()?;
        let interrupted = scout.interrupted();
        let ended = evidence.map(|evidence| (scout.conclude(&evidence), evidence));
        Ok(whole_or(ended, interrupted, signals).await)
    }

    async fn try_out(
        &mut self,
        prepared: &Prepared,
        brief: &tryout::Brief,
        signals: &Signals,
        show: &dyn Fn(&dyn Observer),
    ) -> Result<Option<(Trial, String)>> {
        let tryout = TryoutTrial::new(&prepared.assignment, brief);
        let mut observer = Ordering::new(tryout, &prepared.files);
        let evidence = self.observe(prepared, &mut observer, signals, show).await?;
        let (tryout, job) = (observer.finish()?, prepared.attempt.job(&self.launcher.job));
        let interrupted = tryout.interrupted();
        let ended = evidence.map(|evidence| (tryout.conclude(&job, &evidence), evidence));
        Ok(whole_or(ended, interrupted, signals).await)
    }

    async fn observe(
        &mut self,
        prepared: &Prepared,
        observer: &mut dyn Observer,
        signals: &Signals,
        show: &dyn Fn(&dyn Observer),
    ) -> Result<Option<Evidence>> {
        let Self { launcher, gpus, .. } = self;
        let Prepared { process, files, .. } = prepared;
        let observer = &mut Checking::new(observer, prepared.assignment.checks, files, signals);
        supervise(launcher, gpus, signals, process, files, observer, show).await
    }

    async fn await_forks(&mut self, start: Start) {
        if start == Start::Forked
            && let Err(why) = self.launcher.await_forks().await
        {
            say::note_once(&format!("each trial starts a new interpreter: {why}"));
        }
    }

    fn note_place(&self, trial: &mut Trial, files: &TrialFiles) {
        trial.id = files.id.clone();
        let log = files.log.strip_prefix(&files.run_dir).unwrap_or(&files.log);
        trial.outcome.log = Some(log.display().to_string());
        (trial.node, trial.slurm_job) = (allocation::node(), allocation::job());
        let Affinity { gpus, cores } = &self.launcher.affinity;
        let is_placed = gpus.is_some() || trial.slurm_job.is_some();
        trial.cores = cores.clone().or_else(|| is_placed.then(cores::allowed));
    }
}

/// What a process that took many turns learnt before an interruption is kept.
async fn whole_or(
    ended: Option<(Trial, Evidence)>,
    interrupted: Option<Trial>,
    signals: &Signals,
) -> Option<(Trial, String)> {
    if let Some((trial, evidence)) = ended
        && !is_spoilt(&trial, signals).await
    {
        return Some((with_warnings(trial, &evidence), evidence.output));
    }
    interrupted.map(|trial| (trial, String::new()))
}

fn with_warnings(mut trial: Trial, evidence: &Evidence) -> Trial {
    if evidence.sampled.vram_still_held {
        trial.warnings.push(failure::VRAM_STILL_HELD.into());
    }
    if evidence.sampled.throttled_again {
        trial.warnings.push(device::ALWAYS_THROTTLED.into());
    }
    let faults = evidence
        .record
        .iter()
        .flatten()
        .flat_map(Record::other_faults);
    trial
        .warnings
        .extend(faults.map(|it| failure::ignored_figure(&it)));
    trial
}

fn is_full(folder: &Path) -> bool {
    nix::sys::statvfs::statvfs(folder)
        .is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_available() == 0)
}

/// Whether a signal to the run, and not the cell, may be behind the result.
async fn is_spoilt(trial: &Trial, signals: &Signals) -> bool {
    // A scheduler's signal may reach the trial a moment before it reaches us.
    if trial.outcome.cause() == Some(Cause::Killed) {
        let _ = tokio::time::timeout(Duration::from_millis(300), signals.wait()).await;
    }
    match signals.interruption() {
        Some(Interruption::Signal(_)) => !trial.outcome.succeeded(),
        Some(Interruption::Pause) => true,
        Some(Interruption::Budget) | None => false,
    }
}

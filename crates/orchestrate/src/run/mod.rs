//! One sitting of a run: ask the search for a trial, have it supervised, store it, and again.

mod open;

use std::path::PathBuf;

use orchestrate_core::cell::Cell;
use orchestrate_core::failure::Patience;
use orchestrate_core::results::Results;
use orchestrate_core::search::{self, Assignment, Next};
use orchestrate_core::text;
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::monitor::Monitor;

use crate::error::{Error, Result};
use crate::launch::Launcher;
use crate::launch::sources::{self, Sources};
use crate::render::progress::Progress;
use crate::render::say;
use crate::settings::Options;
use crate::store::{Folder, Lock, Manifest};
use crate::supervise::{self, Ending, Interruption, Orders, Signals};

/// How a sitting ended.
#[derive(Debug, PartialEq)]
pub enum Finish {
    Done,
    /// Going on would only repeat what happened to this cell.
    Hopeless(Cell),
    OutOfBudget,
    Signal(u8),
}

pub struct Run {
    pub folder: Folder,
    pub manifest: Manifest,
    pub results: Results,
    pub options: Options,
    launcher: Launcher,
    gpus: Gpus,
    signals: Signals,
    next_sequence: u64,
    /// The sizes and times of the job's files when their contents were last compared.
    source_stamps: Vec<Option<(u64, std::time::SystemTime)>>,
    _lock: Lock,
}

impl Run {
    pub async fn go(&mut self) -> Result<Finish> {
        let mut progress = Progress::new();
        let mut is_first = true;
        let finish = loop {
            self.signals.pause_if_asked();
            self.distrust_contradicted_forks(&progress)?;
            let assignment = match search::next(&self.results, &self.manifest.plan) {
                Next::Run(assignment) => assignment,
                Next::Done => break Finish::Done,
                Next::Hopeless(cell) => break Finish::Hopeless(cell),
            };
            if std::mem::take(&mut is_first) {
                self.prepare()?;
            }
            self.check_sources()?;
            progress.begin(&assignment, &self.results, &self.manifest.plan, self.signals.seconds_left());
            match self.attempt(&assignment, &mut progress).await? {
                Ending::Finished(trial) => {
                    progress.finish(&trial, &self.folder);
                    self.results.add(*trial);
                }
                Ending::Interrupted(Interruption::Pause) => {}
                Ending::Interrupted(Interruption::Budget) => break Finish::OutOfBudget,
                Ending::Interrupted(Interruption::Signal(number)) => break Finish::Signal(number),
            }
        };
        self.launcher.stop_forking();
        if finish == Finish::OutOfBudget {
            self.manifest.out_of_budget = true;
            self.folder.save_manifest(&self.manifest)?;
        }
        Ok(finish)
    }

    fn prepare(&mut self) -> Result<()> {
        self.launcher.unpack_probe(&self.folder.path)?;
        if !self.options.no_fork
            && !self.manifest.forks_distrusted
            && self.manifest.plan.space.size() > 2
            && !self.launcher.reports_itself()
        {
            self.launcher.prepare_forks();
        }
        Ok(())
    }

    /// Runs one trial, and stores it if it finishes.
    async fn attempt(&mut self, assignment: &Assignment, progress: &mut Progress) -> Result<Ending> {
        // Forking is trusted only for a job that has been seen to work without it.
        let may_fork = self.results.has_success()
            && !matches!(
                assignment.purpose,
                Purpose::Check | Purpose::Soak | Purpose::Epochs | Purpose::Profile
            );
        tokio::select! {
            biased;
            interruption = self.signals.wait() => return Ok(Ending::Interrupted(interruption)),
            ready = async { if may_fork { self.launcher.await_forks().await } else { Ok(()) } } => if let Err(why) = ready {
                progress.aside(|| say::note(&format!("each trial starts a new interpreter: {why}")));
            },
        }
        let files = self.folder.begin_trial(&assignment.cell)?;
        let successes = self.results.trials().filter(|trial| trial.outcome.succeeded());
        let orders = Orders {
            assignment,
            files: &files,
            accumulate: self.manifest.plan.accumulation(assignment.cell.batch_size),
            may_fork,
            timeout: self.options.timeout,
            max_ram_mb: self.manifest.plan.max_ram_mb,
            patience: Patience {
                stall_timeout: self.options.stall_timeout,
                known_startup: successes
                    .map(|trial| trial.startup_seconds.unwrap_or(trial.wall_seconds))
                    .reduce(f64::max),
                may_be_silent: self.manifest.job.has_placeholder("output"),
            },
        };
        let mut machine = (assignment.purpose == Purpose::Epochs).then(|| Monitor::new(&self.gpus));
        let ending = supervise::run(&mut self.launcher, &self.gpus, &self.signals, &orders, &mut |meter| {
            if let Some(machine) =
                machine.as_mut().filter(|machine| meter.is_over() || machine.is_older_than(0.25))
            {
                machine.sample();
            }
            progress.update(meter)
        })
        .await;
        let Ok(Ending::Finished(mut trial)) = ending else {
            files.discard();
            return ending;
        };
        trial.footprint = machine.map(|machine| machine.footprint(trial.gpu_uuid.as_deref()));
        trial.sequence = self.next_sequence;
        self.next_sequence += 1;
        let saved = self.folder.save_trial(&trial);
        if !self.options.keep_scratch {
            files.remove_scratch();
        }
        saved.map(|()| Ending::Finished(trial))
    }

    /// Takes these trials out of the results, so that their cells run again.
    fn set_aside(&mut self, unwanted: impl Fn(&Trial) -> bool) {
        self.manifest
            .set_aside
            .extend(self.results.trials().filter(|trial| unwanted(trial)).map(|trial| trial.id.clone()));
        self.results.set_aside(unwanted);
    }

    fn distrust_contradicted_forks(&mut self, progress: &Progress) -> Result<()> {
        let Some(cell) = search::forks_disagree(&self.results) else { return Ok(()) };
        progress.aside(|| say::warning(&format!("a plain start of {cell} contradicts the forked one, so forking is off and forked trials run again")));
        self.launcher.stop_forking();
        self.manifest.forks_distrusted = true;
        self.set_aside(|trial| trial.forked);
        self.folder.save_manifest(&self.manifest)
    }

    /// Stops the run when the job's files are edited under it.
    fn check_sources(&mut self) -> Result<()> {
        let Manifest { job, identity, .. } = &mut self.manifest;
        let stamp =
            |path: PathBuf| path.metadata().ok().and_then(|meta| Some((meta.len(), meta.modified().ok()?)));
        let stamps: Vec<_> = identity
            .files
            .keys()
            .filter(|path| !identity.outputs.contains(*path))
            .map(|path| stamp(job.cwd.join(path)))
            .collect();
        if stamps == std::mem::replace(&mut self.source_stamps, stamps.clone()) {
            return Ok(());
        }
        let now = Sources::of(job).digests;
        let changed: Vec<String> = identity.changed_files(&now).cloned().collect();
        if changed.is_empty() {
            return Ok(());
        }
        if self.results.trials().count() == 1 && changed.iter().all(|path| sources::is_config(path)) {
            identity.outputs.extend(changed);
        } else if self.results.has_success() {
            let message = format!(
                "{} changed during the run, after {}",
                changed.join(", "),
                text::count(self.results.trials().count(), "trial")
            );
            return Err(Error::input(message, open::ways_on(&self.folder)));
        }
        identity.files = now;
        self.folder.save_manifest(&self.manifest)
    }
}

//! A place where trials run one after another: this machine, one slot of it, or a Slurm job.

use orchestrate_core::failure::Patience;
use orchestrate_core::measure::Meter;
use orchestrate_core::results::Results;
use orchestrate_core::search::Assignment;
use orchestrate_core::trial::Trial;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{allocation, cores};

use crate::error::Result;
use crate::launch::Launcher;
use crate::render::progress::News;
use crate::settings::Options;
use crate::store::{Folder, Manifest};
use crate::supervise::{self, Ending, Orders, Signals};

pub struct Station {
    pub launcher: Launcher,
    pub gpus: Gpus,
    is_prepared: bool,
}

impl Orders {
    /// All that the run's options and results say about how to carry out the assignment.
    pub fn new(
        assignment: Assignment,
        manifest: &Manifest,
        options: &Options,
        results: &Results,
    ) -> Self {
        let successes = results.trials().filter(|trial| trial.outcome.succeeded());
        Self {
            ram_share_mb: None,
            accumulate: manifest.plan.accumulation(assignment.cell.batch_size),
            // Forking is trusted only for a job that has been seen to work without it.
            may_fork: results.has_success() && !manifest.forks_distrusted && !assignment.plain,
            timeout: options.timeout,
            max_ram_mb: manifest.plan.max_ram_mb,
            patience: Patience {
                stall_timeout: options.stall_timeout,
                known_startup: successes
                    .map(|trial| trial.startup_seconds.unwrap_or(trial.wall_seconds))
                    .reduce(f64::max),
                may_be_silent: manifest.job.has_placeholder("output"),
            },
            keep_scratch: options.keep_scratch,
            assignment,
        }
    }
}

impl Station {
    pub fn new(launcher: Launcher, gpus: Gpus) -> Self {
        Self {
            launcher,
            gpus,
            is_prepared: false,
        }
    }

    /// Does what only the first trial needs.
    pub fn prepare(
        &mut self,
        folder: &Folder,
        manifest: &Manifest,
        options: &Options,
    ) -> Result<()> {
        if std::mem::replace(&mut self.is_prepared, true) {
            return Ok(());
        }
        self.launcher.unpack_probe(&folder.path)?;
        if !options.no_fork
            && !manifest.forks_distrusted
            && manifest.plan.space.size() > 2
            && !manifest.job.reports_itself()
        {
            self.launcher.prepare_forks();
        }
        Ok(())
    }

    /// Runs one trial. If it finishes, `complete` adds what only the caller knows, and it is stored.
    pub async fn attempt(
        &mut self,
        orders: &Orders,
        folder: &Folder,
        signals: &Signals,
        show: &mut dyn FnMut(News),
        complete: impl FnOnce(&mut Trial),
    ) -> Result<Ending> {
        let Orders {
            ref assignment,
            may_fork,
            ..
        } = *orders;
        tokio::select! {
            biased;
            interruption = signals.wait() => return Ok(Ending::Interrupted(interruption)),
            ready = async { if may_fork { self.launcher.await_forks().await } else { Ok(()) } } => if let Err(why) = ready {
                show(News::Note(format!("each trial starts a new interpreter: {why}")));
            },
        }
        let files = folder.begin_trial(&assignment.cell)?;
        let show_steps = &mut |meter: &Meter| show(News::Steps(meter));
        let ending = supervise::run(
            &mut self.launcher,
            &self.gpus,
            signals,
            orders,
            &files,
            show_steps,
        )
        .await;
        let Ok(Ending::Finished(mut trial)) = ending else {
            files.discard();
            return ending;
        };
        (trial.node, trial.slurm_job) = (allocation::node(), allocation::job());
        let is_placed = self.launcher.seat.gpus.is_some() || trial.slurm_job.is_some();
        trial.cores = self
            .launcher
            .seat
            .cores
            .clone()
            .or_else(|| is_placed.then(cores::allowed));
        complete(&mut trial);
        let saved = folder.save_trial(&trial);
        if !orders.keep_scratch {
            files.remove_scratch();
        }
        saved.map(|()| Ending::Finished(trial))
    }
}

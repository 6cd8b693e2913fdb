//! What runs on a compute node: one job's part of a round, in the same trial loop as anywhere.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use orchestrate_common::error::{Error, Result};
use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::search::{Assignment, Next};
use orchestrate_core::{schedule, search};
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{allocation, host};
use orchestrate_store::{Folder, Manifest};

use super::round::{Order, Receipt, Round, Work};
use crate::launch::Launcher;
use crate::runner::Runner;
use crate::signals::Signals;
use crate::sources::Sources;
use crate::state::RunState;
use crate::trial_loop::{Concurrency, Dispatcher, run_trials};

/// The first argument of the command that a job runs. The round's folder follows.
pub const ROLE: &str = "--slurm-job";

pub async fn run(path: PathBuf) -> Result<u8> {
    let round = Round { path };
    let task = std::env::var("SLURM_ARRAY_TASK_ID")
        .ok()
        .and_then(|task| task.parse().ok())
        .ok_or_else(|| {
            Error::input(
                "this is no task of a Slurm job array",
                "submit trials with `orchestrate grid --slurm`",
            )
        })?;
    if round.is_withdrawn() {
        return Ok(0);
    }
    let gpus = Gpus::open();
    let hardware = host::hardware(&gpus);
    let outcome = match round.order()? {
        Order::Survey { .. } => Ok(Receipt::Surveyed(Box::new(hardware))),
        Order::Trials(work) => match difference(&work.manifest.hardware, &hardware) {
            Some(has) => Ok(Receipt::Unlike {
                node: allocation::node().unwrap_or_default(),
                has,
            }),
            None => measure(*work, task, round.folder(), gpus).await,
        },
    };
    match outcome {
        Ok(receipt) => round.save_receipt(task, &receipt).map(|()| 0),
        Err(error) => {
            round.save_receipt(task, &Receipt::Failed(error.clone()))?;
            Err(error)
        }
    }
}

fn difference(run: &Hardware, here: &Hardware) -> Option<String> {
    let differing = |of: fn(&Hardware) -> String| {
        (of(run) != of(here)).then(|| format!("{}, not {}", of(here), of(run)))
    };
    differing(Hardware::gpu_model).or_else(|| differing(Hardware::cpu_model))
}

async fn measure(work: Work, task: usize, folder: Folder, gpus: Gpus) -> Result<Receipt> {
    work.manifest.learn_secrets();
    let signals = Signals::listen(None)?;
    let launcher = Launcher::new(work.manifest.job.clone(), &work.manifest.plan.space)?;
    let mut runner = Runner::new(launcher, gpus);
    let at_once = work
        .cells_by_job
        .len()
        .min(work.options.cluster.jobs_at_once());
    let mut dispatcher = JobDispatcher {
        cells: work.cells_by_job.get(task).cloned(),
        concurrency: if at_once > 1 {
            Concurrency::OtherJobs
        } else {
            Concurrency::Alone
        },
        trials_left: work.options.cluster.trials_per_job(),
    };
    let trials = folder.further_trials(&BTreeSet::new())?;
    let mut run = RunState::new(folder, work.manifest, trials, work.options);
    let interruption =
        run_trials(&mut dispatcher, &mut run, &mut runner, &mut [], &signals).await?;
    Ok(interruption.map_or(Receipt::Done, |_| Receipt::Interrupted))
}

struct JobDispatcher {
    /// With none, the job runs whatever the search asks for.
    cells: Option<Vec<Cell>>,
    concurrency: Concurrency,
    trials_left: usize,
}

impl Dispatcher for JobDispatcher {
    /// Slurm sends SIGCONT just before it ends a job, so no trial starts until that is ruled out.
    const AFTER_PAUSE: Duration = Duration::from_secs(5);

    fn next(
        &mut self,
        run: &mut RunState,
        _in_flight: &[Cell],
    ) -> Result<Option<(Assignment, Concurrency)>> {
        // Other jobs' results count too.
        for trial in run.new_trials()? {
            run.add(trial);
        }
        let Manifest { job, identity, .. } = &run.manifest;
        let now = Sources::of(job).digests;
        // What an edit or a contradiction means is for the submitter to say.
        if self.trials_left == 0
            || identity.changed_files(&now).next().is_some()
            || search::forks_disagree(&run.results).is_some()
        {
            return Ok(None);
        }
        Ok(self.choose(run).map(|next| (next, self.concurrency)))
    }

    fn count_finished(&mut self) {
        self.trials_left -= 1;
    }
}

impl JobDispatcher {
    fn choose(&self, run: &RunState) -> Option<Assignment> {
        let (results, plan) = (&run.results, &run.manifest.plan);
        let Next::Run(next) = schedule::next(results, plan) else {
            return None;
        };
        if let Some(cells) = &self.cells {
            return schedule::first_open(results, plan, cells);
        }
        // Cells that can run side by side are left to the next round.
        let is_wide = run.options.cluster.jobs_at_once() > 1;
        (!is_wide || schedule::together(results, plan, 2).len() < 2).then_some(next)
    }
}

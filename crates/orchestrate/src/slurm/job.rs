//! What runs on a compute node: one job's part of a round, under the same supervisor as anywhere.

use std::path::PathBuf;
use std::time::Duration;

use orchestrate_core::hardware::Hardware;
use orchestrate_core::results::Results;
use orchestrate_core::search::{self, Assignment, Next};
use orchestrate_core::trial::Trial;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::{allocation, host};

use super::round::{Order, Receipt, Round, Work};
use crate::error::{Error, Result};
use crate::launch::Launcher;
use crate::launch::sources::Sources;
use crate::render::progress::Progress;
use crate::run::Station;
use crate::store::Folder;
use crate::supervise::{Ending, Interruption, Orders, Signals};

/// The first argument of the command that a job runs. The round's folder follows.
pub const ROLE: &str = "--slurm-job";

const AFTER_SIGCONT: Duration = Duration::from_secs(5);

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
    let gpus = Gpus::open();
    let hardware = host::hardware(&gpus);
    let outcome = match round.order()? {
        Order::Survey { .. } => Ok(Receipt::Surveyed(Box::new(hardware))),
        Order::Trials(work) => match difference(&work.manifest.hardware, &hardware) {
            Some(has) => Ok(Receipt::Unlike {
                node: allocation::node().unwrap_or_default(),
                has,
            }),
            None => measure(&work, task, &round.folder(), gpus).await,
        },
    };
    match outcome {
        Ok(receipt) => round.save_receipt(task, &receipt).map(|()| 0),
        Err(error) => {
            let (message, hint) = (error.message.clone(), error.hint.clone());
            round.save_receipt(
                task,
                &Receipt::Failed {
                    message,
                    hint,
                    exit_code: error.exit_code,
                },
            )?;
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

async fn measure(work: &Work, task: usize, folder: &Folder, gpus: Gpus) -> Result<Receipt> {
    let Work {
        manifest, options, ..
    } = work;
    let signals = Signals::listen(None)?;
    let mut station = Station::new(
        Launcher::new(manifest.job.clone(), &manifest.plan.space)?,
        gpus,
    );
    let mut progress = Progress::new();
    let mut trials: Vec<Trial> = Vec::new();
    let mut left = options.cluster.trials_per_job();
    while left > 0 {
        signals.pause_if_asked();
        // Other jobs' results count too, and so do this one's own from before a requeue.
        trials
            .extend(folder.further_trials(&trials.iter().map(|trial| trial.id.clone()).collect())?);
        let results = Results::new(trials.clone(), &manifest.set_aside);
        let Some(assignment) = choose(work, task, &results) else {
            break;
        };
        // What an edit means is for the submitter to say.
        if manifest
            .identity
            .changed_files(&Sources::of(&manifest.job).digests)
            .next()
            .is_some()
        {
            break;
        }
        station.prepare(folder, manifest, options)?;
        progress.begin(&assignment, &results, &manifest.plan, None);
        let orders = Orders::new(assignment, manifest, options, &results);
        let sequence = trials.iter().map(|trial| trial.sequence).max().unwrap_or(0) + 1;
        let complete = |trial: &mut Trial| {
            (trial.sequence, trial.side_by_side) = (
                sequence,
                work.hands.len().min(options.cluster.jobs_at_once()) > 1,
            );
        };
        match station
            .attempt(
                &orders,
                folder,
                &signals,
                &mut |news| progress.show(news),
                complete,
            )
            .await?
        {
            Ending::Finished(trial) => {
                progress.finish(&trial, folder);
                trials.push(*trial);
                left -= 1;
            }
            // Slurm sends SIGCONT just before it ends a job, so no trial starts until that is ruled out.
            Ending::Interrupted(Interruption::Pause) => {
                signals.pause_if_asked();
                if let Ok(Interruption::Signal(_)) =
                    tokio::time::timeout(AFTER_SIGCONT, signals.wait()).await
                {
                    return Ok(Receipt::Interrupted);
                }
            }
            Ending::Interrupted(_) => return Ok(Receipt::Interrupted),
        }
    }
    Ok(Receipt::Done)
}

fn choose(work: &Work, task: usize, results: &Results) -> Option<Assignment> {
    let plan = &work.manifest.plan;
    let Next::Run(next) = search::next(results, plan) else {
        return None;
    };
    if search::forks_disagree(results).is_some() {
        return None;
    }
    match work.hands.get(task) {
        Some(hand) => search::first_open(results, plan, hand),
        // Cells that can run side by side are left to the next round.
        None if work.options.cluster.jobs_at_once() > 1
            && search::together(results, plan, 2).len() > 1 =>
        {
            None
        }
        None => Some(next),
    }
}

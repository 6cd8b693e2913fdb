//! The login node's side: makes rounds of what the search asks for, and takes in their results.

use std::collections::BTreeSet;
use std::path::PathBuf;

use orchestrate_common::error::{Error, NO_RECOMMENDATION, Result};
use orchestrate_common::files::shorten;
use orchestrate_common::{say, secrets};
use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::schedule;
use orchestrate_core::search::Next;
use orchestrate_report::progress::{self, Progress};
use orchestrate_store::Folder;

use super::client::Client;
use super::follow::{FolderNews, Follower};
use super::leftovers::end_jobs;
use super::request;
use super::round::{Order, Receipt, Round, Work};
use super::sender::{Sender, Sent};
use crate::options::RunOptions;
use crate::signals::{Interruption, Signals};
use crate::state::RunState;

/// After so many rounds in a row without a result, the next would fare no better.
const MOST_EMPTY_ROUNDS: u32 = 3;
/// Jobs in an array, for each that may run at once. Sites limit both the queue and an array's size.
const DEPTH: usize = 16;
const LARGEST_ARRAY: usize = 1000;

pub struct Submitter {
    client: Client,
    folder: Folder,
    signals: Signals,
    /// Read at the start: once the file is replaced, the kernel no longer gives its path.
    program: PathBuf,
    flags: Vec<String>,
    jobs_at_once: usize,
    /// A round of an earlier submitter whose jobs are still in the queue.
    inherited: Option<Round>,
    unlike_nodes: BTreeSet<String>,
    empty_rounds: u32,
}

fn stopped_early(interruption: Interruption) -> Error {
    Error {
        message: "stopped before any job had run".into(),
        hint: "the same command goes on".into(),
        exit_code: match interruption {
            Interruption::Signal(number) => 128 + number,
            _ => NO_RECOMMENDATION,
        },
    }
}

/// Divides the cells evenly among a number of jobs that keeps all places busy to the end.
fn divide(cells: Vec<Cell>, at_once: usize, per_job: usize) -> Vec<Vec<Cell>> {
    let jobs = cells
        .len()
        .div_ceil(per_job)
        .next_multiple_of(at_once)
        .min(cells.len())
        .min(LARGEST_ARRAY);
    (0..jobs)
        .map(|job| cells.iter().skip(job).step_by(jobs).cloned().collect())
        .collect()
}

impl Submitter {
    pub fn new(
        folder: &Folder,
        options: &RunOptions,
        signals: &Signals,
        has_jobs: bool,
    ) -> Result<Self> {
        Ok(Self {
            client: Client::new(folder),
            folder: folder.clone(),
            signals: signals.clone(),
            program: std::env::current_exe()
                .map_err(|cause| Error::system("find this program", &cause))?,
            flags: request::flags(&options.cluster)?,
            jobs_at_once: options.cluster.jobs_at_once(),
            inherited: if has_jobs {
                Round::latest_first(folder).next()
            } else {
                None
            },
            unlike_nodes: BTreeSet::new(),
            empty_rounds: 0,
        })
    }

    /// The facts of a compute node: from an earlier job that asked for the same, or else from a short one.
    pub fn survey(&mut self, afresh: bool) -> Result<Hardware> {
        let mut flags = Vec::from_iter(self.flags.iter().map(|it| secrets::refer_to_tokens(it)));
        flags.retain(|flag| !flag.starts_with("--time="));
        let mut round = None;
        if let Some(inherited) = &self.inherited {
            match inherited.order()? {
                Order::Trials(work) => return Ok(work.manifest.hardware),
                Order::Survey { .. } => round = self.inherited.take(),
            }
        }
        let hardware = |round: &Round| match round.receipts(|_| true).pop()? {
            (_, Receipt::Surveyed(hardware)) => Some(*hardware),
            _ => None,
        };
        let is_alike = |round: &Round| matches!(round.order(), Ok(Order::Survey { flags: old }) if old == flags);
        let known = Round::latest_first(&self.folder)
            .filter(is_alike)
            .find_map(|round| hardware(&round));
        if let Some(known) = known
            && !afresh
            && round.is_none()
        {
            return Ok(known);
        }
        loop {
            let order = Order::Survey {
                flags: flags.clone(),
            };
            let sent = match round.take() {
                Some(round) => Sent::Round(round),
                None => self.sender().send(order, "to learn the nodes' hardware")?,
            };
            let round = match sent {
                Sent::Round(round) => round,
                Sent::Interrupted(interruption) => return Err(stopped_early(interruption)),
            };
            let no_news = &mut |_: &[_]| Ok(FolderNews::default());
            if let Some(interruption) = self.follower().follow(&round, no_news)? {
                return Err(stopped_early(interruption));
            }
            self.review_round(&round, hardware(&round).is_some())?;
            if let Some(hardware) = hardware(&round) {
                return Ok(hardware);
            }
        }
    }

    /// Round after round, until the search asks for no more, or a signal or the budget interrupts.
    pub fn run(&mut self, run: &mut RunState) -> Result<Option<Interruption>> {
        let progress = &mut Progress::default();
        self.pick_up(run, progress)?;
        while run.next()?.is_some() {
            self.signals.pause_if_asked();
            if self.signals.interruption().is_none() {
                run.check_sources(self.jobs_at_once)?;
                self.run_round(run, progress)?;
            }
            match self.signals.interruption() {
                None | Some(Interruption::Pause) => {}
                interruption => return Ok(interruption),
            }
        }
        Ok(None)
    }

    /// Follows the jobs of an earlier submitter to their end, or cancels them if they measure another job.
    fn pick_up(&mut self, run: &mut RunState, progress: &mut Progress) -> Result<()> {
        let Some(round) = self.inherited.take() else {
            return Ok(());
        };
        match round.order()? {
            Order::Trials(work)
                if work
                    .manifest
                    .identity
                    .changes(&run.manifest.identity)
                    .is_empty() =>
            {
                say::status("Picking up the Slurm jobs that are still in the queue");
                self.gather(&round, &work.cells_by_job, run, progress)
            }
            _ => {
                end_jobs(&self.client)?;
                // What they stored in their last moments is of the old job too.
                run.manifest
                    .set_aside
                    .extend(run.new_trials()?.into_iter().map(|trial| trial.id));
                self.folder.save_manifest(&run.manifest)
            }
        }
    }

    /// Submits what can run next, and adds the results to the run as they land.
    fn run_round(&mut self, run: &mut RunState, progress: &mut Progress) -> Result<()> {
        let (plan, per_job) = (&run.manifest.plan, run.options.cluster.trials_per_job());
        let most = if plan.mode.wants_every_cell() {
            (DEPTH * self.jobs_at_once).min(LARGEST_ARRAY) * per_job
        } else {
            self.jobs_at_once
        };
        let cells =
            Some(schedule::together(&run.results, plan, most)).filter(|cells| cells.len() > 1);
        let purpose = cells
            .as_ref()
            .map_or("for trials that run alone".into(), |cells| {
                format!("for {} settings", cells.len())
            });
        let cells_by_job = divide(cells.unwrap_or_default(), self.jobs_at_once, per_job);
        let work = Work {
            manifest: run.manifest.clone(),
            options: run.options.clone(),
            cells_by_job: cells_by_job.clone(),
        };
        let order = Order::Trials(Box::new(work));
        match self.sender().send(order, &purpose)? {
            Sent::Round(round) => self.gather(&round, &cells_by_job, run, progress),
            Sent::Interrupted(_) => Ok(()),
        }
    }

    fn sender(&self) -> Sender<'_> {
        let mut flags = self.flags.clone();
        if !self.unlike_nodes.is_empty() {
            let theirs = self
                .flags
                .iter()
                .rev()
                .find_map(|flag| flag.strip_prefix("--exclude="));
            let nodes: Vec<&str> = self
                .unlike_nodes
                .iter()
                .map(String::as_str)
                .chain(theirs)
                .collect();
            flags.push(format!("--exclude={}", nodes.join(",")));
        }
        Sender {
            follower: self.follower(),
            folder: &self.folder,
            program: &self.program,
            flags,
            jobs_at_once: self.jobs_at_once,
        }
    }

    fn gather(
        &mut self,
        round: &Round,
        cells_by_job: &[Vec<Cell>],
        run: &mut RunState,
        progress: &mut Progress,
    ) -> Result<()> {
        let before = run.results.all_trials().count();
        let width = self.jobs_at_once.min(cells_by_job.len().max(1));
        let work = progress::Work {
            title: "Slurm".into(),
            at_once: width,
            ..Default::default()
        };
        run.show_plan(progress, &work, &self.signals);
        let interruption = self.follower().follow(round, &mut |queue| {
            let new = run.new_trials()?;
            let has_news = !new.is_empty();
            for trial in new {
                run.show_plan(progress, &work, &self.signals);
                progress.finish(&trial, &run.folder);
                run.add(trial);
            }
            let (results, plan) = (&run.results, &run.manifest.plan);
            let waiting: Vec<&String> = queue
                .iter()
                .filter_map(|job| job.waits_for.as_ref())
                .collect();
            let why = waiting
                .first()
                .map_or(String::new(), |why| format!(" ({why})"));
            progress.draw(&format!(
                "{} running, {} waiting{why}",
                queue.len() - waiting.len(),
                waiting.len()
            ));
            if !has_news {
                return Ok(FolderNews::default());
            }
            let is_hopeless = matches!(schedule::next(results, plan), Next::Hopeless(_));
            // A job that has measured all its cells is about to end by itself.
            let is_needless = |task: &usize| {
                cells_by_job[*task]
                    .iter()
                    .any(|cell| results.get(cell).is_none())
                    && (is_hopeless
                        || schedule::first_open(results, plan, &cells_by_job[*task]).is_none())
            };
            let needless = (0..cells_by_job.len()).filter(is_needless).collect();
            Ok(FolderNews { has_news, needless })
        })?;
        if interruption.is_some() {
            return Ok(());
        }
        self.review_round(round, run.results.all_trials().count() > before)
    }

    fn follower(&self) -> Follower<'_> {
        Follower {
            client: &self.client,
            signals: &self.signals,
        }
    }

    /// After a round: leaves out the nodes that proved unlike, and stops a run that gets nowhere.
    fn review_round(&mut self, round: &Round, had_results: bool) -> Result<()> {
        let known = self.unlike_nodes.len();
        for (_, receipt) in round.receipts(|_| true) {
            if let Receipt::Unlike { node, has } = receipt
                && self.unlike_nodes.insert(node.clone())
            {
                say::warning(&format!(
                    "node {node} has {has}, so it is left out; --slurm-gpus TYPE:N or --sbatch=--constraint=NAME picks one kind"
                ));
            }
        }
        self.empty_rounds = if had_results || self.unlike_nodes.len() > known {
            0
        } else {
            self.empty_rounds + 1
        };
        if self.empty_rounds < MOST_EMPTY_ROUNDS {
            return Ok(());
        }
        let log = round.log(0);
        let (said, hint) = match std::fs::read(&log) {
            Ok(bytes) => (
                format!(
                    "{}: {}",
                    shorten(&log),
                    String::from_utf8_lossy(&bytes)
                        .lines()
                        .last()
                        .unwrap_or("empty")
                ),
                "a trial must fit in --slurm-time and --slurm-mem, and the nodes must see orchestrate at this path",
            ),
            Err(_) => (
                "the last one wrote no log".into(),
                "keep the run folder on a file system that the compute nodes share",
            ),
        };
        Err(Error::stopped(
            format!(
                "{MOST_EMPTY_ROUNDS} rounds of Slurm jobs in a row ended without a result\n  {said}"
            ),
            hint,
        ))
    }
}

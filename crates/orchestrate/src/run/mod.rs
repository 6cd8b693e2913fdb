//! One sitting of a run: ask the search for a trial, have it supervised, store it, and again.

mod open;
mod side_by_side;
mod slots;
mod station;

use std::path::PathBuf;

use orchestrate_core::cell::Cell;
use orchestrate_core::results::Results;
use orchestrate_core::search::{self, Assignment, Next};
use orchestrate_core::text;
use orchestrate_core::trial::Trial;
use slots::Slots;
pub use station::Station;

use crate::error::{Error, Result};
use crate::launch::sources::{self, Sources};
use crate::render::progress::{News, Progress};
use crate::render::say;
use crate::settings::Options;
use crate::slurm::Submitter;
use crate::store::{Folder, Lock, Manifest};
use crate::supervise::{Ending, Interruption, Orders, Signals};

/// How a sitting ended.
#[derive(Debug, PartialEq)]
pub enum Finish {
    Done,
    /// Going on would only repeat what happened to this cell.
    Hopeless(Cell),
    OutOfBudget,
    Signal(u8),
}

/// Where trials run, beyond one at a time on this machine.
#[derive(Default)]
enum Venue {
    #[default]
    Here,
    Slots(Slots),
    Slurm(Submitter),
}

pub struct Run {
    pub folder: Folder,
    pub manifest: Manifest,
    pub results: Results,
    pub options: Options,
    /// Where trials run that have this machine to themselves.
    station: Station,
    venue: Venue,
    signals: Signals,
    next_sequence: u64,
    /// The sizes and times of the job's files when their contents were last compared.
    source_stamps: Vec<Option<(u64, std::time::SystemTime)>>,
    _lock: Lock,
}

impl Run {
    pub async fn go(&mut self) -> Result<Finish> {
        let mut progress = Progress::new();
        let mut venue = std::mem::take(&mut self.venue);
        if let Venue::Slurm(submitter) = &mut venue {
            submitter.pick_up(self, &mut progress)?;
        }
        let finish = loop {
            self.signals.pause_if_asked();
            self.distrust_contradicted_forks(&progress)?;
            self.drop_idle_workers(&progress)?;
            let assignment = match search::next(&self.results, &self.manifest.plan) {
                Next::Run(assignment) => assignment,
                Next::Done => break Finish::Done,
                Next::Hopeless(cell) => break Finish::Hopeless(cell),
            };
            let interruption = match &mut venue {
                Venue::Slurm(submitter) => {
                    if self.signals.interruption().is_none() {
                        self.check_sources(self.options.cluster.jobs_at_once())?;
                        submitter.run_round(self, &mut progress)?;
                    }
                    self.signals.interruption()
                }
                Venue::Slots(slots) if self.may_run_beside_others(&assignment, slots) => {
                    self.side_by_side(slots, &mut progress).await?;
                    self.signals.interruption()
                }
                _ => self.alone(assignment, &mut progress).await?,
            };
            match interruption {
                None | Some(Interruption::Pause) => {}
                Some(Interruption::Budget) => break Finish::OutOfBudget,
                Some(Interruption::Signal(number)) => break Finish::Signal(number),
            }
        };
        self.station.launcher.stop_forking();
        if finish == Finish::OutOfBudget {
            self.manifest.out_of_budget = true;
            self.folder.save_manifest(&self.manifest)?;
        }
        Ok(finish)
    }

    fn may_run_beside_others(&self, assignment: &Assignment, slots: &Slots) -> bool {
        let fits = |cell: &Cell| slots.share.fits(cell);
        search::beside(&self.results, &self.manifest.plan, &[], &fits).as_ref() == Some(assignment)
    }

    /// Runs one trial with nothing beside it, and stores it if it finishes.
    async fn alone(
        &mut self,
        assignment: Assignment,
        progress: &mut Progress,
    ) -> Result<Option<Interruption>> {
        self.station
            .prepare(&self.folder, &self.manifest, &self.options)?;
        self.check_sources(1)?;
        progress.begin(
            &assignment,
            &self.results,
            &self.manifest.plan,
            self.signals.seconds_left(),
        );
        let orders = Orders::new(assignment, &self.manifest, &self.options, &self.results);
        let number = |trial: &mut Trial| trial.sequence = self.next_sequence;
        let show = &mut |news: News| progress.show(news);
        match self
            .station
            .attempt(&orders, &self.folder, &self.signals, show, number)
            .await?
        {
            Ending::Finished(trial) => {
                self.take_sequence();
                progress.finish(&trial, &self.folder);
                self.results.add(*trial);
                Ok(None)
            }
            Ending::Interrupted(interruption) => Ok(Some(interruption)),
        }
    }

    fn take_sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// The trials that Slurm jobs have stored meanwhile.
    pub fn new_trials(&self) -> Result<Vec<Trial>> {
        let mut known = self.manifest.set_aside.clone();
        known.extend(self.results.trials().map(|trial| trial.id.clone()));
        self.folder.further_trials(&known)
    }

    /// Adds them to the results, and shows them. True if there were any.
    pub fn take_in_new_trials(&mut self, progress: &mut Progress, at_once: usize) -> Result<bool> {
        let new = self.new_trials()?;
        let (has_news, budget_left) = (!new.is_empty(), self.signals.seconds_left());
        for trial in new {
            progress.begin_many(
                "Slurm",
                at_once,
                &self.results,
                &self.manifest.plan,
                budget_left,
            );
            progress.finish(&trial, &self.folder);
            self.results.add(trial);
        }
        Ok(has_news)
    }

    /// Takes these trials out of the results, so that their cells run again.
    fn set_aside(&mut self, unwanted: impl Fn(&Trial) -> bool) {
        self.manifest.set_aside.extend(
            self.results
                .trials()
                .filter(|trial| unwanted(trial))
                .map(|trial| trial.id.clone()),
        );
        self.results.set_aside(unwanted);
    }

    fn distrust_contradicted_forks(&mut self, progress: &Progress) -> Result<()> {
        let Some(cell) = search::forks_disagree(&self.results) else {
            return Ok(());
        };
        progress.aside(|| say::warning(&format!("a plain start of {cell} contradicts the forked one, so forking is off and forked trials run again")));
        self.station.launcher.stop_forking();
        self.manifest.forks_distrusted = true;
        self.set_aside(|trial| trial.forked);
        self.folder.save_manifest(&self.manifest)
    }

    /// Worker counts that the user never asked for are not tried on a job that has no use for them.
    fn drop_idle_workers(&mut self, progress: &Progress) -> Result<()> {
        let Manifest { job, plan, .. } = &mut self.manifest;
        let is_moot =
            self.options.workers.is_none() && plan.space.workers.len() > 1 && !job.takes("workers");
        if !is_moot
            || !self
                .results
                .facts()
                .is_some_and(|facts| job.lacks_loader(facts))
        {
            return Ok(());
        }
        progress
            .aside(|| say::note("the script has no DataLoader, so worker counts are not tried"));
        plan.space.workers = vec![0];
        self.set_aside(|trial| trial.outcome.cell().num_workers > 0);
        self.folder.save_manifest(&self.manifest)
    }

    /// Stops the run when the job's files are edited under it. `at_once` trials start together.
    fn check_sources(&mut self, at_once: usize) -> Result<()> {
        let Manifest { job, identity, .. } = &mut self.manifest;
        let stamp = |path: PathBuf| {
            path.metadata()
                .ok()
                .and_then(|meta| Some((meta.len(), meta.modified().ok()?)))
        };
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
        if (1..=at_once).contains(&self.results.trials().count())
            && changed.iter().all(|path| sources::is_config(path))
        {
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

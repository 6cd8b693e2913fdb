//! A run's folder and results while it goes on, and what the results may change about the run.

use std::collections::BTreeMap;
use std::time::SystemTime;

use orchestrate_common::error::Result;
use orchestrate_common::say;
use orchestrate_core::cell::Cell;
use orchestrate_core::results::Results;
use orchestrate_core::search::{Assignment, Next};
use orchestrate_core::trial::Trial;
use orchestrate_core::{schedule, search, text};
use orchestrate_report::identity;
use orchestrate_report::progress::{Progress, Work};
use orchestrate_store::{Folder, Manifest};
use tracing::debug;

use crate::options::RunOptions;
use crate::signals::Signals;
use crate::sources;
use crate::sources::Sources;

pub struct RunState {
    pub folder: Folder,
    pub manifest: Manifest,
    pub results: Results,
    pub options: RunOptions,
    /// Set once the search has found that no cell would fare better than this one.
    pub hopeless: Option<Cell>,
    next_sequence: u64,
    /// New trials with another number of GPUs or ranks than the earlier ones, and both numbers.
    other_devices: BTreeMap<String, (u32, u32)>,
    /// The sizes and times of the job's files when their contents were last compared.
    source_stamps: Vec<Option<(u64, SystemTime)>>,
}

impl RunState {
    /// `trials` are the folder's, in the order in which they ran.
    pub(crate) fn new(
        folder: Folder,
        manifest: Manifest,
        trials: Vec<Trial>,
        options: RunOptions,
    ) -> Self {
        Self {
            next_sequence: trials.last().map_or(1, |last| last.sequence + 1),
            results: Results::new(trials, &manifest.set_aside),
            source_stamps: Vec::new(),
            hopeless: None,
            other_devices: BTreeMap::new(),
            folder,
            manifest,
            options,
        }
    }

    /// What the search asks for, once the results so far have had their say. No trial may be in flight.
    pub(crate) fn next(&mut self) -> Result<Option<Assignment>> {
        self.refuse_other_devices()?;
        self.distrust_contradicted_forks()?;
        self.drop_idle_workers()?;
        match schedule::next(&self.results, &self.manifest.plan) {
            Next::Run(assignment) => return Ok(Some(assignment)),
            Next::Hopeless(cell) => self.hopeless = Some(cell),
            Next::Done => {}
        }
        Ok(None)
    }

    pub(crate) fn take_sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    pub(crate) fn add(&mut self, trial: Trial) {
        self.next_sequence = self.next_sequence.max(trial.sequence + 1);

        // An axis may be there to vary their number.
        let is_peer = |it: &&Trial| it.outcome.succeeded() && it.outcome.axes == trial.outcome.axes;
        if let Some(peer) = self.results.trials().find(is_peer)
            && trial.tryout.is_none()
            && trial.outcome.succeeded()
            && peer.devices() != trial.devices()
            && !self.options.accept_changes
        {
            self.other_devices
                .insert(trial.id.clone(), (peer.devices(), trial.devices()));
        }
        self.results.add(trial);
    }

    /// The trials that Slurm jobs have stored meanwhile.
    pub(crate) fn new_trials(&self) -> Result<Vec<Trial>> {
        let mut known = self.manifest.set_aside.clone();
        known.extend(self.results.all_trials().map(|trial| trial.id.clone()));
        self.folder.further_trials(&known)
    }

    /// Shows what is at work, and about what is left.
    pub(crate) fn show_plan(&self, progress: &mut Progress, work: &Work, signals: &Signals) {
        progress.begin(work, &self.results, &self.manifest, signals.seconds_left());
    }

    /// Takes these trials out of the results, so that their cells run again.
    pub(crate) fn set_aside(&mut self, why: &str, unwanted: impl Fn(&Trial) -> bool) {
        for trial in self.results.all_trials().filter(|trial| unwanted(trial)) {
            debug!("{} no longer counts: {why}", trial.id);
            self.manifest.set_aside.insert(trial.id.clone());
        }
        self.results.set_aside(unwanted);
    }

    fn refuse_other_devices(&mut self) -> Result<()> {
        let unlike = std::mem::take(&mut self.other_devices);
        let Some((was, is)) = unlike.values().next() else {
            return Ok(());
        };
        self.set_aside("it had another number of GPUs or ranks", |it| {
            unlike.contains_key(&it.id)
        });
        self.folder.save_manifest(&self.manifest)?;
        let message = format!("the job's number of GPUs or ranks was {was}, and is now {is}");
        Err(identity::refusal(message, &self.folder))
    }

    fn distrust_contradicted_forks(&mut self) -> Result<()> {
        let Some(cell) = search::forks_disagree(&self.results) else {
            return Ok(());
        };
        say::warning(&format!(
            "a plain start of {cell} contradicts the forked one, so forking is off and forked trials run again"
        ));
        self.manifest.forks_distrusted = true;
        self.set_aside("it was forked", |trial| trial.forked);
        self.folder.save_manifest(&self.manifest)
    }

    /// Worker counts that the user never asked for are not tried on a job that has no use for them.
    fn drop_idle_workers(&mut self) -> Result<()> {
        let Manifest { job, plan, .. } = &mut self.manifest;
        let discarded = self.results.discarded().iter().map(|trial| &trial.facts);
        let mut facts = self.results.facts().into_iter().chain(discarded);
        if self.options.workers_given
            || plan.space.workers.len() == 1
            || job.takes("workers")
            || !facts.any(|it| job.lacks_loader(it))
        {
            return Ok(());
        }
        say::note("the script has no DataLoader, so worker counts are not tried");
        plan.space.workers = vec![0];
        self.set_aside("it had workers", |it| {
            !it.discarded && it.outcome.cell().num_workers > 0
        });
        self.folder.save_manifest(&self.manifest)
    }

    /// Stops the run when the job's files are edited under it. `at_once` trials start together.
    pub(crate) fn check_sources(&mut self, at_once: usize) -> Result<()> {
        let Manifest { job, identity, .. } = &mut self.manifest;
        let stamp = |path: &String| {
            let meta = job.cwd.join(path).metadata().ok()?;
            Some((meta.len(), meta.modified().ok()?))
        };
        let inputs = identity
            .files
            .keys()
            .filter(|path| !identity.outputs.contains(*path));
        let stamps: Vec<_> = inputs.map(stamp).collect();
        if stamps == self.source_stamps {
            return Ok(());
        }
        self.source_stamps = stamps;
        let now = Sources::of(job).digests;
        let changed: Vec<String> = identity.changed_files(&now).cloned().collect();
        if changed.is_empty() {
            return Ok(());
        }
        let done = self.results.trials().count();
        if (1..=at_once).contains(&done) && changed.iter().all(|path| sources::is_config(path)) {
            debug!("{changed:?} changed in the first trial, so the job itself writes them");
            identity.outputs.extend(changed);
        } else if self.results.has_success() {
            let (files, trials) = (changed.join(", "), text::count(done, "trial"));
            let message = format!("{files} changed during the run, after {trials}");
            return Err(identity::refusal(message, &self.folder));
        }
        identity.files = now;
        self.folder.save_manifest(&self.manifest)
    }
}

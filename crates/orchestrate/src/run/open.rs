//! Opens a run's folder for a sitting, and decides which of its results still count.

use std::collections::BTreeSet;

use orchestrate_core::results::Results;
use orchestrate_core::trial::FORMAT_VERSION;
use orchestrate_core::{search, text};
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;

use super::slots::{self, Slots};
use super::{Run, Station, Venue};
use crate::error::{Error, Result};
use crate::launch::{Launcher, Seat, shell_line};
use crate::render::say;
use crate::settings::{Request, Settings};
use crate::slurm::{self, Submitter};
use crate::store::{Folder, Identity, Manifest, shorten};
use crate::supervise::Signals;

pub(super) fn ways_on(folder: &Folder) -> String {
    format!(
        "results of different jobs are never mixed. Add --fresh to start afresh (they move to {}), or --accept-changes to keep them, or choose another --out",
        shell_line(&[format!("{}/earlier", folder.shown())])
    )
}

impl Run {
    pub fn open(request: Request) -> Result<Self> {
        let mut gpus = Gpus::open();
        let mut hardware = host::hardware(&gpus);
        let Settings {
            options,
            job,
            mut plan,
            dir,
        } = request.settle(&hardware)?;
        let signals = Signals::listen(options.budget)?;
        let mut launcher = Launcher::new(job.clone(), &plan.space)?;
        let groups = slots::groups(&options.cluster, &gpus)?;
        let (folder, lock) = Folder::claim(&dir)?;
        let has_jobs = slurm::clear_the_way(&folder, &options)?;
        let mut venue = Slots::new(&groups, &launcher, &gpus).map_or(Venue::Here, Venue::Slots);
        if let Some(first) = groups.first() {
            (gpus, launcher.seat, hardware.gpus) =
                (gpus.only(first), Seat::on(first), first.clone());
            plan = request.settle(&hardware)?.plan;
        } else if options.cluster.slurm {
            let mut submitter = Submitter::new(&folder, &options, &signals, has_jobs)?;
            (gpus, hardware) = (gpus.only(&[]), submitter.survey(options.fresh)?);
            (plan, venue) = (request.settle(&hardware)?.plan, Venue::Slurm(submitter));
        }
        let (mut stored, mut trials) = (folder.try_manifest()?, folder.trials()?);
        if options.fresh && !trials.is_empty() {
            say::note(&format!(
                "the earlier results are now in {}",
                shorten(&folder.put_away()?)
            ));
            (stored, trials) = (Err(String::new()), Vec::new());
        }
        if !has_jobs {
            folder.tidy();
        }

        let mut identity = Identity::of(&job, &plan, &hardware);
        let changes = match &stored {
            Ok(stored) => stored.identity.changes(&identity),
            Err(damage) => vec![format!("{damage}, so it is not known what they measured")],
        };
        let stored = stored.ok();
        // An id whose file is gone may be given to a new trial.
        let ids: BTreeSet<&String> = trials.iter().map(|trial| &trial.id).collect();
        let set_aside: BTreeSet<String> = stored
            .iter()
            .flat_map(|stored| &stored.set_aside)
            .filter(|id| ids.contains(id))
            .cloned()
            .collect();
        let next_sequence = trials.last().map_or(1, |last| last.sequence + 1);
        let results = Results::new(trials, &set_aside);
        if !changes.is_empty() && results.has_success() && !options.accept_changes {
            let message = format!(
                "{} holds results of a different job:\n  {}",
                folder.shown(),
                changes.join("\n  ")
            );
            return Err(Error::input(message, ways_on(&folder)));
        }
        identity.outputs = stored
            .iter()
            .flat_map(|stored| &stored.identity.outputs)
            .cloned()
            .collect();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            request: Request {
                options: request.options.lasting(),
                ..request
            },
            job,
            plan,
            hardware,
            identity,
            set_aside,
            forks_distrusted: stored.is_some_and(|stored| stored.forks_distrusted),
            out_of_budget: false,
        };
        let mut run = Self {
            folder,
            manifest,
            results,
            options,
            station: Station::new(launcher, gpus),
            venue,
            signals,
            next_sequence,
            source_stamps: Vec::new(),
            _lock: lock,
        };
        run.choose_reruns(!changes.is_empty());
        run.folder.save_manifest(&run.manifest)?;
        run.introduce();
        Ok(run)
    }

    /// Who holds or uses a GPU that trials will run on.
    fn neighbours(&self) -> Option<String> {
        let others = match &self.venue {
            Venue::Slots(slots) => &slots.idle[1..],
            _ => &[],
        };
        [&self.station]
            .into_iter()
            .chain(others)
            .find_map(|Station { gpus, .. }| {
                let gpu = gpus.visible().first()?;
                gpus.read(gpu).neighbours(gpu)
            })
    }

    fn choose_reruns(&mut self, job_changed: bool) {
        let all_failures = self.options.retry_failed || job_changed && !self.results.has_success();
        let mut again: BTreeSet<String> = search::worth_another_try(&self.results)
            .iter()
            .map(|trial| trial.id.clone())
            .collect();
        if self.neighbours().is_none() {
            let only_disturbed = self
                .results
                .standings()
                .filter(|standing| standing.outcome.disturbed.is_some());
            again.extend(
                only_disturbed
                    .flat_map(|standing| &standing.trials)
                    .map(|trial| trial.id.clone()),
            );
        }
        self.set_aside(|trial| {
            again.contains(&trial.id) || all_failures && !trial.outcome.succeeded()
        });
    }

    fn introduce(&self) {
        let Manifest {
            plan,
            hardware,
            job,
            ..
        } = &self.manifest;
        let done = self
            .results
            .standings()
            .filter(|standing| plan.space.contains(&standing.cell))
            .count();
        let done = if done > 0 {
            format!(", {done} already measured")
        } else {
            String::new()
        };
        let on = hardware
            .gpus
            .first()
            .map_or(String::new(), |gpu| format!(" on {}", gpu.name));
        say::status(&format!(
            "Run folder {}: {}{done}{on}",
            self.folder.shown(),
            text::count(plan.space.size(), "cell")
        ));
        match &self.venue {
            Venue::Slots(slots) if plan.mode.tool().is_none() => say::status(&slots.describe()),
            Venue::Slurm(_) if plan.space.workers.last() > Some(&hardware.usable_cores) => {
                say::warning(&format!(
                    "a job has {}, fewer than some cells have workers; --slurm-cpus should be what the real run will get",
                    text::count(hardware.usable_cores, "core")
                ))
            }
            _ => {}
        }
        let absence = hardware
            .gpus
            .is_empty()
            .then(|| self.station.gpus.absence().unwrap_or("the jobs see none"));
        if let Some(why) = absence {
            say::note(&format!(
                "no GPU found ({why}), so host memory is shown where VRAM would be"
            ));
        }
        if let Some(neighbours) = self.neighbours() {
            say::warning(&format!(
                "another process is on the GPU ({neighbours}); trials that it disturbs are marked and measured again"
            ));
        }
        if plan.effective_batch.is_some() && !job.takes("accumulate") {
            say::warning(
                "the command has no {accumulate}, so trials cannot set the accumulation; pass it to your script's option to measure the real job",
            );
        }
    }
}

//! Opens a run's folder for a sitting, and decides which of its results still count.

use std::collections::BTreeSet;

use orchestrate_core::results::Results;
use orchestrate_core::trial::FORMAT_VERSION;
use orchestrate_core::{search, text};
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;

use super::Run;
use crate::error::{Error, Result};
use crate::launch::{Launcher, shell_line};
use crate::render::say;
use crate::settings::{Request, Settings};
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
        let gpus = Gpus::open();
        let hardware = host::hardware(&gpus);
        let Settings { options, job, plan, dir } = request.settle(&hardware)?;
        let signals = Signals::listen(options.budget)?;
        let launcher = Launcher::new(job.clone(), &plan.space)?;
        let (folder, lock) = Folder::claim(&dir)?;
        let (mut stored, mut trials) = (folder.try_manifest()?, folder.trials()?);
        if options.fresh && !trials.is_empty() {
            say::note(&format!("the earlier results are now in {}", shorten(&folder.put_away()?)));
            (stored, trials) = (Err(String::new()), Vec::new());
        }
        folder.tidy();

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
            let message =
                format!("{} holds results of a different job:\n  {}", folder.shown(), changes.join("\n  "));
            return Err(Error::input(message, ways_on(&folder)));
        }
        identity.outputs = stored.iter().flat_map(|stored| &stored.identity.outputs).cloned().collect();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            request: Request { options: request.options.lasting(), ..request },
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
            launcher,
            gpus,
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

    /// Who holds or uses the GPU that trials will run on.
    fn neighbours(&self) -> Option<String> {
        let gpu = self.gpus.visible().first()?;
        self.gpus.read(gpu).neighbours(gpu)
    }

    fn choose_reruns(&mut self, job_changed: bool) {
        let all_failures = self.options.retry_failed || job_changed && !self.results.has_success();
        let mut again: BTreeSet<String> =
            search::worth_another_try(&self.results).iter().map(|trial| trial.id.clone()).collect();
        if self.neighbours().is_none() {
            let only_disturbed =
                self.results.standings().filter(|standing| standing.outcome.disturbed.is_some());
            again.extend(only_disturbed.flat_map(|standing| &standing.trials).map(|trial| trial.id.clone()));
        }
        self.set_aside(|trial| again.contains(&trial.id) || all_failures && !trial.outcome.succeeded());
    }

    fn introduce(&self) {
        let Manifest { plan, hardware, job, .. } = &self.manifest;
        let done = self.results.standings().filter(|standing| plan.space.contains(&standing.cell)).count();
        let done = if done > 0 { format!(", {done} already measured") } else { String::new() };
        let on = hardware.gpus.first().map_or(String::new(), |gpu| format!(" on {}", gpu.name));
        say::status(&format!(
            "Run folder {}: {}{done}{on}",
            self.folder.shown(),
            text::count(plan.space.size(), "cell")
        ));
        if let Some(why) = self.gpus.absence() {
            say::note(&format!("no GPU found ({why}), so host memory is shown where VRAM would be"));
        }
        if let Some(neighbours) = self.neighbours() {
            say::warning(&format!(
                "another process is on the GPU ({neighbours}); trials that it disturbs are marked and measured again"
            ));
        }
        if plan.effective_batch.is_some() && !job.is_worker() && !self.launcher.takes("accumulate") {
            say::warning(
                "the command has no {accumulate}, so trials run without accumulation; pass it to your script's option to measure the real job",
            );
        }
    }
}

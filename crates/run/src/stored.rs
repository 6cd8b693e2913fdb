//! Decides which of a folder's stored results still count.

use std::collections::BTreeSet;

use orchestrate_common::error::Result;
use orchestrate_common::files::shorten;
use orchestrate_common::{say, secrets};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::identity::{Aspect, Change, Identity};
use orchestrate_core::job::Job;
use orchestrate_core::plan::Plan;
use orchestrate_core::trial::{FORMAT_VERSION, Trial};
use orchestrate_core::{placeholders, search};
use orchestrate_report::identity;
use orchestrate_store::{Folder, Manifest};

use crate::options::Setup;
use crate::sources::Sources;
use crate::state::RunState;

/// Reads what the folder holds, and refuses it if that is of another job.
pub fn load(
    folder: Folder,
    setup: Setup,
    plan: Plan,
    hardware: Hardware,
    has_jobs: bool,
) -> Result<RunState> {
    let Setup {
        job,
        options,
        request,
        secrets,
        ..
    } = setup;
    let (mut stored, mut trials) = (folder.try_manifest()?, folder.trials()?);
    if options.fresh && !trials.is_empty() {
        let place = shorten(&folder.put_away()?);
        say::note(&format!("the earlier results are now in {place}"));
        (stored, trials) = (Err(String::new()), Vec::new());
    }
    if !has_jobs {
        folder.tidy();
    }
    // A trial that merely sees several GPUs seldom uses them. `RunState` notices if it does.
    let are_given = options.cluster.slurm || options.cluster.gpus_per_trial.is_some();
    let gpus = if are_given {
        hardware.gpus.len().max(1)
    } else {
        1
    };
    let mut manifest = Manifest {
        format_version: FORMAT_VERSION,
        identity: Identity::new(&job, &plan, &hardware, gpus, Sources::of(&job).digests),
        request,
        secrets,
        job,
        plan,
        hardware,
        set_aside: BTreeSet::new(),
        forks_distrusted: false,
        out_of_budget: false,
    };
    let changes: Vec<String> = match stored {
        Err(damage) => vec![format!("{damage}, so it is not known what they measured")],
        Ok(stored) => {
            // An id whose file is gone may be given to a new trial.
            let ids: BTreeSet<String> = trials.iter().map(|trial| trial.id.clone()).collect();
            manifest.set_aside = &stored.set_aside & &ids;
            manifest.forks_distrusted = stored.forks_distrusted;
            manifest.identity.outputs = stored.identity.outputs.clone();
            changes(stored, &manifest)
                .iter()
                .map(identity::change)
                .collect()
        }
    };
    let mut run = RunState::new(folder, manifest, trials, options);
    if changes.is_empty() {
        return Ok(run);
    }
    if !run.results.has_success() {
        run.set_aside("it failed, and the job has changed since", |_| true);
    } else if !run.options.accept_changes {
        let (folder, changes) = (run.folder.shown(), changes.join("\n  "));
        let message = format!("{folder} holds results of a different job:\n  {changes}");
        return Err(identity::refusal(message, &run.folder));
    }
    Ok(run)
}

fn changes(mut stored: Manifest, now: &Manifest) -> Vec<Change> {
    let aspects = &mut stored.identity.aspects;
    if stored.hardware.gpus.len() == now.hardware.gpus.len() {
        aspects.remove(&Aspect::GpuCount);
    }
    // One command can be stored with a secret, or with the name of its variable.
    let revealed = |job: &Job| {
        Vec::from_iter(
            job.command
                .iter()
                .map(|word| placeholders::fill(word, secrets::reveal)),
        )
    };
    if !now.job.is_worker() && revealed(&stored.job) == revealed(&now.job) {
        aspects.remove(&Aspect::Command);
    }
    stored.identity.changes(&now.identity)
}

pub fn choose_reruns(run: &mut RunState, gpu_is_quiet: bool) {
    let ids = |trials: Vec<&Trial>| BTreeSet::from_iter(trials.iter().map(|it| it.id.clone()));
    let mended = ids(search::worth_another_try(&run.results));
    let cells = run
        .results
        .cells()
        .filter(|it| it.outcome.disturbed.is_some());
    let disturbed = ids(cells.flat_map(|it| &it.trials).collect());
    run.set_aside("its fault may have been mended", |it| {
        mended.contains(&it.id)
    });
    if gpu_is_quiet {
        run.set_aside("it was disturbed", |it| disturbed.contains(&it.id));
    }
    if run.options.retry_failed {
        run.set_aside("--retry-failed", |it| !it.outcome.succeeded());
    }
}

//! Opens a run's folder, decides which of its results still count, and runs the rest.

use std::collections::BTreeSet;
use std::path::PathBuf;

use orchestrate_common::error::Result;
use orchestrate_common::files::shorten;
use orchestrate_common::{say, secrets};
use orchestrate_core::hardware::Hardware;
use orchestrate_core::identity::{Aspect, Change, Identity};
use orchestrate_core::job::Job;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::trial::{FORMAT_VERSION, Trial};
use orchestrate_core::{placeholders, search, text};
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;
use orchestrate_report::identity;
use orchestrate_store::{Folder, Lock, Manifest};

use crate::launch::{Affinity, Launcher};
use crate::local::Local;
use crate::options::RunOptions;
use crate::runner::Runner;
use crate::signals::{Interruption, Signals};
use crate::slots::{self, Slots};
use crate::slurm::{self, Submitter};
use crate::sources::Sources;
use crate::state::RunState;
use crate::unused_gpu;

/// All that the command line says about a run, but for its plan, which depends on the hardware.
pub struct Setup {
    pub dir: PathBuf,
    pub job: Job,
    pub options: RunOptions,
    /// What `resume` needs to give the same command again.
    pub request: serde_json::Value,
    pub secrets: BTreeSet<String>,
}

/// Where trials run.
enum Place {
    Local(Box<Local>),
    Slurm(Box<Submitter>),
}

pub struct Run {
    pub state: RunState,
    place: Place,
    signals: Signals,
    _lock: Lock,
}

impl Run {
    pub fn open(setup: Setup, plan_for: impl Fn(&Hardware) -> Result<Plan>) -> Result<Self> {
        let Setup { job, options, .. } = &setup;
        let mut gpus = Gpus::open();
        let mut hardware = host::hardware(&gpus);
        let signals = Signals::listen(options.budget)?;
        let mut launcher = Launcher::new(job.clone(), &plan_for(&hardware)?.space)?;
        let groups = slots::groups(&options.cluster, &gpus)?;
        let (folder, lock) = Folder::claim(&setup.dir)?;
        let has_jobs = slurm::clear_the_way(&folder, options)?;

        let libtorch = launcher.libtorch();
        let place = if options.cluster.slurm {
            let mut submitter = Submitter::new(&folder, options, &signals, has_jobs)?;
            hardware = submitter.survey(options.fresh)?;
            Place::Slurm(Box::new(submitter))
        } else {
            let slots = Slots::new(&groups, &launcher, &gpus);
            if let Some(first) = groups.first() {
                gpus = gpus.only(first);
                launcher.affinity = Affinity::on(first, &gpus);
                hardware.gpus = first.clone();
            }
            let whole = Runner::new(launcher, gpus);
            Place::Local(Box::new(Local { whole, slots }))
        };
        let neighbours = match &place {
            Place::Local(local) => local.neighbours(),
            Place::Slurm(_) => None,
        };
        let mut state = load(folder, setup, plan_for(&hardware)?, hardware, has_jobs)?;
        choose_reruns(&mut state, neighbours.is_none());
        state.folder.save_manifest(&state.manifest)?;
        introduce(&state, &place, neighbours);
        if let Some(libtorch) = libtorch {
            unused_gpu::warn_of_worker(&state.manifest.job, &libtorch, &state.manifest.hardware);
        }
        Ok(Self {
            state,
            place,
            signals,
            _lock: lock,
        })
    }

    /// Until the search asks for no more, or a signal or the budget interrupts.
    pub async fn go(&mut self) -> Result<Option<Interruption>> {
        let state = &mut self.state;
        let interruption = match &mut self.place {
            Place::Local(local) => local.run(state, &self.signals).await?,
            Place::Slurm(submitter) => submitter.run(state)?,
        };
        if interruption == Some(Interruption::Budget) {
            state.manifest.out_of_budget = true;
            state.folder.save_manifest(&state.manifest)?;
        }
        Ok(interruption)
    }
}

/// Reads what the folder holds, and refuses it if that is of another job.
fn load(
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

fn choose_reruns(run: &mut RunState, gpu_is_quiet: bool) {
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

fn introduce(run: &RunState, place: &Place, neighbours: Option<String>) {
    let Manifest { plan, hardware, .. } = &run.manifest;
    let cells = text::count(plan.space.size(), "setting");
    let verb = if plan.mode == Mode::Tune {
        "choosing among "
    } else {
        ""
    };
    let mut line = format!("Run folder {}: {verb}{cells}", run.folder.shown());
    let measured = run
        .results
        .cells()
        .filter(|it| plan.space.contains(&it.cell));
    if let done @ 1.. = measured.count() {
        line += &format!(", {done} already measured");
    }
    if let Some(gpu) = hardware.gpus.first() {
        line += &format!(" on {}", gpu.name);
    }
    say::status(&line);

    let why_no_gpu = match place {
        Place::Local(local) => {
            if let Some(slots) = &local.slots
                && plan.mode.ranks_cells()
            {
                say::status(&slots.describe());
            }
            local.whole.gpus.why_none()
        }
        Place::Slurm(_) => {
            let cores = hardware.usable_cores;
            if plan.space.workers.iter().any(|&workers| workers > cores) {
                say::warning(&format!(
                    "a job has {}, fewer than some settings have workers; --slurm-cpus should be what the real run will get",
                    text::count(cores, "core")
                ));
            }
            hardware.gpus.is_empty().then_some("the jobs see none")
        }
    };
    if let Some(why) = why_no_gpu {
        say::note(&format!(
            "no GPU found ({why}), so host memory is shown where VRAM would be"
        ));
    }
    if let Some(neighbours) = neighbours {
        say::warning(&format!(
            "another process is on the GPU ({neighbours}); what it disturbs is marked and measured again"
        ));
    }
}

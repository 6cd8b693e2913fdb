//! Opens a run, here or under Slurm, and runs what it lacks.

use orchestrate_common::error::Result;
use orchestrate_common::say;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::text;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;
use orchestrate_store::{Folder, Lock, Manifest};

use crate::launch::{Affinity, Launcher};
use crate::local::Local;
use crate::options::Setup;
use crate::runner::Runner;
use crate::signals::{Interruption, Signals};
use crate::slots::{self, Slots};
use crate::slurm::{self, Submitter};
use crate::state::RunState;
use crate::{stored, unused_gpu};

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
        let mut state = stored::load(folder, setup, plan_for(&hardware)?, hardware, has_jobs)?;
        stored::choose_reruns(&mut state, neighbours.is_none());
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

fn introduce(run: &RunState, place: &Place, neighbours: Option<String>) {
    let Manifest { plan, hardware, .. } = &run.manifest;
    let cells = text::count(plan.space.size(), "setting");
    let verb = if plan.mode == Mode::Tune && plan.space.size() > 1 {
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

//! Runs trials on this machine: side by side where it has slots and the cell fits one, and otherwise alone.

use orchestrate_common::error::Result;
use orchestrate_core::cell::Cell;
use orchestrate_core::core_share::CoreShare;
use orchestrate_core::schedule;
use orchestrate_core::search::Assignment;

use crate::runner::Runner;
use crate::signals::{Interruption, Signals};
use crate::slots::Slots;
use crate::state::RunState;
use crate::trial_loop::{Concurrency, Dispatcher, run_trials};

pub struct Local {
    pub whole: Runner,
    pub slots: Option<Slots>,
}

struct LocalDispatcher {
    /// What each slot has, and how many there are.
    slots: Option<(CoreShare, usize)>,
}

impl Local {
    pub async fn run(
        &mut self,
        run: &mut RunState,
        signals: &Signals,
    ) -> Result<Option<Interruption>> {
        let slots = self.slots.as_ref().map(|it| (it.share, it.runners.len()));
        let mut dispatcher = LocalDispatcher { slots };
        let slots = self
            .slots
            .as_mut()
            .map_or(&mut [][..], |it| &mut it.runners);
        let interruption = run_trials(&mut dispatcher, run, &mut self.whole, slots, signals).await;
        self.whole.launcher.stop_forking();
        interruption
    }

    /// Who holds or uses a GPU that trials will run on.
    pub fn neighbours(&self) -> Option<String> {
        let slots = self.slots.iter().flat_map(|slots| &slots.runners);
        [&self.whole].into_iter().chain(slots).find_map(|runner| {
            let gpu = runner.gpus.visible().first()?;
            runner.gpus.read(gpu).neighbours(gpu)
        })
    }
}

impl Dispatcher for LocalDispatcher {
    fn next(
        &mut self,
        run: &mut RunState,
        in_flight: &[Cell],
    ) -> Result<Option<(Assignment, Concurrency)>> {
        let mut alone = None;
        if in_flight.is_empty() {
            alone = run.next()?;
            if alone.is_none() {
                return Ok(None);
            }
        }
        if let Some((share, width)) = self.slots {
            let fits = |cell: &Cell| share.fits(cell);
            let beside = schedule::beside(&run.results, &run.manifest.plan, in_flight, &fits);
            if let Some(beside) = beside
                && alone.as_ref().is_none_or(|alone| *alone == beside)
            {
                run.check_sources(width)?;
                return Ok(Some((beside, Concurrency::OtherSlots(share))));
            }
        }
        if alone.is_some() {
            run.check_sources(1)?;
        }
        Ok(alone.map(|assignment| (assignment, Concurrency::Alone)))
    }
}

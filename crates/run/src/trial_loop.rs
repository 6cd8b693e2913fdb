//! The one trial loop: ask for a trial, run it, store it, and again. It serves a machine of its own, a
//! machine that is divided into slots, and a Slurm job.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use orchestrate_common::error::Result;
use orchestrate_core::cell::Cell;
use orchestrate_core::core_share::CoreShare;
use orchestrate_core::failure::RamLimit;
use orchestrate_core::observer::Observer;
use orchestrate_core::search::Assignment;
use orchestrate_core::trial::Trial;
use orchestrate_machine::host;
use orchestrate_report::progress::{Progress, Work};
use orchestrate_report::{failure, progress};

use crate::runner::{Prepared, Runner};
use crate::signals::{Interruption, Signals};
use crate::state::RunState;

/// Chooses the trials for one machine.
pub trait Dispatcher {
    /// How long no trial starts after a pause.
    const AFTER_PAUSE: Duration = Duration::ZERO;

    /// The next trial. While others are in flight, it is asked only if a slot is idle, and only for a slot.
    fn next(
        &mut self,
        run: &mut RunState,
        in_flight: &[Cell],
    ) -> Result<Option<(Assignment, Concurrency)>>;

    fn count_finished(&mut self) {}
}

/// What runs beside a trial.
#[derive(Clone, Copy, PartialEq)]
pub enum Concurrency {
    Alone,
    /// Trials in this machine's other slots.
    OtherSlots(CoreShare),
    /// Trials on other nodes, which share only the storage.
    OtherJobs,
}

/// The MiB that trials may take between them. The margin is for the page cache that programs run from,
/// and for growth between two samples.
fn spare_ram_mb() -> f64 {
    let spare = |free: f64| free - (0.1 * free).clamp(64.0_f64.min(free / 2.0), 4096.0);
    host::free_ram_mb().map_or(f64::INFINITY, spare)
}

/// Until the dispatcher has no more, or a signal or the budget interrupts. An error ends the trials in
/// flight, by way of their guardians.
pub async fn run_trials<D: Dispatcher>(
    dispatcher: &mut D,
    run: &mut RunState,
    whole: &mut Runner,
    slots: &mut [Runner],
    signals: &Signals,
) -> Result<Option<Interruption>> {
    let progress = &RefCell::new(Progress::default());
    let width = slots.len();
    let mut idle_machine = Some(whole);
    let mut idle_slots = Vec::from_iter(slots.iter_mut().rev());
    let (mut running, mut in_flight) = (FuturesUnordered::new(), Vec::new());
    let (mut spare_mb, mut work) = (0.0, Work::default());
    loop {
        while idle_machine.is_some() {
            let slot_can_start = !idle_slots.is_empty() && signals.interruption().is_none();
            if !in_flight.is_empty() && !slot_can_start {
                break;
            }
            let Some((assignment, concurrency)) = dispatcher.next(run, &in_flight)? else {
                break;
            };
            if in_flight.is_empty() {
                spare_mb = spare_ram_mb();
            }
            let in_slot = matches!(concurrency, Concurrency::OtherSlots(_));
            let (runner, ram_limit) = if in_slot {
                work.title = "Side by side".into();
                (idle_slots.pop(), RamLimit::Shared(spare_mb / width as f64))
            } else {
                work.title = match assignment.scout {
                    Some(_) => String::new(),
                    None => progress::title(&assignment.cell, assignment.purpose),
                };
                (idle_machine.take(), RamLimit::Free(spare_mb))
            };
            let runner = runner.expect("a trial is asked for only while a runner is idle");
            work.purpose = assignment.purpose;
            in_flight.push(assignment.cell.clone());
            let prepared = runner.prepare(assignment, ram_limit, run)?;
            let sequence = run.take_sequence();
            running.push(async move {
                let show = |observer: &dyn Observer| progress.borrow_mut().update(observer);
                let trial = runner.run(&prepared, signals, &show).await;
                let trial = trial.map(|trial| Some(Trial { sequence, ..trial? }));
                (runner, prepared, concurrency, trial)
            });
        }
        if in_flight.is_empty() {
            return Ok(None);
        }
        work.at_once = in_flight.len();
        run.show_plan(&mut progress.borrow_mut(), &work, signals);

        let (runner, prepared, concurrency, trial) =
            running.next().await.expect("a trial is in flight");
        in_flight.retain(|cell| *cell != prepared.assignment.cell);
        match concurrency {
            Concurrency::OtherSlots(_) => idle_slots.push(runner),
            _ => idle_machine = Some(runner),
        }
        if let Ok(Some(trial)) = trial {
            store(trial, &prepared, concurrency, run, &progress.borrow())?;
            dispatcher.count_finished();
        } else {
            prepared.files.discard();
            trial?;
            if in_flight.is_empty()
                && let Some(interruption) = signals.ride_out_pause(D::AFTER_PAUSE).await
            {
                return Ok(Some(interruption));
            }
        }
    }
}

fn store(
    mut trial: Trial,
    prepared: &Prepared,
    concurrency: Concurrency,
    run: &mut RunState,
    progress: &Progress,
) -> Result<()> {
    trial.side_by_side = concurrency != Concurrency::Alone;
    if let Concurrency::OtherSlots(share) = concurrency
        && let Some(crowding) = share.crowding(&trial.outcome)
    {
        let disturbed = &mut trial.outcome.disturbed;
        disturbed.get_or_insert_with(|| failure::crowding(crowding).into());
    }
    let saved = run.folder.save_trial(&trial);
    if !run.options.keep_scratch {
        prepared.files.remove_scratch();
    }
    saved?;
    progress.finish(&trial, &run.folder);
    run.add(trial);
    Ok(())
}

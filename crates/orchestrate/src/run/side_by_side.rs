//! Keeps every slot busy for as long as the search has cells that fit a slot's share.

use orchestrate_core::cell::Cell;
use orchestrate_core::search;
use orchestrate_core::trial::Trial;
use tokio::task::{JoinSet, LocalSet};

use super::slots::Slots;
use super::{Run, Station};
use crate::error::Result;
use crate::render::progress::{News, Progress, REDRAW};
use crate::supervise::{Ending, Orders, spare_ram_mb};

/// What comes back from a slot.
struct Return {
    station: Station,
    cell: Cell,
    notes: Vec<String>,
    ending: Result<Ending>,
}

impl Run {
    /// Returns once every slot is idle. An error ends the trials in flight, by way of their guardians.
    pub(super) async fn side_by_side(
        &mut self,
        slots: &mut Slots,
        progress: &mut Progress,
    ) -> Result<()> {
        LocalSet::new()
            .run_until(self.keep_busy(slots, progress))
            .await
    }

    async fn keep_busy(&mut self, slots: &mut Slots, progress: &mut Progress) -> Result<()> {
        let (share, width) = (slots.share, slots.idle.len());
        let ram_share_mb = spare_ram_mb().map(|spare| spare / width as f64);
        let (mut in_flight, mut trials) = (Vec::new(), JoinSet::new());
        loop {
            while !slots.idle.is_empty()
                && self.signals.interruption().is_none()
                && let Some(assignment) =
                    search::beside(&self.results, &self.manifest.plan, &in_flight, &|cell| {
                        share.fits(cell)
                    })
            {
                self.check_sources(width)?;
                let mut station = slots.idle.remove(0);
                station.prepare(&self.folder, &self.manifest, &self.options)?;
                in_flight.push(assignment.cell.clone());
                let mut orders =
                    Orders::new(assignment, &self.manifest, &self.options, &self.results);
                orders.ram_share_mb = ram_share_mb;
                let (folder, signals, sequence) = (
                    self.folder.clone(),
                    self.signals.clone(),
                    self.take_sequence(),
                );
                trials.spawn_local(async move {
                    let mut notes = Vec::new();
                    let mut keep_notes = |news: News| {
                        if let News::Note(note) = news {
                            notes.push(note);
                        }
                    };
                    let complete = |trial: &mut Trial| {
                        (trial.sequence, trial.side_by_side) = (sequence, true);
                        let outcome = &mut trial.outcome;
                        outcome.disturbed =
                            outcome.disturbed.take().or_else(|| share.crowding(outcome));
                    };
                    let ending = station
                        .attempt(&orders, &folder, &signals, &mut keep_notes, complete)
                        .await;
                    Return {
                        station,
                        cell: orders.assignment.cell,
                        notes,
                        ending,
                    }
                });
            }
            let budget_left = self.signals.seconds_left();
            progress.begin_many(
                "Side by side",
                in_flight.len(),
                &self.results,
                &self.manifest.plan,
                budget_left,
            );
            let returned = loop {
                progress.draw(&format!("{} of {width} slots busy", in_flight.len()));
                match tokio::time::timeout(REDRAW, trials.join_next()).await {
                    Ok(Some(joined)) => {
                        break joined.expect("a slot neither panics nor is cancelled");
                    }
                    Ok(None) => return Ok(()),
                    Err(_) => {}
                }
            };
            slots.idle.push(returned.station);
            in_flight.retain(|cell| *cell != returned.cell);
            returned
                .notes
                .into_iter()
                .for_each(|note| progress.note(note));
            if let Ending::Finished(trial) = returned.ending? {
                progress.finish(&trial, &self.folder);
                self.results.add(*trial);
            }
        }
    }
}

//! Keeps a process that has been measured enough, tells it to make its checks, and gives them their time.

use std::path::PathBuf;
use std::time::Instant;

use orchestrate_common::files;
use orchestrate_core::checking::Allowance;
use orchestrate_core::model::Setting;
use orchestrate_core::observer::{Observer, ObserverState};
use orchestrate_protocol::checks::CheckOrder;
use orchestrate_protocol::events::{Event, Line, Note};
use orchestrate_store::TrialFiles;
use tracing::debug;

use crate::signals::Signals;

/// So much of a budget is kept to end the process, which an interruption would leave without a result.
const SECONDS_TO_END: f64 = 1.0;

pub fn path(files: &TrialFiles) -> PathBuf {
    files.scratch.join("checks.json")
}

pub struct Checking<'a> {
    inner: &'a mut dyn Observer,
    /// Taken when the measuring ends.
    allowance: Option<Allowance>,
    path: PathBuf,
    signals: &'a Signals,
    ordered: Option<(CheckOrder, Instant)>,
}

impl<'a> Checking<'a> {
    pub fn new(
        inner: &'a mut dyn Observer,
        allowance: Option<Allowance>,
        files: &TrialFiles,
        signals: &'a Signals,
    ) -> Self {
        Self {
            inner,
            allowance,
            path: path(files),
            signals,
            ordered: None,
        }
    }

    fn order(&mut self) -> Option<(CheckOrder, Instant)> {
        let mut order = self.inner.check_order(self.allowance.take()?)?;
        let left = self.signals.seconds_left().unwrap_or(f64::INFINITY);
        order.seconds = order.seconds.min(left - SECONDS_TO_END);
        debug!(
            "it is measured, and has {:.1} s for its checks",
            order.seconds
        );
        let text = serde_json::to_vec(&order).ok()?;
        files::write_atomically(&self.path, &text).ok()?;
        Some((order, Instant::now()))
    }
}

impl Observer for Checking<'_> {
    fn push(&mut self, event: Event) -> bool {
        if self.ordered.is_none() {
            let progressed = self.inner.push(event);
            if self.allowance.is_some() && self.inner.state().is_over {
                self.ordered = self.order();
            }
            return progressed;
        }
        // The checks' batches are not the cell's, and each check reports its own memory.
        match event {
            Event::Step(_) | Event::Note(Note::Facts(_), _) => {}
            Event::Note(note, _) => _ = self.inner.push(Event::Note(note, Line::default())),
        }
        true
    }

    fn state(&self) -> ObserverState {
        let state = self.inner.state();
        let Some((order, since)) = self.ordered else {
            return state;
        };
        ObserverState {
            is_checking: true,
            is_over: state.is_checked || since.elapsed().as_secs_f64() > order.seconds,
            ..state
        }
    }

    fn live_rate(&self) -> Option<f64> {
        self.inner.live_rate()
    }

    fn setting(&self) -> Option<Setting> {
        self.inner.setting()
    }

    fn speedups(&self) -> Option<&[String]> {
        self.inner.speedups()
    }
}

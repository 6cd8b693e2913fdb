//! Hands the orders of a scout or a tryout to its process, by a file that the probe follows.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use orchestrate_common::error::{OnFile, Result};
use orchestrate_core::checking::Allowance;
use orchestrate_core::model::Setting;
use orchestrate_core::observer::{Observer, ObserverState};
use orchestrate_core::scout_trial::ScoutTrial;
use orchestrate_core::tryout_trial::TryoutTrial;
use orchestrate_protocol::checks::CheckOrder;
use orchestrate_protocol::events::Event;
use orchestrate_store::TrialFiles;
use serde::Serialize;

pub fn path(files: &TrialFiles) -> PathBuf {
    files.scratch.join("orders.jsonl")
}

/// An observer that tells its process what to do.
pub trait Leader: Observer {
    /// The order that the process has yet to be given.
    fn take_order(&mut self) -> Option<impl Serialize>;
}

impl Leader for ScoutTrial<'_> {
    fn take_order(&mut self) -> Option<impl Serialize> {
        self.take_order()
    }
}

impl Leader for TryoutTrial<'_> {
    fn take_order(&mut self) -> Option<impl Serialize> {
        self.take_order()
    }
}

fn append(path: &Path, order: impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(&order)? + "\n";
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    file.write_all(line.as_bytes())
}

pub struct Ordering<L> {
    leader: L,
    path: PathBuf,
    /// The first order that could not be written ends the process.
    written: io::Result<()>,
}

impl<L> Ordering<L> {
    pub fn new(leader: L, files: &TrialFiles) -> Self {
        Self {
            leader,
            path: path(files),
            written: Ok(()),
        }
    }

    pub fn finish(self) -> Result<L> {
        self.written.on("write to", &self.path)?;
        Ok(self.leader)
    }
}

impl<L: Leader> Observer for Ordering<L> {
    fn push(&mut self, event: Event) -> bool {
        let progressed = self.leader.push(event);
        if self.written.is_ok()
            && let Some(order) = self.leader.take_order()
        {
            self.written = append(&self.path, order);
        }
        progressed
    }

    fn state(&self) -> ObserverState {
        let state = self.leader.state();
        ObserverState {
            is_over: state.is_over || self.written.is_err(),
            ..state
        }
    }

    fn live_rate(&self) -> Option<f64> {
        self.leader.live_rate()
    }

    fn setting(&self) -> Option<Setting> {
        self.leader.setting()
    }

    fn speedups(&self) -> Option<&[String]> {
        self.leader.speedups()
    }

    fn check_order(&self, allowance: Allowance) -> Option<CheckOrder> {
        self.leader.check_order(allowance)
    }
}

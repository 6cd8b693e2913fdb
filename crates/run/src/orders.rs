//! Hands a scout's orders to its process, by a file that the probe follows.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use orchestrate_core::checking::Allowance;
use orchestrate_core::model::Setting;
use orchestrate_core::observer::{Observer, ObserverState};
use orchestrate_core::scout_trial::ScoutTrial;
use orchestrate_protocol::checks::CheckOrder;
use orchestrate_protocol::events::Event;
use orchestrate_protocol::scout::OrderLine;
use orchestrate_store::TrialFiles;

pub fn path(files: &TrialFiles) -> PathBuf {
    files.scratch.join("orders.jsonl")
}

fn append(path: &Path, order: OrderLine) -> io::Result<()> {
    let line = serde_json::to_string(&order)? + "\n";
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    file.write_all(line.as_bytes())
}

pub struct Ordering<'a> {
    pub scout: ScoutTrial<'a>,
    pub path: PathBuf,
    /// The first order that could not be written ends the process.
    pub written: io::Result<()>,
}

impl Observer for Ordering<'_> {
    fn push(&mut self, event: Event) -> bool {
        let progressed = self.scout.push(event);
        if self.written.is_ok()
            && let Some(order) = self.scout.take_order()
        {
            self.written = append(&self.path, order);
        }
        progressed
    }

    fn state(&self) -> ObserverState {
        let state = self.scout.state();
        ObserverState {
            is_over: state.is_over || self.written.is_err(),
            ..state
        }
    }

    fn live_rate(&self) -> Option<f64> {
        self.scout.live_rate()
    }

    fn setting(&self) -> Option<Setting> {
        self.scout.setting()
    }

    fn check_order(&self, allowance: Allowance) -> Option<CheckOrder> {
        self.scout.check_order(allowance)
    }
}

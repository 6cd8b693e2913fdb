//! What the supervisor needs of whatever follows a process's events.
//!
//! A [`Meter`] measures one cell, and then has the process ended. A scout's observer measures many settings
//! in turn, and is over after the last.

use orchestrate_protocol::events::Event;

use crate::measure::Meter;
use crate::model::Setting;

pub trait Observer {
    /// Takes one event, and says whether it shows that the job is getting on.
    fn push(&mut self, event: Event) -> bool;

    fn state(&self) -> ObserverState;

    /// The rate so far, for display.
    fn live_rate(&self) -> Option<f64>;

    /// What a scout is trying just now.
    fn setting(&self) -> Option<Setting> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ObserverState {
    pub steps: u64,
    pub probe_loaded: bool,
    /// Whether the warm-up seems to be over.
    pub is_measuring: bool,
    /// Whether the process can be ended.
    pub is_over: bool,
}

impl Observer for Meter {
    fn push(&mut self, event: Event) -> bool {
        self.push(event)
    }

    fn state(&self) -> ObserverState {
        ObserverState {
            steps: self.steps(),
            probe_loaded: self.probe_loaded,
            is_measuring: self.is_measuring(),
            is_over: self.is_over(),
        }
    }

    fn live_rate(&self) -> Option<f64> {
        self.live_rate()
    }
}

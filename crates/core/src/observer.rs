//! What the supervisor needs of whatever follows a process's events.
//!
//! A [`Meter`] measures one cell, and then has the process ended. A scout's observer measures many settings
//! in turn, and is over after the last.

use orchestrate_protocol::checks::CheckOrder;
use orchestrate_protocol::events::Event;

use crate::checking::Allowance;
use crate::measure::Meter;
use crate::model::Setting;
use crate::outcome::Outcome;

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

    /// What a tryout is trying just now.
    fn speedups(&self) -> Option<&[String]> {
        None
    }

    /// Once it is over: the checks that the process can still make.
    fn check_order(&self, _allowance: Allowance) -> Option<CheckOrder> {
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
    /// Whether its checks have been ordered, and whether it has made them.
    pub is_checking: bool,
    pub is_checked: bool,
    /// Whether processes other than the training loader's may be at work.
    pub is_aside: bool,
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
            is_checking: false,
            is_checked: self.checks.is_done || self.caught.failure(false).is_some(),
            is_aside: self.checks.is_aside(),
        }
    }

    fn live_rate(&self) -> Option<f64> {
        self.live_rate()
    }

    fn check_order(&self, allowance: Allowance) -> Option<CheckOrder> {
        let mut outcome = Outcome::default();
        let is_sound = self.fill(&mut outcome) && self.non_finite_since().is_none();
        let step_seconds = outcome.speed()?.avg_batch_cost?;
        (is_sound && self.facts.checkable).then(|| allowance.order(step_seconds, None))
    }
}

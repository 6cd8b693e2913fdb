//! Points in the device's queue of work. They time a GPU by its own clock, without draining its queue.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::shim::Event;

/// The moment at which the device finishes all the work that was queued before the mark was made.
pub enum Mark {
    Cpu(Instant),
    Gpu(Event),
}

impl Mark {
    /// Returns once the device is there. It sleeps, where CUDA's own wait would spin on a core that the loader needs.
    pub fn wait(&self, poll: Duration) -> Result<()> {
        if let Self::Gpu(event) = self {
            while !event.reached()? {
                thread::sleep(poll);
            }
        }
        Ok(())
    }

    /// The device must have reached both marks.
    pub fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        match (self, earlier) {
            (Self::Cpu(now), Self::Cpu(then)) => Ok(now.duration_since(*then).as_secs_f64()),
            (Self::Gpu(now), Self::Gpu(then)) => now.seconds_since(then),
            _ => unreachable!("a trial has one device"),
        }
    }
}

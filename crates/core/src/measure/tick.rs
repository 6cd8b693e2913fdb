//! A step as the measuring code sees it.

use orchestrate_protocol::events::Line;

/// One step, one batch of a long step, or several that were merged to bound memory.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub seconds: f64,
    pub samples: f64,
    pub wait: Option<f64>,
    /// Real tokens, and those of padding.
    pub tokens: f64,
    pub padding: f64,
    /// The pieces that were timed, and the optimizer steps that they amount to.
    pub steps: u64,
    pub updates: f64,
    pub batches: f64,
    pub ready: Option<f64>,
    /// What tensors held, if that is known: an allocator's cache grows with no leak behind it.
    pub vram: Option<f64>,
    pub starts_epoch: bool,
}

impl Tick {
    /// The step that followed one which ended at `t`, in `epoch`.
    pub fn after(t: f64, epoch: Option<f64>, step: &Line) -> Self {
        let seconds = (step.t.unwrap_or(0.0) - t - step.paused.unwrap_or(0.0)).max(0.0);
        Self {
            seconds,
            samples: step.samples.unwrap_or(0.0),
            wait: step.wait.map(|wait| wait.min(seconds)),
            tokens: step.tokens.unwrap_or(0.0),
            padding: step.padding.unwrap_or(0.0),
            steps: 1,
            updates: 1.0,
            batches: step.batches.unwrap_or(1.0).max(1.0),
            ready: step.ready,
            vram: step.peak_allocated_mb.or(step.peak_vram_mb),
            starts_epoch: epoch.is_some() && step.epoch != epoch,
        }
    }

    pub fn then(self, later: Self) -> Self {
        Self {
            seconds: self.seconds + later.seconds,
            samples: self.samples + later.samples,
            wait: self.wait.into_iter().chain(later.wait).reduce(|a, b| a + b),
            tokens: self.tokens + later.tokens,
            padding: self.padding + later.padding,
            steps: self.steps + later.steps,
            updates: self.updates + later.updates,
            batches: self.batches + later.batches,
            ready: later.ready,
            vram: later.vram.or(self.vram),
            starts_epoch: self.starts_epoch || later.starts_epoch,
        }
    }

    /// The time that was not spent waiting for data.
    pub fn work(&self) -> f64 {
        self.seconds - self.wait.unwrap_or(0.0)
    }
}

/// The ticks as one.
pub fn merged(ticks: &[Tick]) -> Option<Tick> {
    ticks.iter().copied().reduce(Tick::then)
}

pub fn seconds(ticks: &[Tick]) -> f64 {
    ticks.iter().map(|tick| tick.seconds).sum()
}

//! Splits a long step that accumulates into its batches. They show how steady the rate is, where whole
//! steps would take minutes to.

use orchestrate_protocol::events::Line;

use super::shapes::Shape;
use super::tick::Tick;

/// A job whose second step takes less than this many seconds is measured by whole steps.
const LONG_STEP: f64 = 1.0;
/// To bound memory, a step of more batches is left whole.
const MOST_BATCHES: usize = 4096;

#[derive(Debug, Default)]
pub struct MicroBatches {
    lines: Vec<Line>,
    splits: Option<bool>,
}

impl MicroBatches {
    pub fn push(&mut self, line: &Line) {
        if self.lines.len() < MOST_BATCHES {
            self.lines.push(line.clone());
        }
    }

    /// The ticks that stand for a step, each with its shape. It began at `t`, which is `None` for the
    /// first step. What is not the work of one batch, such as the update and the wait for data, is shared.
    pub fn split(
        &mut self,
        t: Option<f64>,
        whole: Tick,
        shape: Option<Shape>,
    ) -> Vec<(Tick, Option<Shape>)> {
        let lines = std::mem::take(&mut self.lines);
        let mut parts = Vec::new();
        if let Some(mut t) = t
            && *self.splits.get_or_insert(whole.seconds > LONG_STEP)
        {
            for line in &lines {
                parts.push((Tick::after(t, None, line), Shape::of(line)));
                t = line.t.unwrap_or(t);
            }
        }
        let sum = |of: fn(&Tick) -> f64| parts.iter().map(|(part, _)| of(part)).sum::<f64>();
        if parts.len() < 2 || sum(|part| part.batches) != whole.batches {
            return vec![(whole, shape)];
        }
        let rest = (whole.seconds - sum(Tick::work)).max(0.0);
        for (part, _) in &mut parts {
            let share = part.batches / whole.batches;
            *part = Tick {
                seconds: part.work() + share * rest,
                wait: whole.wait.map(|wait| share * wait),
                updates: share,
                ready: whole.ready,
                vram: whole.vram,
                ..*part
            };
        }
        parts[0].0.starts_epoch = whole.starts_epoch;
        parts
    }
}

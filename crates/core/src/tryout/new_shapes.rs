//! Finds the real steps of a tryout in which the GPU's libraries plan a new shape. That can take several times
//! a step's work, and would hide any gain.

use orchestrate_protocol::events::Line;

use crate::measure::{Shape, Shapes};

/// With thousands of shapes, hardly a step would be left. So at most this many seconds are left out.
const MOST_SECONDS: f64 = 30.0;

#[derive(Clone, Debug, Default)]
pub struct NewShapes {
    shapes: Shapes,
    /// Only some lines carry memory figures, so the first one that does is remembered.
    is_on_gpu: bool,
    /// Whether the step under way has met a new shape. `None` until it reports a batch.
    met_one: Option<bool>,
    seconds_left_out: f64,
}

impl NewShapes {
    pub fn push_batch(&mut self, line: &Line, seconds: f64) {
        self.is_on_gpu |= line.total_vram_mb.is_some();
        if let Some(shape) = Shape::of(line).filter(|_| self.is_on_gpu) {
            let work = seconds - line.wait.unwrap_or(0.0);
            let is_new = self.shapes.see(shape, work);
            self.met_one = Some(is_new || self.met_one == Some(true));
        }
    }

    /// Takes the end of a step, and says whether to leave the step out.
    pub fn leaves_out(&mut self, line: &Line, seconds: f64) -> bool {
        if self.met_one.is_none() {
            self.push_batch(line, seconds);
        }
        let may_plan = self.shapes.are_planned || self.shapes.are_untested();
        if self.met_one.take() != Some(true) || !may_plan {
            return false;
        }
        self.seconds_left_out += seconds;
        self.seconds_left_out <= MOST_SECONDS
    }
}

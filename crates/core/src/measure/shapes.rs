//! Batches whose shapes vary. A GPU library plans each new shape once, and with hundreds of shapes
//! that goes on for minutes at so even a pace that the steps alone show no trend.

use std::collections::BTreeMap;

use orchestrate_protocol::events::Line;

use super::rate::{FEWEST_ROUNDS, HOST_WANDER};
use crate::stats::median;

/// So many steps show a few repeats even among a thousand shapes.
const STEPS_TO_REPEAT: usize = 100;
/// Shapes beyond this many are not told apart, to bound memory.
const MAX_SHAPES: usize = 4096;

/// The least and the most elements in a sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleSizes(Option<(f64, f64)>);

impl SampleSizes {
    pub fn see(&mut self, step: &Line) {
        if let Some((elements, samples)) = step.elements.zip(step.samples)
            && samples > 0.0
        {
            let size = elements / samples;
            let (least, most) = self.0.unwrap_or((size, size));
            self.0 = Some((least.min(size), most.max(size)));
        }
    }

    pub fn vary(self) -> bool {
        self.0.is_some_and(|(least, most)| most > 1.05 * least)
    }
}

/// What a batch's plan depends on. Texts without padding need no mask, and so get another plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    elements: u64,
    is_padded: bool,
}

impl Shape {
    pub fn of(line: &Line) -> Option<Self> {
        Some(Self {
            elements: line.elements? as u64,
            is_padded: line.padding > Some(0.0),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Shapes {
    /// The work of each shape's first step, until it comes again.
    first: BTreeMap<Shape, Option<f64>>,
    /// How many times longer a shape took the first time than the second.
    premiums: Vec<f64>,
    steps: usize,
    /// Whether a shape's first step is slower than the host's wander explains.
    pub are_planned: bool,
}

impl Shapes {
    /// Takes a step, and says whether its shape is new.
    pub fn see(&mut self, shape: Shape, work: f64) -> bool {
        self.steps += 1;
        if let Some(first) = self.first.get_mut(&shape) {
            if let Some(first) = first.take() {
                self.premiums.push(first / work);
                self.are_planned |= self.premiums.len() >= FEWEST_ROUNDS
                    && median(self.premiums.iter().copied()).unwrap_or(1.0)
                        > 1.0 + 2.0 * HOST_WANDER;
            }
            return false;
        }
        let has_room = self.first.len() < MAX_SHAPES;
        has_room && self.first.insert(shape, Some(work)).is_none()
    }

    /// Whether most steps have had a new shape, and too few have come again to tell what that costs.
    pub fn are_untested(&self) -> bool {
        2 * self.first.len() > self.steps.max(2)
            && self.premiums.len() < FEWEST_ROUNDS
            && self.steps < STEPS_TO_REPEAT
    }
}

//! What the commands around a grid conclude from trials and readings.

mod checkup;
mod curve;
mod ladder;
mod pressure;
mod validate;
mod vram;

pub use checkup::{Checkup, Torch, WorkerCheck};
pub(crate) use curve::largest_batch;
pub use curve::{Curve, Figure};
pub use ladder::{BatchRow, Ladder, Verdict};
pub use pressure::Pressure;
pub use validate::{Footprint, Levels, Training, Validation};
pub use vram::MemoryTable;

//! What a run's checks have shown: which batches they rule out, and what a report says of them.

mod outlast;
mod summary;
mod walls;

pub use outlast::steps_to_outlast;
pub use summary::{Setback, of_best, restart_seconds, setbacks};
pub use walls::Walls;

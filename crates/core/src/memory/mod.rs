//! Memory by batch size, which `vram`, `validate` and `estimate` share.

mod curve;
mod ladder;
mod need;
mod pressure;

pub(crate) use curve::largest_batch;
pub use curve::{Curve, Figure};
pub use ladder::{BatchRow, Ladder, LadderFinding, Verdict};
pub use need::{need_mb, worst_gaps_mb};
pub use pressure::Pressure;

//! Tries many settings inside one running job. The job obeys orders and reports its steps; all that
//! decides is here.

mod brief;
mod checkpointing;
pub mod director;
mod guide;
mod log;
mod pairs;
mod race;
pub mod same_batch;
mod stopwatch;
mod survey;

pub use brief::Brief;
pub use checkpointing::Switched;
pub use guide::Guide;
pub use log::{Aim, Log, Order, Turn};
pub(crate) use pairs::paired;
pub use pairs::{Ratio, compare};
pub use stopwatch::{Step, Stopwatch};

//! Tries speed-ups inside one running job. The job obeys orders and reports; all that decides is here.

mod director;
mod guide;
mod log;
mod new_shapes;
mod numerics;
mod summary;

pub use director::{Findings, Tried};
pub use guide::Guide;
pub use log::{Brief, Entry, Found, Log, Question};
pub use numerics::Numerics;
pub use summary::{Ending, Interval, Speedup, Speedups, WhyNot};

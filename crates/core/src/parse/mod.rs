//! Option values as people type them. An error names the cause and a form that works.

mod list;
mod units;

pub use list::{MAX_VALUES, axis, batch_list, cell, workers_list};
pub use units::{Amount, amount, seconds, share};

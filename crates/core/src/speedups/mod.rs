//! What `tune --speedups` does once it has the best setting: a tryout, and then all of `tune`
//! again with the chosen speed-ups on. Those trials have results of their own.

mod answer;
mod course;
mod settings;

pub use answer::report;
pub use course::{Course, context_of};
pub use settings::{tryout_log, tryout_setting};

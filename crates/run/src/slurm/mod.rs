//! Runs a run's trials as Slurm jobs. `docs/reference/clusters.md` describes it from outside.
//!
//! The submitter holds the folder's lock, and hands out work in rounds. A round is one job array, with an
//! order in the folder that says what each job is to do. Jobs need nothing more from the submitter, and
//! are found again by their name, so it can die at any moment.

mod client;
mod follow;
pub mod job;
mod leftovers;
mod request;
mod round;
mod sender;
mod submitter;

pub use leftovers::clear_the_way;
pub use submitter::Submitter;

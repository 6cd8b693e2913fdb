//! Runs one training trial with tch, and reports it to `orchestrate`.
//!
//! Give [`run`] a function that builds a [`Job`] (a [`Dataset`] and a loss), and it supplies the rest of a
//! worker: flags, settings, the loader, the tuned step, step events, the record and the exit codes.
//! `examples/custom_worker.rs` shows a whole one.

mod cli;
mod data;
mod failure;
mod job;
mod models;
mod report;
pub mod settings;
mod setup;
mod torch;
mod train;
mod trial;
mod workload;

pub use anyhow::Result;
pub use data::{Batch, Dataset, Images, Loading, TokenFile};
pub use failure::Failure;
pub use job::Job;
pub use models::Normalise;
pub use setup::Setup;
pub use tch;
pub use trial::run;
pub use workload::built_in;

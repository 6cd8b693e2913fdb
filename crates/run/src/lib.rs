//! Starts, supervises and stores a run's trials. Three questions are kept apart:
//!
//! - what runs next: `orchestrate_core::schedule`;
//! - where it runs: `local` and `slurm`, which both feed the one `trial_loop`;
//! - how it starts, fresh or forked: `launch`.

mod checks;
pub mod cluster_options;
mod edited;
mod embedded;
pub mod install;
pub mod launch;
mod local;
pub mod options;
mod orders;
mod protect;
mod run;
mod runner;
mod search_path;
pub mod signals;
mod slots;
pub mod slurm;
pub mod sources;
pub mod state;
mod stored;
mod supervise;
mod trial_loop;
mod unused_gpu;

pub use options::Setup;
pub use run::Run;

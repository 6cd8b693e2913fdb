//! From flags, the config file and defaults to the job and the plan of a run.

pub mod bare_numbers;
pub mod config;
mod effective_batch;
mod ladder_options;
pub mod options;
pub mod paths;
mod planning;
mod printing;
pub mod ranges;
mod request;
mod run_command;
mod run_folder;
pub mod spelling;

pub use options::Options;
pub use printing::Printing;
pub use request::{Request, RunArgs};
pub use run_command::{Occasion, Output, RunCommand};
pub use run_folder::find_run;

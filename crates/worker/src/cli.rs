//! The command line.

use std::path::PathBuf;

use clap::{Parser, value_parser};

/// Trains for a fixed number of steps, and records how fast that was.
///
/// Exits 0 on success, 137 when out of memory, 138 on a loss that is not finite, and 1 otherwise.
#[derive(Parser)]
#[command(version, rename_all = "snake_case", args_override_self = true)]
pub struct Args {
    /// TOML file of settings: its [worker] table, or else its top-level keys
    #[arg(short, long, value_name = "FILE")]
    pub config_path: Option<PathBuf>,

    /// Samples in a batch
    #[arg(short, long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    pub batch_size: u32,

    /// Loader threads; 0 loads in the training thread
    #[arg(short = 'w', long, value_name = "N", default_value_t = 0)]
    pub num_workers: u16,

    /// Steps before measuring starts
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub warmup_steps: u64,

    /// Steps to measure
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = value_parser!(u64).range(1..))]
    pub measure_steps: u64,

    /// Where to write the record
    #[arg(short, long, value_name = "FILE", default_value = "trial_result.json")]
    pub output_json: PathBuf,

    /// A setting, such as model=resnet50 or data=photos/. Repeatable; wins over the config file
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

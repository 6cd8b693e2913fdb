//! The commands and their help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use orchestrate_core::parse;
use orchestrate_core::plan::Mode;
use serde::{Deserialize, Serialize};

use super::options::{Judging, Options};
use super::tools::help_for;
use super::{DoctorArgs, EstimateArgs, MonitorArgs, SetupWorkerArgs};

const EXAMPLES: &str = "\
Examples:
  orchestrate tune -- python train.py --data ./images
  orchestrate grid --batch 8..256 --workers 0..8 -- python train.py -b {batch} -j {workers}
  orchestrate grid --batch 8..256 --workers 0..8 --model resnet50 --data ./images
  orchestrate resume";

/// Finds the batch size and data-loader worker count at which a training job runs fastest
/// without running out of memory.
#[derive(Debug, Parser)]
#[command(name = "orchestrate", version, after_help = EXAMPLES, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Measure every cell
    #[command(
        after_help = "Example:\n  orchestrate grid --batch 8..256 --workers 0..8 -- python train.py"
    )]
    Grid(RunArgs),
    /// Measure only what it takes to find the best cell
    #[command(after_help = "Example:\n  orchestrate tune -- python train.py")]
    Tune(RunArgs),
    /// Go on with a run, from any working directory
    #[command(after_help = "Example:\n  orchestrate resume runs/train-3fa9c1 --retry-failed")]
    Resume(ResumeArgs),
    /// Render a run, finished or not
    #[command(after_help = "Example:\n  orchestrate report runs/train-3fa9c1 --format json")]
    Report(ReportArgs),
    /// Set two runs side by side, and tell a real difference from noise
    #[command(
        after_help = "Example:\n  orchestrate compare runs/before runs/after --fail-on-slowdown --tolerance 5%"
    )]
    Compare(CompareArgs),
    /// Measure the memory that each batch size takes
    #[command(mut_args = help_for(Mode::Vram), after_help = "Example:\n  orchestrate vram --batch 8..1024 -- python train.py")]
    Vram(RunArgs),
    /// Find the largest batch that fits, train whole epochs at it, and profile it
    #[command(mut_args = help_for(Mode::Validate), after_help = "Example:\n  orchestrate validate --max-batch 256 --epochs 2 -- python train.py")]
    Validate(RunArgs),
    /// Estimate memory from a model's description or a stored run
    #[command(after_help = "Example:\n  orchestrate estimate --model resnet50 --batch 64..512")]
    Estimate(EstimateArgs),
    /// Watch each GPU's memory, utilisation and processes
    #[command(
        after_help = "Examples:\n  orchestrate monitor\n  orchestrate monitor -- python train.py"
    )]
    Monitor(MonitorArgs),
    /// Show the machine's facts, and what will spoil a run
    #[command(after_help = "Example:\n  orchestrate doctor --python .venv/bin/python")]
    Doctor(DoctorArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(orchestrate completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Get the built-in worker and a torch for it, leaving yours alone
    #[command(after_help = "Example:\n  orchestrate setup-worker --python python3.12")]
    SetupWorker(SetupWorkerArgs),
}

#[derive(Debug, Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub options: Options,
    /// TOML that can hold every option; flags win [default: orchestrate.toml, if present]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The training command; without one, the built-in worker trains
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Debug, Args)]
pub struct ResumeArgs {
    /// The run folder [default: the latest under runs/]
    #[arg(conflicts_with = "out")]
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Debug, Args)]
pub struct ReportArgs {
    /// The run folder [default: the latest under runs/]
    pub dir: Option<PathBuf>,
    /// What to print on stdout
    #[arg(long, value_name = "F", default_value = "table", ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub judging: Judging,
}

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// The run folder to compare against
    pub a: PathBuf,
    /// The run folder to judge
    pub b: PathBuf,
    /// What to print on stdout
    #[arg(long, value_name = "F", default_value = "table", ignore_case = true)]
    pub format: Format,
    /// Exit with 3 if B is really slower than A
    #[arg(long)]
    pub fail_on_slowdown: bool,
    /// A change up to this size is no change
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = parse::share)]
    pub tolerance: f64,
    /// How far off a rate with no interval of its own may be
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse::share)]
    pub noise: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    #[value(alias = "markdown")]
    Md,
    Html,
}

//! The commands, and which module runs each.

use clap::{CommandFactory, Parser, Subcommand};
use orchestrate_common::error::Result;
use orchestrate_common::say;
use orchestrate_core::plan::Mode;
use tracing::Level;

use crate::commands::{
    self, compare, completions, doctor, estimate, monitor, report, resume, setup_worker, trials,
};
use crate::settings::RunArgs;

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
    command: Command,
    /// Show each decision and its reason, on stderr
    #[arg(short, long, global = true, display_order = 998)]
    verbose: bool,
}

impl Cli {
    /// Returns the exit code.
    pub async fn run(self) -> Result<u8> {
        if self.verbose {
            tracing_subscriber::fmt()
                .with_max_level(Level::DEBUG)
                .with_timer(tracing_subscriber::fmt::time::uptime())
                .with_level(false)
                .with_target(false)
                .with_writer(|| say::Stderr)
                .init();
        }
        match self.command {
            Command::Grid(args) => trials::start(Mode::Grid, args).await,
            Command::Tune(args) => trials::start(Mode::Tune, args).await,
            Command::Vram(args) => trials::start(Mode::Vram, args).await,
            Command::Validate(args) => trials::start(Mode::Validate, args).await,
            Command::Resume(args) => resume::run(args).await,
            Command::Report(args) => report::run(&args),
            Command::Compare(args) => compare::run(&args),
            Command::Estimate(args) => estimate::run(&args),
            Command::Monitor(args) => monitor::run(&args),
            Command::Doctor(args) => doctor::run(&args).await,
            Command::Completions { shell } => completions::run(shell, Self::command()),
            Command::SetupWorker(args) => setup_worker::run(&args),
        }
    }
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Measure every setting: each batch size with each worker count
    #[command(
        mut_args = commands::help_for(Mode::Grid),
        after_help = "Example:\n  orchestrate grid --batch 8..256 --workers 0..8 -- python train.py"
    )]
    Grid(RunArgs),
    /// Find the best batch size and worker count, measuring only what that takes
    #[command(mut_args = commands::help_for(Mode::Tune), after_help = "Examples:\n  orchestrate tune -- python train.py\n  orchestrate tune --effective-batch 256 --max-vram 80% -- python train.py")]
    Tune(RunArgs),
    /// Go on with a run, from any working directory
    #[command(after_help = "Example:\n  orchestrate resume runs/train-3fa9c1 --retry-failed")]
    Resume(resume::ResumeArgs),
    /// Render a run, finished or not
    #[command(after_help = "Example:\n  orchestrate report runs/train-3fa9c1 --format json")]
    Report(report::ReportArgs),
    /// Set two runs side by side, and tell a real difference from noise
    #[command(
        after_help = "Example:\n  orchestrate compare runs/before runs/after --fail-on-slowdown --tolerance 5%"
    )]
    Compare(compare::CompareArgs),
    /// Measure the memory that each batch size takes
    #[command(mut_args = commands::help_for(Mode::Vram), after_help = "Example:\n  orchestrate vram --batch 8..1024 -- python train.py")]
    Vram(RunArgs),
    /// Find the largest batch that fits, train whole epochs at it, and profile it
    #[command(mut_args = commands::help_for(Mode::Validate), after_help = "Example:\n  orchestrate validate --max-batch 256 --epochs 2 -- python train.py")]
    Validate(RunArgs),
    /// Estimate memory from a model's description or a stored run
    #[command(after_help = "Example:\n  orchestrate estimate --model resnet50 --batch 64..512")]
    Estimate(estimate::EstimateArgs),
    /// Watch each GPU's memory, utilisation and processes
    #[command(
        after_help = "Examples:\n  orchestrate monitor\n  orchestrate monitor -- python train.py"
    )]
    Monitor(monitor::MonitorArgs),
    /// Show the machine's facts, and what will spoil a run
    #[command(after_help = "Example:\n  orchestrate doctor --python .venv/bin/python")]
    Doctor(doctor::DoctorArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(orchestrate completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Get the built-in worker and a torch for it, leaving yours alone
    #[command(after_help = "Example:\n  orchestrate setup-worker --python python3.12")]
    SetupWorker(setup_worker::SetupWorkerArgs),
}

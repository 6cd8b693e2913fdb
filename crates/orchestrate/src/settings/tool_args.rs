//! The arguments of the commands that run no trial.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum, value_parser};
use orchestrate_core::parse;

use super::options::{BATCH_ALIASES, List, setting};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum PlainFormat {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Printing {
    /// What to print
    #[arg(long, value_name = "F", default_value = "table", ignore_case = true)]
    format: PlainFormat,
}

impl Printing {
    pub fn is_json(self) -> bool {
        self.format == PlainFormat::Json
    }
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("source").args(["dir", "model", "parameters", "hidden"])))]
pub struct EstimateArgs {
    /// A run folder, to predict other batches from its measurements
    #[arg(conflicts_with_all = ["precision", "optimizer", "models", "seq_len", "vocab", "set", "config"])]
    pub dir: Option<PathBuf>,
    /// A built-in model: convnet, resnet18, resnet50 or gpt
    #[arg(long)]
    pub model: Option<String>,
    /// A parameter count: 350M or 7B
    #[arg(long, value_name = "N", alias = "params", value_parser = count)]
    pub parameters: Option<f64>,
    /// The input width of a stack of linear layers
    #[arg(long, value_name = "N", requires = "hidden", value_parser = value_parser!(u32).range(1..))]
    pub input: Option<u32>,
    /// Its hidden widths: 1024,1024
    #[arg(long, value_name = "N,..", requires_all = ["input", "vocab"], value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pub hidden: Vec<u32>,
    /// The outputs: the vocabulary, or the number of classes
    #[arg(long, value_name = "N", aliases = ["vocabulary", "classes"], value_parser = value_parser!(u32).range(1..))]
    pub vocab: Option<u32>,
    /// Tokens in a sample [default: 1024; 1 with --hidden]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub seq_len: Option<u32>,
    /// Batch sizes: 64, 48,96 or 8..256 [default: 32]
    #[arg(long, value_name = "LIST", aliases = BATCH_ALIASES, value_parser = parse::batch_list, allow_negative_numbers = true)]
    pub batch: Option<List>,
    /// fp32, bf16, fp16 or pure-bf16 [default: bf16]
    #[arg(long, value_name = "P")]
    pub precision: Option<String>,
    /// adamw, sgd, rmsprop or plain-sgd [default: adamw]
    #[arg(long, value_name = "NAME")]
    pub optimizer: Option<String>,
    /// Models that train at once, in one process [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub models: Option<u32>,
    /// A setting of a built-in model, such as image_size=160 or layers=24
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting, hide_short_help = true)]
    pub set: Vec<(String, String)>,
    /// TOML whose [worker] table describes the model [default: orchestrate.toml, if present]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub printing: Printing,
}

#[derive(Debug, Args)]
pub struct MonitorArgs {
    /// End after this long: 90s or 10m [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = parse::seconds, conflicts_with = "command")]
    pub duration: Option<f64>,
    /// Write the peaks here [default: stdout; stderr with a COMMAND]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub printing: Printing,
    /// A command to watch to its end; its streams and exit code pass through
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The Python that your job runs in
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
    #[command(flatten)]
    pub printing: Printing,
}

#[derive(Debug, Args)]
pub struct SetupWorkerArgs {
    /// The Python to ask for a suitable torch, and to download one with if there is none
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
}

fn count(text: &str) -> Result<f64, String> {
    let digits = text.trim().to_lowercase().replace([',', '_'], "");
    let scales = [
        ("k", 1e3),
        ("m", 1e6),
        ("b", 1e9),
        ("g", 1e9),
        ("t", 1e12),
        ("", 1.0),
    ];
    let value = scales.iter().find_map(|(unit, scale)| {
        Some(digits.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale)
    });
    value
        .filter(|value| (1.0..=1e15).contains(value))
        .map(f64::round)
        .ok_or_else(|| "write a count such as 25000000, 350M or 7B".into())
}

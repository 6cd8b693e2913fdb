//! The arguments of `estimate`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, value_parser};
use orchestrate_core::parse;

use crate::settings::Printing;
use crate::settings::options::{BATCH_ALIASES, List, setting};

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
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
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

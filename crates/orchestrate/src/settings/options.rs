//! The options of a run. Flags, the config file and a stored run each give one layer of them.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use orchestrate_core::cell::Cell;
use orchestrate_core::job::Kind;
use orchestrate_core::parse::{self, Amount};
use orchestrate_core::plan::Plan;
use orchestrate_report::Format;
use orchestrate_run::cluster_options::ClusterOptions;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::effective_batch::EffectiveBatch;
use super::ladder_options::LadderOptions;
use super::{bare_numbers, paths};

// The alias keeps clap from reading the list as several arguments.
pub type List = Vec<u32>;

pub const BATCH_ALIASES: [&str; 4] = ["batch-size", "batch_size", "batch-sizes", "batches"];

/// The options that change how stored results are judged, and need no trial.
#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RankingOptions {
    /// GPU memory that the answer may use: 80% or 20G [default: 90%]
    #[arg(long, value_name = "AMOUNT", value_parser = bare_numbers::amount)]
    pub max_vram: Option<Amount>,
    /// Rates this close to the fastest tie with it [default: 2%]
    #[arg(long, value_name = "PERCENT", value_parser = bare_numbers::share)]
    pub tolerance: Option<f64>,
    /// Your present setting, to give the gain over it [default: the script's own]
    #[arg(long, value_name = "BATCH,WORKERS", value_parser = parse::cell, hide_short_help = true)]
    pub baseline: Option<Cell>,
    /// What the machine costs, to give the cost of an epoch
    #[arg(long, value_name = "PRICE", alias = "price", value_parser = price, hide_short_help = true)]
    pub price_per_hour: Option<f64>,
}

#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Batch sizes: 8..256 doubles; also 48,96 and 32..128:32
    #[arg(long, value_name = "LIST", aliases = BATCH_ALIASES, value_parser = parse::batch_list, allow_negative_numbers = true)]
    pub batch: Option<List>,
    /// Loader workers: 0..8 is every whole number; the same lists and steps
    #[arg(long, value_name = "LIST", aliases = ["num-workers", "num_workers"], value_parser = parse::workers_list, allow_negative_numbers = true)]
    pub workers: Option<List>,
    /// A further axis: a {NAME} placeholder, or a setting of the worker or DataLoader
    #[arg(long, value_name = "NAME=A,B", value_parser = parse::axis)]
    pub axis: Vec<(String, Vec<String>)>,
    /// Keep N samples in each optimizer step by accumulating gradients, or `free` to let that change [default: kept if the script accumulates]
    #[arg(long, value_name = "N", value_parser = EffectiveBatch::parse, hide_short_help = true)]
    pub effective_batch: Option<EffectiveBatch>,
    /// The run folder [default: under runs/, named for the job]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// What to print on stdout [default: table]
    #[arg(long, value_name = "F", ignore_case = true)]
    pub format: Option<Format>,
    /// Print all that was measured, and not only one screen
    #[arg(long)]
    pub details: bool,
    /// End after this long with the best so far: 30m or 8h
    #[arg(long, value_name = "TIME", value_parser = parse::seconds)]
    pub budget: Option<f64>,
    /// The most that one start of the job may take: 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = parse::seconds)]
    pub timeout: Option<f64>,
    /// End a job that makes no step for this long [default: judged by what it is doing]
    #[arg(long, value_name = "TIME", value_parser = parse::seconds, hide_short_help = true)]
    pub stall_timeout: Option<f64>,
    /// Warm up for a fixed number of steps
    #[arg(long, value_name = "N", alias = "warmup_steps", hide_short_help = true)]
    pub warmup_steps: Option<u64>,
    /// Measure a fixed number of steps
    #[arg(long, value_name = "N", alias = "measure_steps", value_parser = clap::value_parser!(u64).range(1..), hide_short_help = true)]
    pub measure_steps: Option<u64>,
    /// How often to measure the leading settings again; `tune` also compares that many times as long [default: 2, and 1 for `tune`]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=100), hide_short_help = true)]
    pub confirm: Option<u32>,
    /// Also try bf16, TF32, channels-last, torch.compile and more, and check that the maths holds
    #[arg(long)]
    pub speedups: bool,
    /// Run the best setting for this long, and take a safer one if it fails
    #[arg(long, value_name = "TIME", value_parser = parse::seconds)]
    pub soak: Option<f64>,
    /// Recommend a setting without trying its worst batch, last batch, evaluation and next epoch
    #[arg(long, hide_short_help = true)]
    pub no_checks: bool,
    /// The most that those checks may take [default: 12s, or 8 steps]
    #[arg(long, value_name = "TIME", value_parser = parse::seconds, hide_short_help = true)]
    pub check_time: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub ranking: RankingOptions,
    /// Stop a job that uses more host memory: 50% or 32G [default: most of what is free]
    #[arg(long, value_name = "AMOUNT", value_parser = bare_numbers::amount, hide_short_help = true)]
    pub max_ram: Option<Amount>,
    /// Run settings that an earlier OOM rules out
    #[arg(long, hide_short_help = true)]
    pub no_prune: bool,
    /// Whether the job is training or inference [default: told from what it does]
    #[arg(long, value_parser = PossibleValuesParser::new(["training", "inference"]).try_map(|it| it.parse::<Kind>()), hide_possible_values = true, hide_short_help = true)]
    pub kind: Option<Kind>,
    /// Let the job really write its files and use experiment trackers
    #[arg(long, hide_short_help = true)]
    pub no_protect: bool,
    /// Start a new interpreter for every start of a Python job
    #[arg(long, hide_short_help = true)]
    pub no_fork: bool,
    /// Keep the scratch folder of each start
    #[arg(long, hide_short_help = true)]
    pub keep_scratch: bool,
    /// Run failed settings again
    #[arg(long)]
    pub retry_failed: bool,
    /// Start afresh; the folder's results move to earlier/ inside it
    #[arg(long, conflicts_with = "accept_changes", hide_short_help = true)]
    pub fresh: bool,
    /// Keep the folder's results although the job or the hardware has changed
    #[arg(long, hide_short_help = true)]
    pub accept_changes: bool,
    /// The worker's model: convnet, resnet18, resnet50, gpt or a TorchScript file
    #[arg(long, hide_short_help = true)]
    pub model: Option<String>,
    /// The worker's data: a folder of class folders, or a token file
    #[arg(long, value_name = "PATH", hide_short_help = true)]
    pub data: Option<String>,
    /// The worker's precision: bf16, fp16 or fp32
    #[arg(long, value_name = "P", hide_short_help = true)]
    pub precision: Option<String>,
    /// Tokens in each of the worker's samples
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub seq_len: Option<String>,
    /// Any setting of the worker, such as precision=fp16
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting, hide_short_help = true)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    #[serde(flatten)]
    pub ladder: LadderOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub cluster: ClusterOptions,
}

pub fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty())
        .ok_or("write KEY=VALUE, such as precision=bf16")?;
    Ok((key.trim().replace('-', "_"), value.trim().to_owned()))
}

fn price(text: &str) -> Result<f64, String> {
    let price = text
        .trim_matches(|c: char| "$€£ ".contains(c))
        .parse::<f64>()
        .ok();
    price
        .filter(|price| price.is_finite() && *price >= 0.0)
        .ok_or_else(|| "write a number with a decimal point, such as 2.49".into())
}

impl RankingOptions {
    pub fn apply(&self, plan: &mut Plan) {
        plan.max_vram = self.max_vram.unwrap_or(plan.max_vram);
        plan.tolerance = self.tolerance.unwrap_or(plan.tolerance);
        plan.baseline = self.baseline.clone().or(plan.baseline.take());
        plan.price_per_hour = self.price_per_hour.or(plan.price_per_hour);
    }
}

impl Options {
    /// The options that this layer sets, by name.
    pub fn given(&self) -> Map<String, Value> {
        let Value::Object(mut all) = serde_json::json!(self) else {
            unreachable!("options are a struct")
        };
        all.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        all
    }

    /// These options, with `lower` filling in what they leave open.
    pub fn over(self, lower: Self) -> Self {
        let (axis, set) = (
            [&lower.axis[..], &self.axis].concat(),
            [&lower.set[..], &self.set].concat(),
        );
        // The last of two flags wins with sbatch too. Each is kept once, however often a run is resumed.
        let mut sbatch = lower.cluster.sbatch.clone();
        sbatch.retain(|flag| !self.cluster.sbatch.contains(flag));
        sbatch.extend(self.cluster.sbatch.iter().cloned());
        let mut merged = lower.given();
        merged.extend(self.given());
        let merged: Self =
            serde_json::from_value(merged.into()).expect("options read back what they wrote");
        Self {
            axis,
            set,
            cluster: ClusterOptions {
                sbatch,
                ..merged.cluster
            },
            ..merged
        }
    }

    /// Makes paths absolute, as seen from `base`, and folds `--model` and its like into the worker's settings.
    pub fn anchored(mut self, base: &Path) -> orchestrate_common::error::Result<Self> {
        self.out = self
            .out
            .map(|out| paths::absolute(base, &out))
            .transpose()?;
        let named = [
            ("model", self.model.take()),
            ("data", self.data.take()),
            ("precision", self.precision.take()),
            ("seq_len", self.seq_len.take()),
        ];
        self.set.extend(
            named
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );
        for (key, value) in &mut self.set {
            // Both also take plain words, such as `resnet50`.
            let is_path = value.contains(['/', '.']) || key == "data" && base.join(&value).exists();
            if matches!(key.as_str(), "model" | "data") && is_path {
                *value = paths::absolute(base, Path::new(value))?
                    .to_string_lossy()
                    .into_owned();
            }
        }
        Ok(self)
    }

    /// Without the options that speak of one invocation only, and which `resume` must not repeat.
    pub fn lasting(self) -> Self {
        Self {
            out: None,
            format: None,
            details: false,
            budget: None,
            retry_failed: false,
            fresh: false,
            accept_changes: false,
            ..self
        }
    }
}

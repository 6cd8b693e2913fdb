//! Reads the job's settings from a TOML file and `--set`. An error names the key and where it came from.

use std::fs;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::failure::Failure;

/// Every setting. `docs/reference/worker.md` gives their meanings and defaults.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    pub model: ModelChoice,
    pub data: DataChoice,
    pub input: Option<Input>,
    pub device: DeviceChoice,
    pub precision: Option<Precision>,
    pub optimizer: OptimizerChoice,
    pub lr: f64,
    pub weight_decay: f64,
    pub accumulate: Option<NonZeroU16>,
    pub prefetch: NonZeroU16,
    pub channels_last: bool,
    pub cudnn_benchmark: bool,
    pub threads: Option<NonZeroU16>,
    pub vram_limit_mb: Option<NonZeroU32>,
    pub image_size: Option<NonZeroU16>,
    pub classes: Option<NonZeroU32>,
    pub samples: Option<NonZeroU32>,
    pub seq_len: NonZeroU32,
    pub layers: NonZeroU16,
    pub width: NonZeroU32,
    pub heads: NonZeroU16,
    pub vocab: NonZeroU32,
    pub token_bytes: u8,
}

impl Default for Settings {
    fn default() -> Self {
        let short = |n| NonZeroU16::new(n).expect("no default is 0");
        let long = |n| NonZeroU32::from(short(n));
        Self {
            model: ModelChoice::Convnet,
            data: DataChoice::Generated,
            input: None,
            device: DeviceChoice::Auto,
            precision: None,
            optimizer: OptimizerChoice::Adamw,
            lr: 1e-3,
            weight_decay: 0.01,
            accumulate: None,
            prefetch: short(2),
            channels_last: true,
            cudnn_benchmark: false,
            threads: None,
            vram_limit_mb: None,
            image_size: None,
            classes: None,
            samples: None,
            seq_len: long(1024),
            layers: short(12),
            width: long(768),
            heads: short(12),
            vocab: long(50304),
            token_bytes: 2,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelChoice {
    Convnet,
    Resnet18,
    Resnet50,
    Gpt,
    /// Takes batches and trains nothing, which shows the loader's own ceiling.
    None,
    #[serde(untagged)]
    TorchScript(PathBuf),
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DataChoice {
    Generated,
    /// One batch that stays on the device, which shows the model's own ceiling.
    Device,
    #[serde(untagged)]
    Path(PathBuf),
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    Images,
    Tokens,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    Auto,
    Cuda,
    Cpu,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    Bf16,
    Fp16,
    Fp32,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerChoice {
    Adamw,
    Sgd,
}

impl Settings {
    /// The defaults, then the file, then each `KEY=VALUE` in turn.
    pub(crate) fn read(file: Option<&Path>, assignments: &[String]) -> Result<Self> {
        let mut table = Table::new();
        if let Some(file) = file {
            table = read_file(file)?;
        }
        for assignment in assignments {
            let (key, value) = parse_assignment(assignment)?;
            check(key, &value, "--set")?;
            table.insert(key.to_owned(), value);
        }
        Ok(table.try_into()?)
    }
}

fn read_file(file: &Path) -> Result<Table> {
    let source = file.display().to_string();
    let text = fs::read_to_string(file).map_err(|error| {
        Failure::config(
            format!("cannot read {source}: {error}"),
            "give -c the path of a TOML file",
        )
    })?;
    let text = text.trim_start_matches('\u{feff}');
    let mut table: Table = toml::from_str(text).map_err(|error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = 1 + text
            .bytes()
            .take(before)
            .filter(|&byte| byte == b'\n')
            .count();
        Failure::config(
            format!("{source}, line {line}: {}", error.message()),
            "the file must be TOML, with lines such as model = \"resnet50\"",
        )
    })?;
    if let Some(Value::Table(worker)) = table.get("worker") {
        table = worker.clone();
    }
    let folder = file.parent().unwrap_or(Path::new(""));
    for (key, value) in &mut table {
        let alone = check(key, value, &source)?;
        if let (ModelChoice::TorchScript(path), _) | (_, DataChoice::Path(path)) =
            (alone.model, alone.data)
        {
            *value = Value::String(folder.join(path).to_string_lossy().into_owned());
        }
    }
    Ok(table)
}

fn parse_assignment(assignment: &str) -> Result<(&str, Value), Failure> {
    let (key, text) = assignment.split_once('=').ok_or_else(|| {
        let hint = "write KEY=VALUE, as in --set precision=fp32";
        Failure::config(format!("--set {assignment} has no value"), hint)
    })?;
    let key = key.trim();
    // A path may look like a number or a date.
    if matches!(key, "model" | "data") {
        return Ok((key, text.into()));
    }
    Ok((key, text.parse().unwrap_or_else(|_| text.into())))
}

/// Checks one setting by itself, so that an error can name it. Returns the defaults with just that change.
fn check(key: &str, value: &Value, source: &str) -> Result<Settings> {
    let defaults = serde_json::to_value(Settings::default())?;
    let known: Vec<&str> = defaults
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.as_str())
        .collect();
    if !known.contains(&key) {
        let hint = match nearest(key, &known) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the settings are {}", known.join(", ")),
        };
        Err(Failure::config(
            format!("{source}: unknown setting `{key}`"),
            hint,
        ))?;
    }
    let invalid = |reason: &str| {
        Failure::config(
            format!("{source}: {key} = {value}: {reason}"),
            format!("correct `{key}`, or leave it out to get its default"),
        )
    };
    if matches!(key, "model" | "data") && value.as_str().is_none_or(str::is_empty) {
        Err(invalid("expected a name or a path"))?;
    }
    let alone: Settings = Table::from_iter([(key.to_owned(), value.clone())])
        .try_into()
        .map_err(
            |error| match error.message().split_once("expected a nonzero") {
                Some(_) => invalid("expected a whole number above 0, and not a huge one"),
                None => invalid(error.message()),
            },
        )?;
    if ![alone.lr, alone.weight_decay]
        .iter()
        .all(|x| x.is_finite() && *x >= 0.0)
    {
        Err(invalid("expected a finite number, 0 or more"))?;
    }
    if ![1, 2, 4].contains(&alone.token_bytes) {
        Err(invalid("expected 1, 2 or 4"))?;
    }
    Ok(alone)
}

/// The choice that `word` is most likely a misspelling of.
fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    choices
        .iter()
        .map(|choice| (strsim::jaro_winkler(word, choice), *choice))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, choice)| choice)
}

//! From the arguments of `estimate` and the worker's settings to the job that they describe.

use std::collections::BTreeMap;

use itertools::Itertools;
use orchestrate_common::error::{Error, Result};
use orchestrate_core::estimate::{Images, Network, Precision, Recipe, Transformer};

use super::args::EstimateArgs;
use crate::settings::spelling::nearest;
use crate::settings::{config, paths};

/// The worker's settings that change its memory.
const KEYS: [&str; 10] = [
    "model",
    "precision",
    "optimizer",
    "image_size",
    "classes",
    "seq_len",
    "vocab",
    "layers",
    "width",
    "heads",
];

const PRECISIONS: [(&str, Precision); 5] = [
    ("fp32", Precision::Fp32),
    ("bf16", Precision::Mixed),
    ("fp16", Precision::Mixed),
    ("pure-bf16", Precision::Half),
    ("pure-fp16", Precision::Half),
];
/// With the values that each keeps for a parameter.
const OPTIMIZERS: [(&str, u32); 5] = [
    ("adamw", 2),
    ("adam", 2),
    ("sgd", 1),
    ("rmsprop", 1),
    ("plain-sgd", 0),
];

fn unknown<'a>(what: &str, word: &str, known: impl Iterator<Item = &'a str> + Clone) -> Error {
    let hint = match nearest(word, known.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("choose from {}", known.format(", ")),
    };
    Error::input(format!("`estimate` knows no {what} `{word}`"), hint)
}

/// Remembers the values that were used, defaults included, so that the report can name them.
struct Described {
    given: BTreeMap<String, String>,
    used: BTreeMap<String, String>,
}

impl Described {
    fn word(&mut self, key: &str, usual: &str) -> String {
        let word = self
            .given
            .get(key)
            .map_or(usual.into(), |word| word.to_lowercase());
        self.used.insert(key.into(), word.clone());
        word
    }

    fn size(&mut self, key: &str, usual: u32) -> Result<u32> {
        let word = self.word(key, &usual.to_string());
        let size = word.parse().ok().filter(|&size| size > 0);
        size.ok_or_else(|| {
            Error::input(format!("{key} is `{word}`"), "write a whole number above 0")
        })
    }

    fn choice<T: Copy>(&mut self, key: &str, usual: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.word(key, usual);
        let found = choices.iter().find(|(name, _)| *name == word);
        found
            .map(|&(_, value)| value)
            .ok_or_else(|| unknown(key, &word, choices.iter().map(|(name, _)| *name)))
    }

    fn images(&mut self, side: u32) -> Result<Images> {
        Ok(Images {
            side: self.size("image_size", side)?,
            classes: self.size("classes", 10)?,
        })
    }

    /// The defaults are the worker's.
    fn built_in(&mut self) -> Result<Network> {
        Ok(match self.word("model", "").as_str() {
            "convnet" => Network::Convnet(self.images(64)?),
            "resnet18" => Network::Resnet18(self.images(224)?),
            "resnet50" => Network::Resnet50(self.images(224)?),
            "gpt" => Network::Gpt(Transformer {
                layers: self.size("layers", 12)?,
                width: self.size("width", 768)?,
                vocab: self.size("vocab", 50304)?,
                seq_len: self.size("seq_len", 1024)?,
            }),
            "" => Err(Error::input(
                "there is nothing to estimate",
                "give --model, --parameters, --input with --hidden and --vocab, or a run folder",
            ))?,
            other => {
                let error = unknown(
                    "model",
                    other,
                    ["convnet", "resnet18", "resnet50", "gpt"].into_iter(),
                );
                Err(Error {
                    hint: format!(
                        "{}\n      `orchestrate vram` measures any other",
                        error.hint
                    ),
                    ..error
                })?
            }
        })
    }
}

/// The job, and the settings that it was made from.
pub fn recipe(args: &EstimateArgs) -> Result<(Recipe, BTreeMap<String, String>)> {
    if let Some((key, _)) = args
        .set
        .iter()
        .find(|(key, _)| !KEYS.contains(&key.as_str()))
    {
        return Err(unknown("setting", key, KEYS.into_iter()));
    }
    let path = paths::config_path(args.config.as_deref())?;
    let config = path
        .as_deref()
        .map(config::read)
        .transpose()?
        .unwrap_or_default();
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let flags = [
        ("model", args.model.clone()),
        ("precision", args.precision.clone()),
        ("optimizer", args.optimizer.clone()),
        ("seq_len", number(args.seq_len)),
        ("vocab", number(args.vocab)),
        ("classes", number(args.vocab)),
        ("models", number(args.models)),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let given = config
        .options
        .set
        .into_iter()
        .chain(args.set.iter().cloned())
        .chain(flags)
        .collect();
    let mut job = Described {
        given,
        used: BTreeMap::new(),
    };

    let network = match (args.parameters, args.input) {
        (Some(count), _) => Network::Parameters {
            count,
            seq_len: job.size("seq_len", 1024)?,
            vocab: job.size("vocab", 50304)?,
        },
        (None, Some(input)) => {
            let widths: Vec<u32> = [input]
                .into_iter()
                .chain(args.hidden.iter().copied())
                .chain(args.vocab)
                .collect();
            job.word("widths", &widths.iter().join(","));
            Network::Dense {
                widths,
                positions: job.size("seq_len", 1)?,
            }
        }
        (None, None) => job.built_in()?,
    };
    let precision = job.choice("precision", "bf16", &PRECISIONS)?;
    let moments = job.choice("optimizer", "adamw", &OPTIMIZERS)?;
    Ok((
        Recipe {
            network,
            precision,
            moments,
            models: job.size("models", 1)?,
        },
        job.used,
    ))
}

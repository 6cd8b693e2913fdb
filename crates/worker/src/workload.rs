//! Pairs the built-in model that the settings name with data that it can read.

use std::sync::Arc;

use anyhow::Result;
use tch::{Kind, Reduction, Tensor};

use crate::data::{Batch, Dataset, GeneratedTokens, Images, Resident, TokenFile};
use crate::failure::Failure;
use crate::job::{Job, Loss};
use crate::models::{self, Forward, Normalise};
use crate::settings::{DataChoice, Input, ModelChoice, Settings};
use crate::setup::Setup;

/// The target that cross-entropy ignores. No built-in dataset yields it.
const NO_LABEL: i64 = -100;

/// Builds the job that the `model` and `data` settings describe.
pub fn built_in(setup: &Setup) -> Result<Job> {
    let settings = setup.settings;
    let (dataset, labels, normalise) = match input(settings)? {
        Input::Images => {
            let size = image_size(settings);
            let (dataset, classes) = images(setup, size)?;
            let normalise = Normalise::new(size, setup.vars.device(), settings.channels_last);
            (dataset, classes, Some(normalise))
        }
        Input::Tokens => (tokens(setup)?, settings.vocab.get(), None),
    };
    let labels = i64::from(labels);
    let loss = models::build(&setup.vars, settings, labels)?
        .map(|forward| cross_entropy(forward, normalise, labels));
    Ok(Job { dataset, loss })
}

fn input(settings: &Settings) -> Result<Input, Failure> {
    let of_model = match settings.model {
        ModelChoice::Convnet | ModelChoice::Resnet18 | ModelChoice::Resnet50 => Some(Input::Images),
        ModelChoice::Gpt => Some(Input::Tokens),
        ModelChoice::None | ModelChoice::TorchScript(_) => None,
    };
    let of_data = match &settings.data {
        DataChoice::Generated | DataChoice::Device => None,
        DataChoice::Path(path) => {
            let found = path.metadata().map_err(|error| {
                Failure::config(
                    format!("cannot open the data at {}: {error}", path.display()),
                    "set data to a folder of class folders, a token file, `generated` or `device`",
                )
            })?;
            Some(if found.is_dir() {
                Input::Images
            } else {
                Input::Tokens
            })
        }
    };
    let claims = [
        ("model", of_model),
        ("data", of_data),
        ("input", settings.input),
    ];
    let claim = |wanted| claims.iter().find(|(_, input)| *input == Some(wanted));
    match (claim(Input::Images), claim(Input::Tokens)) {
        (Some((images, _)), Some((tokens, _))) => Err(Failure::config(
            format!("the `{images}` setting means images, but the `{tokens}` setting means tokens"),
            "convnet and the ResNets take a folder of class folders; gpt takes a token file",
        )),
        (None, Some(_)) => Ok(Input::Tokens),
        (_, None) => Ok(Input::Images),
    }
}

fn image_size(settings: &Settings) -> u16 {
    let usual = match settings.model {
        ModelChoice::Convnet => 64,
        _ => 224,
    };
    settings.image_size.map_or(usual, u16::from)
}

/// The dataset, and how many classes the model must tell apart.
fn images(setup: &Setup, size: u16) -> Result<(Arc<dyn Dataset>, u32)> {
    let asked = setup.settings.classes.map(u32::from);
    let generated_classes = asked.unwrap_or(10);
    let images = match &setup.settings.data {
        DataChoice::Device => {
            return Ok((
                Arc::new(Resident::images(setup, size, generated_classes)),
                generated_classes,
            ));
        }
        DataChoice::Generated => Images::generated(setup, size, generated_classes)?,
        DataChoice::Path(path) => Images::folder(path, size)?,
    };
    let found = images.classes();
    let classes = asked.unwrap_or(found);
    if classes < found {
        Err(Failure::config(
            format!("classes is {classes}, but {} has {found}", images.name()),
            "raise classes, or leave it out",
        ))?;
    }
    Ok((Arc::new(images), classes))
}

fn tokens(setup: &Setup) -> Result<Arc<dyn Dataset>> {
    let settings = setup.settings;
    Ok(match &settings.data {
        DataChoice::Device => Arc::new(Resident::tokens(setup)),
        DataChoice::Generated => Arc::new(GeneratedTokens::new(setup)),
        DataChoice::Path(path) => Arc::new(TokenFile::open(path, settings)?),
    })
}

fn cross_entropy(forward: Forward, normalise: Option<Normalise>, labels: i64) -> Loss {
    Box::new(move |Batch { inputs, targets }| {
        let logits = match &normalise {
            Some(normalise) if inputs.kind() == Kind::Uint8 => forward(&normalise.apply(inputs))?,
            _ => forward(inputs)?,
        };
        // On a GPU a label that is out of range is an assertion in a kernel, with no useful text.
        let (shape, mut wanted) = (logits.size(), targets.size());
        match shape.split_last() {
            Some((&width, rest)) if rest == wanted && width >= labels => {
                // The same operation as PyTorch's, where tch's helper first copies all logits to fp32.
                let (logits, targets) = (logits.reshape([-1, width]), targets.reshape([-1]));
                Ok(logits.f_cross_entropy_loss::<Tensor>(
                    &targets,
                    None,
                    Reduction::Mean,
                    NO_LABEL,
                    0.0,
                )?)
            }
            _ => {
                wanted.push(labels);
                Err(Failure::config(
                    format!("the model returns shape {shape:?}, but this data needs {wanted:?}"),
                    "return one logit per class or token; `classes` and `vocab` set how many there are",
                ))?
            }
        }
    })
}

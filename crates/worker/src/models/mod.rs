//! The built-in models. Each maps a batch of inputs to logits, in training mode.

mod convnet;
mod gpt;
mod normalise;
mod script;

use anyhow::Result;
use tch::nn::{self, ModuleT};
use tch::{Tensor, vision::resnet};

use crate::settings::{ModelChoice, Settings};
pub use normalise::Normalise;

pub type Forward = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

/// The model that the settings name, with `labels` outputs. None for `model = "none"`.
pub fn build(vars: &nn::Path, settings: &Settings, labels: i64) -> Result<Option<Forward>> {
    Ok(Some(match &settings.model {
        ModelChoice::Convnet => training(convnet::new(vars, labels)),
        ModelChoice::Resnet18 => training(resnet::resnet18(vars, labels)),
        ModelChoice::Resnet50 => training(resnet::resnet50(vars, labels)),
        ModelChoice::Gpt => training(gpt::Gpt::new(vars, settings)?),
        ModelChoice::TorchScript(path) => {
            let module = script::load(vars, path)?;
            Box::new(move |inputs| Ok(module.forward_ts(&[inputs])?))
        }
        ModelChoice::None => return Ok(None),
    }))
}

fn training(model: impl ModuleT + 'static) -> Forward {
    Box::new(move |inputs| Ok(model.forward_t(inputs, true)))
}

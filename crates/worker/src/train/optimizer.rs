//! Fused AdamW and SGD: one update for all parameters in a few kernels, where tch's take several for each.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::scaler::Scaler;
use crate::failure::Failure;
use crate::settings::{OptimizerChoice, Precision, Settings};
use crate::torch::Backend;
use crate::torch::shim::{self, TensorList};

pub struct Optimizer {
    params: TensorList,
    state: State,
    scaler: Option<Scaler>,
    lr: f64,
    weight_decay: f64,
}

enum State {
    /// The count of updates stays on the device, since only the device knows which were skipped.
    AdamW {
        moments: [TensorList; 2],
        updates: Tensor,
    },
    Sgd {
        velocities: TensorList,
    },
}

impl Optimizer {
    pub fn new(params: Vec<Tensor>, settings: &Settings, backend: Backend) -> Result<Self> {
        if params.is_empty() {
            Err(Failure::config(
                "the model has no parameters to train",
                "do not freeze a TorchScript model; in Rust, create the variables under `setup.vars`",
            ))?;
        }
        let params = TensorList::new(params);
        let state = match settings.optimizer {
            OptimizerChoice::Adamw => State::AdamW {
                moments: [params.zeros_like(), params.zeros_like()],
                updates: Tensor::zeros([0; 0], (Kind::Float, backend.device())),
            },
            OptimizerChoice::Sgd => State::Sgd {
                velocities: params.zeros_like(),
            },
        };
        Ok(Self {
            params,
            state,
            scaler: (backend.precision == Precision::Fp16).then(|| Scaler::new(backend.device())),
            lr: settings.lr,
            weight_decay: settings.weight_decay,
        })
    }

    /// Adds this loss's gradients to those of the step.
    pub fn backward(&self, loss: &Tensor) -> Result<()> {
        match &self.scaler {
            Some(scaler) => scaler.scale(loss).f_backward()?,
            None => loss.f_backward()?,
        }
        Ok(())
    }

    /// Updates the parameters, and frees the gradients.
    pub fn step(&mut self) -> Result<()> {
        let Self {
            params,
            lr,
            weight_decay,
            ..
        } = self;
        let overflowed = self
            .scaler
            .as_mut()
            .map(|scaler| scaler.unscale(params))
            .transpose()?;
        match &mut self.state {
            State::AdamW { moments, updates } => {
                *updates += 1.0;
                shim::adamw(params, moments, updates, *lr, *weight_decay, overflowed)?;
                if let Some(overflowed) = overflowed {
                    *updates -= overflowed;
                }
            }
            State::Sgd { velocities } => {
                shim::sgd(params, velocities, *lr, *weight_decay, overflowed)?
            }
        }
        shim::drop_gradients(params)
    }
}

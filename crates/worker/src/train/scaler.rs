//! Dynamic loss scaling, which keeps fp16 gradients from vanishing. It all happens on the device.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use crate::torch::shim::{self, TensorList};

const FIRST_SCALE: f64 = 65536.0;

pub struct Scaler {
    scale: Tensor,
    good_steps: Tensor,
    overflowed: Tensor,
}

impl Scaler {
    pub fn new(device: Device) -> Self {
        let number = |value: f64, kind| Tensor::full([0; 0], value, (kind, device));
        Self {
            scale: number(FIRST_SCALE, Kind::Float),
            good_steps: number(0.0, Kind::Int),
            overflowed: number(0.0, Kind::Float),
        }
    }

    pub fn scale(&self, loss: &Tensor) -> Tensor {
        loss * &self.scale
    }

    /// Restores the gradients' true size, and picks the next scale. Returns 1 if the update must be skipped.
    pub fn unscale(&mut self, params: &TensorList) -> Result<&Tensor> {
        shim::unscale(params, &self.scale, &mut self.overflowed)?;
        shim::update_scale(&mut self.scale, &mut self.good_steps, &self.overflowed)?;
        Ok(&self.overflowed)
    }
}

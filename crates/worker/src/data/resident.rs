//! One random batch that stays on the device, so that a step costs nothing but the model.

use std::sync::Mutex;

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{Batch, Dataset, Loading};
use crate::setup::Setup;

pub struct Resident {
    batch: Mutex<Batch>,
    samples: usize,
}

impl Resident {
    fn new(setup: &Setup, inputs: Tensor, targets: Tensor) -> Self {
        Self {
            batch: Mutex::new(Batch { inputs, targets }),
            samples: setup.generated_samples(),
        }
    }

    pub fn images(setup: &Setup, size: u16, classes: u32) -> Self {
        let (count, size) = (setup.batch_size as i64, i64::from(size));
        let device = setup.vars.device();
        let pixels = Tensor::randn([count, size, size, 3], (Kind::Float, device));
        let mut inputs = pixels.permute([0, 3, 1, 2]);
        if !setup.settings.channels_last {
            inputs = inputs.contiguous();
        }
        let targets = Tensor::randint(classes.into(), [count], (Kind::Int64, device));
        Self::new(setup, inputs, targets)
    }

    pub fn tokens(setup: &Setup) -> Self {
        let shape = [setup.batch_size as i64, setup.settings.seq_len.get().into()];
        let vocab = setup.settings.vocab.get().into();
        let ids = || Tensor::randint(vocab, shape, (Kind::Int64, setup.vars.device()));
        Self::new(setup, ids(), ids())
    }
}

impl Dataset for Resident {
    fn size(&self) -> usize {
        self.samples
    }

    fn load(&self, _: &[usize], _: &mut Loading) -> Result<Batch> {
        let batch = self.batch.lock().expect("cloning a handle does not panic");
        Ok(Batch {
            inputs: batch.inputs.shallow_clone(),
            targets: batch.targets.shallow_clone(),
        })
    }
}

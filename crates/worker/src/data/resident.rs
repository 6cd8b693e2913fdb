//! One random batch that stays on the device, so that a step costs nothing but the model.

use std::sync::Mutex;

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{Batch, Dataset, Loading, generated_size};
use crate::job::Setup;

pub struct Resident {
    batch: Mutex<Batch>,
    samples: usize,
}

impl Resident {
    fn new(setup: &Setup, batch: Batch) -> Self {
        Self {
            batch: Mutex::new(batch),
            samples: generated_size(setup),
        }
    }

    pub fn images(setup: &Setup, size: u16, classes: u32) -> Self {
        let (count, size, device) = (
            setup.batch_size as i64,
            i64::from(size),
            setup.vars.device(),
        );
        let inputs =
            Tensor::randn([count, size, size, 3], (Kind::Float, device)).permute([0, 3, 1, 2]);
        Self::new(
            setup,
            Batch {
                inputs: if setup.settings.channels_last {
                    inputs
                } else {
                    inputs.contiguous()
                },
                targets: Tensor::randint(classes.into(), [count], (Kind::Int64, device)),
            },
        )
    }

    pub fn tokens(setup: &Setup) -> Self {
        let shape = [setup.batch_size as i64, setup.settings.seq_len.get().into()];
        let vocab = setup.settings.vocab.get().into();
        let ids = || Tensor::randint(vocab, shape, (Kind::Int64, setup.vars.device()));
        Self::new(
            setup,
            Batch {
                inputs: ids(),
                targets: ids(),
            },
        )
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

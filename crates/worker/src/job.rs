//! What a worker trains: a dataset, and the loss of a batch.

use std::sync::Arc;

use anyhow::Result;
use tch::Tensor;

use crate::data::{Batch, Dataset};

pub(crate) type Loss = Box<dyn FnMut(&Batch) -> Result<Tensor>>;

/// A dataset, and the model that learns from it.
pub struct Job {
    pub(crate) dataset: Arc<dyn Dataset>,
    /// None when only the loader is measured.
    pub(crate) loss: Option<Loss>,
}

impl Job {
    /// `loss` gets a batch that is on the device, runs under autocast, and returns the batch's mean loss.
    pub fn new(
        dataset: impl Dataset + 'static,
        loss: impl FnMut(&Batch) -> Result<Tensor> + 'static,
    ) -> Self {
        Self {
            dataset: Arc::new(dataset),
            loss: Some(Box::new(loss)),
        }
    }
}

//! What a job is built from.

use tch::nn;

use crate::settings::Settings;

/// What the function that builds a [`Job`](crate::Job) is given.
#[non_exhaustive]
pub struct Setup<'a> {
    /// Create the model's variables here. They are then on the right device, and the optimizer trains them.
    pub vars: nn::Path<'a>,
    pub settings: &'a Settings,
    pub batch_size: usize,
}

impl Setup<'_> {
    /// The size that generated data claims. Unless `samples` is set, no batch is too large for it.
    pub(crate) fn generated_samples(&self) -> usize {
        match self.settings.samples {
            Some(samples) => samples.get() as usize,
            None => self.batch_size.max(1 << 20),
        }
    }
}

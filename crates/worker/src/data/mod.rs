//! Datasets, and the loader that turns them into an endless stream of batches.

mod crop;
mod decode;
mod folder;
mod images;
mod loader;
mod order;
mod patterns;
mod resident;
mod tokens;

use anyhow::{Context, Result};
use tch::Tensor;
use tch::kind::Element;

use crate::torch::Backend;
pub use images::Images;
pub use loader::Loader;
pub use order::Order;
pub use resident::Resident;
pub use tokens::{GeneratedTokens, TokenFile};

/// Samples, stacked along the first dimension.
pub struct Batch {
    pub inputs: Tensor,
    pub targets: Tensor,
}

/// Samples that can be read in any order, by several threads at once.
pub trait Dataset: Send + Sync {
    /// The number of samples.
    fn size(&self) -> usize;

    /// Reads these samples into one batch. The worker moves it to the device.
    fn load(&self, indices: &[usize], loading: &mut Loading) -> Result<Batch>;

    /// What messages call it.
    fn name(&self) -> String {
        "the dataset".to_owned()
    }
}

/// What a dataset is lent while it loads one batch.
pub struct Loading {
    /// For augmentation. It follows the seed and the batch's number, whichever thread loads the batch.
    pub rng: fastrand::Rng,
    backend: Backend,
}

impl Loading {
    /// A tensor whose every element `fill` must write. With a GPU it is in reused pinned memory, which saves a copy.
    pub fn tensor<T: Element + bytemuck::Pod>(
        &mut self,
        shape: &[usize],
        fill: impl FnOnce(&mut [T], &mut fastrand::Rng) -> Result<()>,
    ) -> Result<Tensor> {
        let bytes = shape
            .iter()
            .try_fold(size_of::<T>(), |bytes, &side| bytes.checked_mul(side))
            .and_then(|bytes| i64::try_from(bytes).ok())
            .filter(|&bytes| bytes > 0)
            .with_context(|| format!("a batch cannot have shape {shape:?}"))?;
        let buffer = self.backend.host_bytes(bytes)?;
        // SAFETY: nothing else refers to the new buffer, libtorch aligns it for any element, and any bits are a `Pod`.
        let elements = unsafe {
            std::slice::from_raw_parts_mut(
                buffer.data_ptr().cast(),
                bytes as usize / size_of::<T>(),
            )
        };
        fill(elements, &mut self.rng)?;
        let shape: Vec<i64> = shape.iter().map(|&side| side as i64).collect();
        Ok(buffer.f_view_dtype(T::KIND)?.f_view(&shape[..])?)
    }
}

//! Labelled images, from class folders or generated. Either way, every sample is really decoded.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;

use super::decode::Decoder;
use super::{Batch, Dataset, Loading, folder, patterns};
use crate::failure::{self, Failure};
use crate::setup::Setup;

/// Enough different files to learn from, and few enough to draw at every start.
const GENERATED_FILES: usize = 20;

/// Yields `[N, size, size, 3]` bytes, for [`Normalise`](crate::Normalise), and `[N]` labels.
pub struct Images {
    name: String,
    /// With their labels. Generated files stand for many samples each.
    files: Vec<(ImageFile, u32)>,
    samples: usize,
    image_size: u16,
}

enum ImageFile {
    OnDisk(PathBuf),
    InMemory(Vec<u8>),
}

impl Images {
    /// The JPEG and PNG files in the class folders under `root`.
    pub fn folder(root: &Path, image_size: u16) -> Result<Self> {
        let list = folder::list(root)?;
        let on_disk = |(path, label)| (ImageFile::OnDisk(path), label);
        Ok(Self {
            name: root.display().to_string(),
            samples: list.len(),
            files: list.into_iter().map(on_disk).collect(),
            image_size,
        })
    }

    /// JPEG files that are drawn now and kept in memory, in at most `classes` classes.
    pub(crate) fn generated(setup: &Setup, image_size: u16, classes: u32) -> Result<Self> {
        let mut rng = Rng::with_seed(0);
        let mut files = Vec::new();
        for label in (0..classes).cycle().take(GENERATED_FILES) {
            let jpeg = patterns::jpeg(label, image_size, &mut rng)?;
            files.push((ImageFile::InMemory(jpeg), label));
        }
        Ok(Self {
            name: "the generated dataset".to_owned(),
            files,
            samples: setup.generated_samples(),
            image_size,
        })
    }

    /// One more than the highest label.
    pub fn classes(&self) -> u32 {
        let counts = self.files.iter().map(|(_, label)| label + 1);
        counts.max().unwrap_or(0)
    }

    fn sample(&self, index: usize) -> &(ImageFile, u32) {
        &self.files[index % self.files.len()]
    }
}

impl ImageFile {
    fn decode(&self, mut decode: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match self {
            Self::InMemory(bytes) => decode(bytes),
            Self::OnDisk(path) => {
                failure::catch(|| decode(&fs::read(path)?)).map_err(|error| unreadable(path, error))
            }
        }
    }
}

fn unreadable(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let message = format!(
        "cannot read the image {}: {}",
        path.display(),
        error.to_string().trim()
    );
    if error.is::<std::collections::TryReserveError>() {
        return Failure::host_oom(message).into();
    }
    Failure::config(message, "repair or remove the file").into()
}

impl Dataset for Images {
    fn size(&self) -> usize {
        self.samples
    }

    fn load(&self, indices: &[usize], loading: &mut Loading) -> Result<Batch> {
        let side = usize::from(self.image_size);
        let shape = [indices.len(), side, side, 3];
        let inputs = loading.tensor(&shape, |pixels: &mut [u8], rng| {
            let mut decoder = Decoder::default();
            for (out, &index) in pixels.chunks_exact_mut(side * side * 3).zip(indices) {
                let (file, _) = self.sample(index);
                file.decode(|bytes| decoder.sample(bytes, self.image_size, rng, out))?;
            }
            Ok(())
        })?;
        let targets = loading.tensor(&[indices.len()], |labels: &mut [i64], _| {
            for (label, &index) in labels.iter_mut().zip(indices) {
                *label = self.sample(index).1.into();
            }
            Ok(())
        })?;
        Ok(Batch { inputs, targets })
    }

    fn name(&self) -> String {
        self.name.clone()
    }
}

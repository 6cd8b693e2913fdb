//! Labelled images, from class folders or generated. Either way, every sample is really decoded.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;

use super::decode::Decoder;
use super::{Batch, Dataset, Loading, folder, generated_size, patterns};
use crate::failure::{self, Failure};
use crate::job::Setup;

/// Enough different files to learn from, and few enough to draw at every start.
const GENERATED_FILES: u32 = 20;

/// Yields `[N, size, size, 3]` bytes, for [`Normalise`](crate::Normalise), and `[N]` labels.
pub struct Images {
    files: Files,
    samples: usize,
    image_size: u16,
}

enum Files {
    OnDisk {
        root: PathBuf,
        list: Vec<(PathBuf, u32)>,
    },
    InMemory(Vec<(Vec<u8>, u32)>),
}

impl Images {
    /// The JPEG and PNG files in the class folders under `root`.
    pub fn folder(root: &Path, image_size: u16) -> Result<Self> {
        let list = folder::list(root)?;
        let samples = list.len();
        let files = Files::OnDisk {
            root: root.to_owned(),
            list,
        };
        Ok(Self {
            files,
            samples,
            image_size,
        })
    }

    /// JPEG files that are drawn now and kept in memory, in at most `classes` classes.
    pub(crate) fn generated(setup: &Setup, image_size: u16, classes: u32) -> Result<Self> {
        let mut rng = Rng::with_seed(0);
        let files = (0..GENERATED_FILES)
            .map(|number| number % classes)
            .map(|label| Ok((patterns::jpeg(label, image_size, &mut rng)?, label)))
            .collect::<Result<_>>()?;
        Ok(Self {
            files: Files::InMemory(files),
            samples: generated_size(setup),
            image_size,
        })
    }

    /// One more than the highest label.
    pub fn classes(&self) -> u32 {
        let highest = match &self.files {
            Files::OnDisk { list, .. } => list.last().map(|(_, label)| *label),
            Files::InMemory(files) => files.iter().map(|(_, label)| *label).max(),
        };
        highest.map_or(0, |label| label + 1)
    }

    fn label(&self, index: usize) -> u32 {
        match &self.files {
            Files::OnDisk { list, .. } => list[index].1,
            Files::InMemory(files) => files[index % files.len()].1,
        }
    }

    fn read(
        &self,
        index: usize,
        decoder: &mut Decoder,
        rng: &mut Rng,
        out: &mut [u8],
    ) -> Result<()> {
        let mut decode = |file: &[u8]| decoder.sample(file, self.image_size, rng, out);
        match &self.files {
            Files::InMemory(files) => decode(&files[index % files.len()].0),
            Files::OnDisk { list, .. } => {
                let path = &list[index].0;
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
        let inputs =
            loading.tensor(&[indices.len(), side, side, 3], |pixels: &mut [u8], rng| {
                let mut decoder = Decoder::default();
                let mut slots = indices.iter().zip(pixels.chunks_exact_mut(side * side * 3));
                slots.try_for_each(|(&index, out)| self.read(index, &mut decoder, rng, out))
            })?;
        let targets = loading.tensor(&[indices.len()], |labels: &mut [i64], _| {
            for (label, &index) in labels.iter_mut().zip(indices) {
                *label = self.label(index).into();
            }
            Ok(())
        })?;
        Ok(Batch { inputs, targets })
    }

    fn name(&self) -> String {
        match &self.files {
            Files::OnDisk { root, .. } => root.display().to_string(),
            Files::InMemory(_) => "the generated dataset".to_owned(),
        }
    }
}

//! Token sequences for next-token prediction, from a file or made up.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Batch, Dataset, Loading};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::setup::Setup;

/// A flat file of little-endian token ids. A sample is `seq_len` ids, and its target is the same run moved on by one.
pub struct TokenFile {
    file: File,
    path: PathBuf,
    sequences: usize,
    seq_len: usize,
    token_bytes: usize,
    vocab: u32,
}

impl TokenFile {
    /// Uses the `seq_len`, `token_bytes` and `vocab` settings.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        let bytes = file.metadata()?.len() as usize;
        let (seq_len, token_bytes) = (settings.seq_len.get() as usize, settings.token_bytes.into());
        if !bytes.is_multiple_of(token_bytes) {
            Err(Failure::config(
                format!(
                    "{} has {bytes} bytes, which is no whole number of {token_bytes}-byte tokens",
                    path.display()
                ),
                "set token_bytes to the size of one id: 1, 2 or 4",
            ))?;
        }
        let tokens = bytes / token_bytes;
        if tokens <= seq_len {
            Err(Failure::config(
                format!(
                    "{} has {tokens} tokens, and one sequence needs {}",
                    path.display(),
                    seq_len + 1
                ),
                "use a longer file, or a lower seq_len",
            ))?;
        }
        Ok(Self {
            file,
            path: path.to_owned(),
            sequences: (tokens - 1) / seq_len,
            seq_len,
            token_bytes,
            vocab: settings.vocab.get(),
        })
    }

    fn id(&self, bytes: &[u8]) -> Result<i64, Failure> {
        let id = bytes
            .iter()
            .rev()
            .fold(0, |id, &byte| (id << 8) | u32::from(byte));
        if id >= self.vocab {
            return Err(Failure::config(
                format!(
                    "{} holds token {id}, but vocab is {}",
                    self.path.display(),
                    self.vocab
                ),
                "raise vocab, or set token_bytes to the size of one id",
            ));
        }
        Ok(id.into())
    }
}

impl Dataset for TokenFile {
    fn size(&self) -> usize {
        self.sequences
    }

    fn load(&self, indices: &[usize], loading: &mut Loading) -> Result<Batch> {
        let mut raw = vec![0; (self.seq_len + 1) * self.token_bytes];
        next_token_batch(indices, self.seq_len, loading, |index, ids| {
            let offset = index * self.seq_len * self.token_bytes;
            self.file
                .read_exact_at(&mut raw, offset as u64)
                .map_err(|error| unreadable(&self.path, error))?;
            for (id, bytes) in ids.iter_mut().zip(raw.chunks_exact(self.token_bytes)) {
                *id = self.id(bytes)?;
            }
            Ok(())
        })
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }
}

fn unreadable(path: &Path, error: std::io::Error) -> Failure {
    let message = format!("cannot read {}: {error}", path.display());
    Failure::config(message, "check the file and its permissions")
}

/// Sequences that count upwards from a place of their own, which a model can learn.
pub struct GeneratedTokens {
    sequences: usize,
    seq_len: usize,
    vocab: usize,
}

impl GeneratedTokens {
    pub fn new(setup: &Setup) -> Self {
        let settings = setup.settings;
        Self {
            sequences: setup.generated_samples(),
            seq_len: settings.seq_len.get() as usize,
            vocab: settings.vocab.get() as usize,
        }
    }
}

impl Dataset for GeneratedTokens {
    fn size(&self) -> usize {
        self.sequences
    }

    fn load(&self, indices: &[usize], loading: &mut Loading) -> Result<Batch> {
        next_token_batch(indices, self.seq_len, loading, |index, ids| {
            for (place, id) in ids.iter_mut().enumerate() {
                *id = ((index + place) % self.vocab) as i64;
            }
            Ok(())
        })
    }
}

/// Builds a batch from `read`, which fills in the `seq_len + 1` ids of one sample.
fn next_token_batch(
    indices: &[usize],
    seq_len: usize,
    loading: &mut Loading,
    mut read: impl FnMut(usize, &mut [i64]) -> Result<()>,
) -> Result<Batch> {
    let both = loading.tensor(&[2, indices.len(), seq_len], |both: &mut [i64], _| {
        let (inputs, targets) = both.split_at_mut(indices.len() * seq_len);
        let rows = inputs
            .chunks_exact_mut(seq_len)
            .zip(targets.chunks_exact_mut(seq_len));
        let mut ids = vec![0; seq_len + 1];
        for (&index, (input, target)) in indices.iter().zip(rows) {
            read(index, &mut ids)?;
            input.copy_from_slice(&ids[..seq_len]);
            target.copy_from_slice(&ids[1..]);
        }
        Ok(())
    })?;
    Ok(Batch {
        inputs: both.get(0),
        targets: both.get(1),
    })
}

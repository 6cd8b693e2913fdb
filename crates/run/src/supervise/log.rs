//! A trial's output, in bounded memory and a bounded file: its beginning and its end are kept.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use orchestrate_common::error::{OnFile, Result};
use orchestrate_common::secrets;

const HEAD_BYTES: usize = 1024 * 1024;
const TAIL_BYTES: usize = 512 * 1024;
/// A line is written when it has ended, or grown this long.
const LINE_BYTES: usize = 4096;

pub struct Log {
    file: File,
    path: PathBuf,
    /// Not yet written, since it may end in the first half of a secret.
    held_back: Vec<u8>,
    /// At least the last `TAIL_BYTES`, and at most twice as many.
    tail: Vec<u8>,
    pub total: usize,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().append(true).open(path).on("open", path)?;
        Ok(Self {
            file,
            path: path.to_owned(),
            held_back: Vec::new(),
            tail: Vec::new(),
            total: 0,
        })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        if self.total < HEAD_BYTES {
            self.held_back
                .extend(&bytes[..bytes.len().min(HEAD_BYTES - self.total)]);
            let mut clean = secrets::mask_known(std::mem::take(&mut self.held_back));
            let whole = &clean[..clean.len().saturating_sub(secrets::longest())];
            let line_end = whole.iter().rposition(|byte| b"\r\n".contains(byte));
            let cut = line_end.map_or(0, |at| at + 1);
            let is_endless = whole.len() - cut > LINE_BYTES;
            self.held_back = clean.split_off(if is_endless { whole.len() } else { cut });
            self.write(&clean)?;
        }
        self.total += bytes.len();
        if self.tail.len() + bytes.len() > 2 * TAIL_BYTES {
            self.tail.drain(..self.tail.len() - TAIL_BYTES);
        }
        self.tail.extend(bytes);
        Ok(())
    }

    /// The end of the output.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&secrets::mask_known(self.tail.clone())).into_owned()
    }

    pub fn close(&mut self) -> Result<()> {
        let unwritten = self.total.saturating_sub(HEAD_BYTES);
        let rest = match self.tail.len().checked_sub(unwritten) {
            Some(from) => secrets::mask_known([&self.held_back, &self.tail[from..]].concat()),
            None => {
                let gap = format!(
                    "\n[orchestrate left out {} bytes here]\n",
                    unwritten - self.tail.len()
                );
                let tail = secrets::mask_known(self.tail.clone());
                [
                    gap.as_bytes(),
                    tail.get(secrets::longest()..).unwrap_or_default(),
                ]
                .concat()
            }
        };
        self.write(&rest)
    }

    fn write(&mut self, lines: &[u8]) -> Result<()> {
        let masked = secrets::mask_shapes(lines);
        self.file.write_all(&masked).on("write", &self.path)
    }
}

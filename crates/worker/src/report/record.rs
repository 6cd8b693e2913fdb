//! The trial's JSON record. A reader never sees half of one, and what was not measured is null.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::NamedTempFile;

use super::tally::Tally;
use crate::cli::Args;
use crate::failure::{Cause, Failure};
use crate::torch::Memory;

#[derive(Serialize)]
pub struct Record<'a> {
    batch_size: u32,
    num_workers: u16,
    warmup_steps: u64,
    measure_steps: u64,
    status: &'static str,
    cause: Option<Cause>,
    error: Option<&'a str>,
    ips: Option<f64>,
    avg_reader_cost: Option<f64>,
    avg_batch_cost: Option<f64>,
    reader_ratio: Option<f64>,
    peak_vram_mb: Option<f64>,
    total_vram_mb: Option<f64>,
    vram_pct: Option<f64>,
    /// The parent measures this, through NVML.
    avg_gpu_util: Option<f64>,
    avg_cpu_pct: Option<f64>,
}

impl<'a> Record<'a> {
    pub fn new(
        args: &Args,
        tally: &Tally,
        memory: Option<Memory>,
        failure: Option<&'a Failure>,
    ) -> Self {
        let rates = tally.rates().filter(|_| failure.is_none());
        let rates = rates.as_ref();
        Self {
            batch_size: args.batch_size,
            num_workers: args.num_workers,
            warmup_steps: tally.warmup_steps,
            measure_steps: tally.measure_steps,
            status: failure.map_or("SUCCESS", |failure| failure.cause.status()),
            cause: failure.map(|failure| failure.cause),
            error: failure.map(|failure| failure.message.as_str()),
            ips: rates.map(|rates| rates.ips),
            avg_reader_cost: rates.map(|rates| rates.reader_cost),
            avg_batch_cost: rates.map(|rates| rates.batch_cost),
            reader_ratio: rates.map(|rates| rates.reader_cost / rates.batch_cost),
            peak_vram_mb: memory.map(|memory| memory.peak_vram_mb),
            total_vram_mb: memory.map(|memory| memory.total_vram_mb),
            vram_pct: memory.map(|memory| 100.0 * memory.peak_vram_mb / memory.total_vram_mb),
            avg_gpu_util: None,
            avg_cpu_pct: rates.map(|rates| rates.cpu_pct),
        }
    }
}

/// A place that was writable before any compute was spent.
pub struct RecordFile(PathBuf);

impl RecordFile {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let file = Self(path.to_owned());
        if path.is_dir() {
            return Err(file.unwritable(io::ErrorKind::IsADirectory.into()));
        }
        // The trial may be killed, so the draft is not kept.
        file.draft().map_err(|error| file.unwritable(error))?;
        Ok(file)
    }

    pub fn write(&self, record: &Record) -> Result<(), Failure> {
        let write = || {
            let text = serde_json::to_string_pretty(record)? + "\n";
            let Some(mut draft) = self.draft()? else {
                return fs::write(&self.0, text);
            };
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0)?;
            Ok(())
        };
        write().map_err(|error| self.unwritable(error))
    }

    /// A new file to rename into place. None for a link, pipe or device, which a rename would replace.
    fn draft(&self) -> io::Result<Option<NamedTempFile>> {
        if self
            .0
            .symlink_metadata()
            .is_ok_and(|found| !found.is_file())
        {
            return Ok(None);
        }
        let folder = Path::new(".").join(self.0.parent().unwrap_or(Path::new("")));
        fs::create_dir_all(&folder)?;
        let umask_decides = Permissions::from_mode(0o666);
        tempfile::Builder::new()
            .permissions(umask_decides)
            .tempfile_in(folder)
            .map(Some)
    }

    fn unwritable(&self, error: io::Error) -> Failure {
        Failure::config(
            format!("cannot write the record to {}: {error}", self.0.display()),
            "give -o a file in a folder that can be written",
        )
    }
}

//! Appends events to the file that a trial is given.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::facts::Facts;
use crate::profile::Profile;
use crate::variables;

/// A step as it is written. It is read back as a [`Line`](crate::events::Line).
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Step {
    pub t: f64,
    pub samples: u64,
    pub wait: Option<f64>,
    #[serde(serialize_with = "number_or_name")]
    pub loss: Option<f64>,
    pub rank: Option<u32>,
    pub batches: Option<usize>,
    pub ready: Option<usize>,
    pub epoch: Option<u64>,
    pub paused: Option<f64>,
    #[serde(flatten)]
    pub memory: Option<GpuMemory>,
}

/// The allocator's counters so far.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct GpuMemory {
    pub peak_vram_mb: f64,
    pub peak_allocated_mb: f64,
    pub total_vram_mb: f64,
    pub alloc_retries: i64,
}

/// JSON has no number for these, and serde would write null.
fn number_or_name<S: Serializer>(loss: &Option<f64>, output: S) -> Result<S::Ok, S::Error> {
    match *loss {
        Some(f64::INFINITY) => output.serialize_str("Infinity"),
        Some(f64::NEG_INFINITY) => output.serialize_str("-Infinity"),
        Some(loss) if loss.is_nan() => output.serialize_str("NaN"),
        _ => loss.serialize(output),
    }
}

/// Each line takes one `write`, so the lines of several ranks never mix. An error names the file.
pub struct EventWriter {
    path: PathBuf,
    file: File,
}

impl EventWriter {
    /// `None` if the program runs alone.
    pub fn from_env() -> io::Result<Option<Self>> {
        std::env::var_os(variables::EVENTS)
            .filter(|path| !path.is_empty())
            .map(|path| Self::open(path.into()))
            .transpose()
    }

    pub fn open(path: PathBuf) -> io::Result<Self> {
        match File::options().create(true).append(true).open(&path) {
            Ok(file) => Ok(Self { path, file }),
            Err(error) => Err(cannot_append(&path, error)),
        }
    }

    pub fn step(&self, step: &Step) -> io::Result<()> {
        self.append(None, step)
    }

    /// Facts that are not set keep the value that an earlier call gave them.
    pub fn facts(&self, facts: &Facts) -> io::Result<()> {
        self.append(Some("facts"), facts)
    }

    pub fn memory(&self, memory: &GpuMemory) -> io::Result<()> {
        self.append(Some("memory"), memory)
    }

    pub fn profile(&self, profile: &Profile) -> io::Result<()> {
        self.append(Some("profile"), profile)
    }

    /// Leaves out the keys that have no value.
    fn append(&self, event: Option<&str>, fields: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_value(fields)?;
        line["event"] = event.into();
        if let Value::Object(keys) = &mut line {
            keys.retain(|_, value| !value.is_null() && *value != json!({}));
        }
        (&self.file)
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|error| cannot_append(&self.path, error))
    }
}

fn cannot_append(path: &Path, error: io::Error) -> io::Error {
    let message = format!("cannot append to {}: {error}", path.display());
    io::Error::new(error.kind(), message)
}

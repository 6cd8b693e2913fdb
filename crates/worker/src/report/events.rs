//! Appends the lines of `docs/protocol.md` to the file that `ORCHESTRATE_EVENTS` names, one `write` each.

use std::env;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::failure::Failure;
use crate::torch::Memory;

#[derive(Serialize)]
pub struct Step {
    pub t: f64,
    pub samples: u64,
    pub wait: f64,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "number_or_name"
    )]
    pub loss: Option<f64>,
    pub batches: usize,
    pub ready: usize,
    #[serde(flatten)]
    pub memory: Option<Memory>,
}

/// JSON has no NaN, and serde would write null.
fn number_or_name<S: Serializer>(loss: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match loss {
        Some(loss) if loss.is_nan() => serializer.serialize_str("NaN"),
        Some(loss) if loss.is_infinite() => serializer.serialize_str("Infinity"),
        _ => loss.serialize(serializer),
    }
}

pub struct Events(File);

impl Events {
    pub fn open() -> Result<Option<Self>, Failure> {
        let Some(path) = env::var_os("ORCHESTRATE_EVENTS").filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        match File::options().create(true).append(true).open(&path) {
            Ok(file) => Ok(Some(Self(file))),
            Err(error) => Err(Failure::config(
                format!("cannot append to {}: {error}", path.display()),
                "set ORCHESTRATE_EVENTS to a file that can be written, or unset it",
            )),
        }
    }

    /// Writes the keys of `fields` that have a value.
    pub fn event(&mut self, name: &str, mut fields: Value) -> Result<()> {
        fields["event"] = name.into();
        if let Value::Object(fields) = &mut fields {
            fields.retain(|_, value| !value.is_null());
        }
        self.write(&fields)
    }

    pub fn write(&mut self, line: &impl Serialize) -> Result<()> {
        let mut bytes = serde_json::to_vec(line)?;
        bytes.push(b'\n');
        self.0
            .write_all(&bytes)
            .context("cannot append to the events file")
    }
}

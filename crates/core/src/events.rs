//! The lines of a trial's events file. `docs/protocol.md` is their specification.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::profile::Profile;
use crate::trial::Diversion;

/// A longer line is dropped unread.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

/// Reads a number from a number or a string, and nothing from anything else.
fn number<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    let value = Value::deserialize(input)?;
    Ok(value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok()))
}

/// The same for a quantity, which is finite and not negative.
fn quantity<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    Ok(number(input)?.filter(|n| n.is_finite() && *n >= 0.0))
}

/// The keys that any line may have. Steps are by far the most frequent, so they take no detour.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Line {
    pub event: Option<String>,
    #[serde(deserialize_with = "quantity")]
    pub t: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub samples: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub wait: Option<f64>,
    #[serde(deserialize_with = "number")]
    pub loss: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub rank: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub batches: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub ready: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub epoch: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub paused: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub elements: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub peak_vram_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub peak_allocated_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub total_vram_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub alloc_retries: Option<f64>,
}

/// What a line says beyond the keys of [`Line`].
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Note {
    Probe,
    Facts(Map<String, Value>),
    Eval {
        #[serde(default)]
        done: bool,
    },
    Diverted(Diversion),
    Profile(Profile),
    Warning {
        message: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Has `t` and `samples`.
    Step(Line),
    Note(Note, Line),
}

impl Event {
    /// `None` for a line that is neither a step nor an event.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        let line: Line = lenient_json(bytes).ok()?;
        if line.t.is_some()
            && line.samples.is_some()
            && line.event.as_deref().is_none_or(|kind| kind == "step")
        {
            return Some(Self::Step(line));
        }
        Some(Self::Note(lenient_json(bytes).ok()?, line))
    }
}

/// JSON in which `NaN` and `Infinity` may stand bare, as Python, C and Rust print them.
pub(crate) fn lenient_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes).or_else(|_| serde_json::from_slice(&quote_non_finite(bytes)))
}

fn quote_non_finite(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len() + 8);
    let mut in_string = false;
    while let Some(&first) = rest.first() {
        let word = rest
            .iter()
            .take_while(|b| !in_string && (b.is_ascii_alphabetic() || b"+-".contains(b)))
            .count();
        let length = if in_string && first == b'\\' {
            rest.len().min(2)
        } else {
            word.max(1)
        };
        let (piece, after) = rest.split_at(length);
        if word > 0 && str::from_utf8(piece).is_ok_and(|word| word.parse::<f64>().is_ok()) {
            out.extend([b"\"", piece, b"\""].concat());
        } else {
            out.extend(piece);
        }
        in_string ^= first == b'"';
        rest = after;
    }
    out
}

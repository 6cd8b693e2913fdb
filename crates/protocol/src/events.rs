//! The lines of a trial's events file. `docs/reference/protocol.md` is their specification.

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::checks::Check;
use crate::costs::Costs;
use crate::facts::Diversion;
use crate::json::{self, lenient_json};
use crate::knobs::Knobs;
use crate::profile::Profile;
use crate::scout::{Obstacle, ScoutFacts};
use crate::speedups::{Compared, Offers};

/// A longer line is dropped unread.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

/// Reads a number from a number or a string, and nothing from anything else.
fn number<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    Ok(json::number(&Value::deserialize(input)?))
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
    pub tokens: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub padding: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub peak_vram_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub peak_allocated_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub peak_fragmented_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub total_vram_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub vram_cap_mb: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub alloc_retries: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub order: Option<f64>,
    #[serde(deserialize_with = "quantity")]
    pub load: Option<f64>,
}

/// An error about memory that the job went on from.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CaughtOom {
    pub message: String,
    /// Of the batch that it was training on.
    pub batch_size: Option<u32>,
    pub before_training: bool,
}

/// What a line says beyond the keys of [`Line`].
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Note {
    Probe,
    /// One batch of a step that accumulates has ended. The line has a step's keys.
    Batch,
    Facts(Map<String, Value>),
    Eval {
        #[serde(default)]
        done: bool,
    },
    /// A model runs over a loader's batches with no gradient, but the job may yet train.
    Inferring,
    /// What a rank's first step trained on. Ranks with the same `data` share their batches.
    Rank {
        rank: u32,
        data: Option<String>,
    },
    CaughtOom(CaughtOom),
    Costs(Costs),
    Diverted(Diversion),
    Profile(Profile),
    Knobs(Knobs),
    Scouting(ScoutFacts),
    CannotScout {
        reason: Obstacle,
    },
    Offers(Offers),
    Compared(Box<Compared>),
    /// The job has left its own course for the checks, tells how one stands, and has made them all.
    Checking,
    Check(Box<Check>),
    Checked,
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

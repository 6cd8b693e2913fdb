//! The user's own flags, keys and lines that may set a value of the job, as the probe finds them.

use serde::{Deserialize, Serialize};

/// What a knob sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sets {
    /// The samples that one device trains on at once.
    Batch,
    Workers,
    /// Batches in an optimizer step.
    Accumulation,
    /// Activation checkpointing: 1 is on and 0 is off.
    Checkpointing,
}

/// A candidate, until a trial has changed it and run the value that it was to give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Knob {
    pub sets: Sets,
    /// The user's word for it, such as `--bs` or `data.batch_size`.
    pub name: String,
    /// What the knob holds, and what the job made of that. A batch over all ranks holds more than runs.
    pub holds: u32,
    pub runs: u32,
    /// The accumulation at the time, if the knob counts all the batches of an optimizer step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times_accumulation: Option<u32>,
    /// Whether the script's code leads from it to the value. Otherwise only its name and number fit.
    pub traced: bool,
    pub place: Place,
    pub spelling: Spelling,
}

/// What an edit replaces. Positions count bytes, and an empty range inserts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Place {
    /// Part of a word of the command.
    Word {
        index: usize,
        start: usize,
        end: usize,
    },
    /// Further words, after the command's last.
    End,
    /// The environment variable of the knob's name.
    Variable,
    /// Part of a line. The path is absolute.
    File {
        path: String,
        /// From 1.
        line: usize,
        start: usize,
        end: usize,
        /// The CRC-32 of the line without its ending, by which a later change to it shows.
        checksum: u32,
        /// Whether it holds settings by key, and not code.
        is_config: bool,
    },
}

/// The text that goes into the place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Spelling {
    /// What stands before the digits.
    Number {
        before: String,
    },
    Switch {
        off: String,
        on: String,
    },
}

impl Spelling {
    pub fn of(&self, value: u32) -> String {
        match self {
            Self::Number { before } => format!("{before}{value}"),
            Self::Switch { off, .. } if value == 0 => off.clone(),
            Self::Switch { on, .. } => on.clone(),
        }
    }
}

/// The line of the script that builds the training loader, or has a library build it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoaderSite {
    pub path: String,
    pub line: usize,
    /// The class that makes the batches: `DataLoader`, or a batch sampler's.
    pub batched_by: String,
}

/// All that a trial found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Knobs {
    /// The likeliest come first.
    pub candidates: Vec<Knob>,
    pub loader: Option<LoaderSite>,
    /// Whether a step takes batches from several loaders, whose sizes may hang together.
    pub several_loaders: bool,
    /// Whether the loader has options that are an error with 0 workers.
    pub needs_workers: bool,
}

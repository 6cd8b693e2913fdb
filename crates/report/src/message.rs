//! A finding in words: a warning or a note that goes with a result.

use itertools::Itertools;
use orchestrate_common::{say, secrets};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Warning,
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub level: Level,
    /// A fixed name for programs to test.
    pub code: &'static str,
    pub message: String,
    /// Whether the user has nothing to do about it, so that one screen can do without it.
    #[serde(skip)]
    pub is_background: bool,
}

pub fn warning(code: &'static str, message: impl Into<String>) -> Message {
    Message {
        level: Level::Warning,
        code,
        message: secrets::mask(&message.into()),
        is_background: false,
    }
}

pub fn note(code: &'static str, message: impl Into<String>) -> Message {
    Message {
        level: Level::Note,
        ..warning(code, message)
    }
}

pub fn background(code: &'static str, message: impl Into<String>) -> Message {
    Message {
        is_background: true,
        ..note(code, message)
    }
}

impl Message {
    /// Warnings first.
    pub fn sorted(messages: impl Iterator<Item = Self>) -> Vec<Self> {
        messages.sorted_by_key(|message| message.level).collect()
    }

    pub fn say(&self) {
        match self.level {
            Level::Warning => say::warning(&self.message),
            Level::Note => say::note(&self.message),
        }
    }
}

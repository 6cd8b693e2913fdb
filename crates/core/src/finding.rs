//! A warning or a note that goes with a result.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Warning,
    Note,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    /// A fixed name for programs to test.
    pub code: &'static str,
    pub message: String,
}

pub fn warning(code: &'static str, message: impl Into<String>) -> Finding {
    Finding {
        level: Level::Warning,
        code,
        message: message.into(),
    }
}

pub fn note(code: &'static str, message: impl Into<String>) -> Finding {
    Finding {
        level: Level::Note,
        code,
        message: message.into(),
    }
}

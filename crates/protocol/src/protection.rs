//! What keeps a trial from the user's files. `docs/reference/protection.md` says what each level covers.

use serde::{Deserialize, Serialize};

/// Weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    /// Python's own changes are diverted.
    #[default]
    Python,
    /// The kernel also refuses those of other programs.
    Landlock,
    /// The kernel diverts every program's.
    Overlay,
}

/// Why there is no overlay, with the system's error.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Namespace(String),
    Overlay(String),
}

/// The best protection that a machine gives.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Offer {
    pub level: Protection,
    pub refused: Option<Refusal>,
}

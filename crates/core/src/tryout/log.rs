//! What a tryout stores, and what it is told when it starts.

use orchestrate_protocol::speedups::{Compared, Offers};
use serde::{Deserialize, Serialize};

use crate::scout::Turn;

/// What do the `added` speed-ups gain, with those of `base` on either way?
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub base: Vec<String>,
    pub added: Vec<String>,
    /// The chosen set is timed afresh, since the turns that chose it had luck on their side.
    pub is_last: bool,
}

impl Question {
    pub fn all_on(&self) -> Vec<String> {
        [&self.base[..], &self.added].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Compared(Compared),
    Pair {
        with: Turn,
        without: Turn,
    },
    /// The job died or hung. The trial says how.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub question: Question,
    pub found: Found,
}

/// One start of a tryout, or several in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    /// `None` until the job has made its offers.
    pub job: Option<Offers>,
    pub entries: Vec<Entry>,
}

impl Log {
    pub fn append(&mut self, later: &Self) {
        self.job = self.job.take().or_else(|| later.job.clone());
        self.entries.extend_from_slice(&later.entries);
    }

    pub fn about<'a>(&'a self, question: &'a Question) -> impl Iterator<Item = &'a Found> {
        let entries = self
            .entries
            .iter()
            .filter(move |it| it.question == *question);
        entries.map(|it| &it.found)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    /// From earlier starts.
    pub log: Log,
    pub tolerance: f64,
    /// More allows that many times as many turns.
    pub patience: u32,
    /// Of the best setting without speed-ups, at which the tryout runs.
    pub waits_for_data: bool,
    pub epoch_seconds: Option<f64>,
}

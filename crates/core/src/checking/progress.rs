//! Follows a job's `check` events.

use std::collections::BTreeMap;

use orchestrate_protocol::checks::{Check, Kind, Standing};
use orchestrate_protocol::events::Note;

use crate::text;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub(super) checks: BTreeMap<Kind, Check>,
    /// Whether the job has left its own course, so that a crash may be the checks' doing.
    pub(super) has_begun: bool,
    pub is_done: bool,
    is_evaluating: bool,
}

impl Progress {
    pub fn push(&mut self, note: &Note) {
        match note {
            Note::Checking => self.has_begun = true,
            Note::Checked => self.is_done = true,
            Note::Eval { done } => self.is_evaluating = !done,
            Note::Check(check) if !self.is_done => {
                let mut check = Check::clone(check);
                for name in &mut check.lost_state {
                    *name = text::plain(name);
                }
                self.checks.insert(check.check, check);
            }
            _ => {}
        }
    }

    pub fn has_failed(&self) -> bool {
        self.checks.values().any(|it| it.result == Standing::Failed)
    }

    /// Whether processes other than the training loader's may be at work.
    pub fn is_aside(&self) -> bool {
        let is_reading = |it: &Check| it.check == Kind::WorstBatch && it.trying.is_none();
        let mut trying = self
            .checks
            .values()
            .filter(|it| it.result == Standing::Trying);
        self.is_evaluating || trying.any(is_reading)
    }
}

//! Running out of memory, and going on. A job that drops the batch or shrinks it did not run the cell.

use orchestrate_protocol::events::CaughtOom;
use orchestrate_protocol::status::{Cause, Status};

use super::{Failure, Reason, signs};
use crate::text;

/// What the job has told of such errors.
#[derive(Clone, Debug, Default)]
pub struct Caught {
    /// The first during training, and the batch that it struck.
    in_training: Option<(Failure, Option<u32>)>,
    /// A job may also provoke one on purpose before it begins, to size itself.
    before_training: Option<Failure>,
}

fn oom_cause(line: &str) -> Option<Cause> {
    signs::cause_of_line(line).filter(|cause| cause.status() == Status::Oom)
}

impl Caught {
    pub fn push(&mut self, event: &CaughtOom) {
        let line = text::plain(&event.message);
        let Some(cause) = oom_cause(&line) else {
            return;
        };
        let failure = Failure::new(cause, Reason::Caught(line));
        if event.before_training {
            self.before_training.get_or_insert(failure);
        } else {
            self.in_training.get_or_insert((failure, event.batch_size));
        }
    }

    /// `shrank` says whether the job may have trained on a smaller batch than it was given.
    pub fn failure(&self, shrank: bool) -> Option<&Failure> {
        let in_training = self.in_training.as_ref().map(|(failure, _)| failure);
        in_training.or(self.before_training.as_ref().filter(|_| shrank))
    }

    pub fn batch_size(&self) -> Option<u32> {
        self.in_training.as_ref()?.1
    }
}

/// The last line in which a job that went on says that it ran out of memory. Words alone fail no trial.
pub fn printed_oom(output: &str) -> Option<String> {
    let lines = output.rsplit(['\n', '\r']);
    lines
        .filter(|line| signs::mentions_memory(line) && !signs::is_harmless_oom(line))
        .map(|line| text::plain(line.trim()))
        .find(|line| oom_cause(line).is_some())
}

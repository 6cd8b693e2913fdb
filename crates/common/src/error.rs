//! A failure of `orchestrate` itself: its cause, the next step, and the exit code.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub const NO_RECOMMENDATION: u8 = 1;
pub const BAD_INPUT: u8 = 2;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub message: String,
    pub hint: String,
    pub exit_code: u8,
}

impl Error {
    pub fn input(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: hint.into(),
            exit_code: BAD_INPUT,
        }
    }

    /// The input was sound, but the run cannot go on.
    pub fn stopped(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            exit_code: NO_RECOMMENDATION,
            ..Self::input(message, hint)
        }
    }

    /// The machine refused something that no input of the user's names.
    pub fn system(doing: &str, cause: &io::Error) -> Self {
        let hint = "check the limits on processes and open files (ulimit -a); finished trials are kept, and `orchestrate resume` goes on";
        Self::stopped(format!("could not {doing}: {cause}"), hint)
    }

    pub fn file(verb: &str, path: &Path, cause: &io::Error) -> Self {
        let message = format!("could not {verb} {}: {cause}", path.display());
        if is_out_of_room(cause) {
            let hint = "free some space, then run the same command again; finished trials are kept";
            return Self::stopped(format!("the disk is full: {message}"), hint);
        }
        Self::input(message, "check the path and its permissions")
    }
}

pub fn is_out_of_room(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge
    )
}

pub trait OnFile<T> {
    /// Names the step and the file that failed.
    fn on(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> OnFile<T> for io::Result<T> {
    fn on(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(verb, path, &cause))
    }
}

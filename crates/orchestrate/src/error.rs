//! A failure of `orchestrate` itself: its cause, the next step, and the exit code.

use std::io::{self, ErrorKind};
use std::path::Path;

pub const NO_RECOMMENDATION: u8 = 1;
pub const BAD_INPUT: u8 = 2;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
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

    /// The machine refused something that no input of the user's names.
    pub fn system(doing: &str, cause: &io::Error) -> Self {
        let hint = "check the limits on processes and open files (ulimit -a); finished trials are kept, and `orchestrate resume` goes on";
        Self {
            message: format!("could not {doing}: {cause}"),
            hint: hint.into(),
            exit_code: NO_RECOMMENDATION,
        }
    }

    pub fn file(verb: &str, path: &Path, cause: &io::Error) -> Self {
        let message = format!("could not {verb} {}: {cause}", path.display());
        match is_out_of_room(cause) {
            true => Self {
                message: format!("the disk is full: {message}"),
                hint: "free some space, then run the same command again; finished trials are kept"
                    .into(),
                exit_code: NO_RECOMMENDATION,
            },
            false => Self::input(message, "check the path and its permissions"),
        }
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

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

//! Follows a trial's events file as it grows.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use orchestrate_common::error::{OnFile, Result};
use orchestrate_core::observer::Observer;
use orchestrate_protocol::events::{Event, MAX_LINE_BYTES};

/// So much is read at a time, so that a flood cannot keep the supervisor from its other duties.
const BYTES_AT_ONCE: u64 = 512 * 1024;
/// A trial that has written this much that is no event is stopped.
const MAX_JUNK_BYTES: u64 = 1024 * 1024 * 1024;
/// No more of the file is kept with the result.
const MAX_KEPT_BYTES: u64 = 16 * 1024 * 1024;

pub struct Events {
    file: File,
    path: PathBuf,
    /// The line so far. It stops growing just past the limit.
    line: Vec<u8>,
    /// Since the last event.
    junk: u64,
    pub caught_up: bool,
    pub first_junk_line: Option<String>,
}

impl Events {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            file: File::open(path).on("open", path)?,
            path: path.to_owned(),
            line: Vec::new(),
            junk: 0,
            caught_up: true,
            first_junk_line: None,
        })
    }

    /// Hands new lines to the observer, and says whether any showed progress.
    pub fn feed(&mut self, observer: &mut dyn Observer) -> Result<bool> {
        let mut bytes = Vec::new();
        (&self.file)
            .take(BYTES_AT_ONCE)
            .read_to_end(&mut bytes)
            .on("read", &self.path)?;
        self.caught_up = (bytes.len() as u64) < BYTES_AT_ONCE;
        let mut progress = false;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.junk += piece.len() as u64;
            self.line
                .extend(&piece[..piece.len().min(MAX_LINE_BYTES + 1 - self.line.len())]);
            if piece.ends_with(b"\n") {
                progress |= self.end_line(observer);
            }
        }
        Ok(progress)
    }

    fn end_line(&mut self, observer: &mut dyn Observer) -> bool {
        let event = if self.line.len() <= MAX_LINE_BYTES {
            Event::parse(&self.line)
        } else {
            None
        };
        if event.is_none() && self.first_junk_line.is_none() && !self.line.trim_ascii().is_empty() {
            self.first_junk_line = Some(String::from_utf8_lossy(&self.line).into_owned());
        }
        self.line.clear();
        event.is_some_and(|event| {
            self.junk = 0;
            observer.push(event)
        })
    }

    pub fn is_flooded(&self) -> bool {
        self.junk > MAX_JUNK_BYTES
    }

    /// Reads what an ended trial left, and trims the file.
    pub fn finish(&mut self, observer: &mut dyn Observer) -> Result<()> {
        self.feed(observer)?;
        while !self.caught_up && !observer.state().is_over && !self.is_flooded() {
            self.feed(observer)?;
        }
        self.end_line(observer);
        if self
            .file
            .metadata()
            .is_ok_and(|meta| meta.len() > MAX_KEPT_BYTES)
        {
            File::options()
                .write(true)
                .open(&self.path)
                .and_then(|file| file.set_len(MAX_KEPT_BYTES))
                .on("trim", &self.path)?;
        }
        Ok(())
    }
}

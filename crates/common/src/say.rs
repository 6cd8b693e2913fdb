//! Messages on stderr. A closed stream is no reason to stop, and other programs' text stays text.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};

use console::Style;
use indicatif::{MultiProgress, ProgressBar};
use orchestrate_core::text;

use crate::error::Error;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Keeps the bar below all that is said.
pub fn pin(bar: ProgressBar) -> ProgressBar {
    BARS.add(bar)
}

/// Writes to stderr, above any bar.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = BARS.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn line(words: &str) {
    let _ = Stderr.write(format!("{words}\n").as_bytes());
}

/// `console` goes by the terminal and `CLICOLOR`. `NO_COLOR` overrules both.
pub fn honour_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

fn labelled(label: &str, style: Style, message: &str) {
    let lines: Vec<String> = message.lines().map(text::plain).collect();
    line(&format!(
        "{}{}",
        style.bold().for_stderr().apply_to(label),
        lines.join("\n")
    ));
}

pub fn status(message: &str) {
    line(&text::plain(message));
}

pub fn note(message: &str) {
    labelled("note: ", Style::new().cyan(), message);
}

/// For what may come up many times, as in each slot or each reading of the config file.
pub fn note_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID
        .lock()
        .is_ok_and(|mut said| said.insert(message.into()))
    {
        note(message);
    }
}

pub fn warning(message: &str) {
    labelled("warning: ", Style::new().yellow(), message);
}

pub fn error(error: &Error) {
    labelled("error: ", Style::new().red(), &error.message);
    labelled("hint: ", Style::new().cyan(), &error.hint);
}

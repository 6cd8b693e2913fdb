//! Messages on stderr. A closed stream is no reason to stop, and foreign text stays text.

use std::io::Write;

use console::{Style, Term};
use orchestrate_core::finding::{Finding, Level};
use orchestrate_core::text;

use crate::error::Error;

/// `console` goes by the terminal and `CLICOLOR`. `NO_COLOR` overrules both.
pub fn honour_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

fn labelled(label: &str, style: Style, message: &str) {
    let lines: Vec<String> = message.lines().map(text::plain).collect();
    let _ = writeln!(
        Term::stderr(),
        "{}{}",
        style.bold().for_stderr().apply_to(label),
        lines.join("\n")
    );
}

pub fn status(message: &str) {
    let _ = writeln!(Term::stderr(), "{}", text::plain(message));
}

pub fn note(message: &str) {
    labelled("note: ", Style::new().cyan(), message);
}

pub fn warning(message: &str) {
    labelled("warning: ", Style::new().yellow(), message);
}

pub fn finding(finding: &Finding) {
    match finding.level {
        Level::Warning => warning(&finding.message),
        Level::Note => note(&finding.message),
    }
}

pub fn error(error: &Error) {
    labelled("error: ", Style::new().red(), &error.message);
    labelled("hint: ", Style::new().cyan(), &error.hint);
}

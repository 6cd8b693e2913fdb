//! Text from a command, path or log, made safe to pass on. Each format adds its own escaping.

use std::io::{self, Write};

use itertools::Itertools;
use orchestrate_common::secrets::mask;
use orchestrate_core::plan::Plan;
use orchestrate_core::text;
use serde::Serialize;

/// One line of bounded length.
pub fn line(words: &str) -> String {
    text::plain(&mask(words))
}

/// All of it, for a command or a diff that is to be pasted. What cannot be shown becomes `?`.
/// A carriage return that ends a line stays, as `patch` needs it for a file that has them.
pub fn whole(words: &str) -> String {
    let shown = |part: &str| part.replace(|c| c != '\t' && text::is_unsafe(c), "?");
    let line = |line: &str| match line.strip_suffix('\r') {
        Some(rest) => shown(rest) + "\r",
        None => shown(line),
    };
    mask(words).split('\n').map(line).join("\n")
}

/// The values of an axis tell cells apart, so the secrets among them are masked last of all, in the finished text.
pub struct SecretAxes<'a>(Vec<&'a String>);

impl<'a> SecretAxes<'a> {
    pub fn of(plans: &[&'a Plan]) -> Self {
        let values = plans
            .iter()
            .flat_map(|plan| plan.space.axes.values().flatten());
        Self(values.filter(|value| mask(value) != **value).collect())
    }

    pub fn mask(&self, text: String) -> String {
        let masked = |text: String, value: &&String| text.replace(*value, &mask(value));
        self.0.iter().fold(text, masked)
    }

    pub fn write_json(&self, mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
        if self.0.is_empty() {
            // A large report is never held in memory whole.
            serde_json::to_writer_pretty(&mut out, value)?;
            return writeln!(out);
        }
        writeln!(out, "{}", self.mask(serde_json::to_string_pretty(value)?))
    }
}

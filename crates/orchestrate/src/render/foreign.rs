//! Text from a command, path or log, made safe to pass on. Each format adds its own escaping.

use orchestrate_core::text;

use crate::launch::secrets::redact_text;

/// One line of bounded length.
pub fn line(words: &str) -> String {
    text::plain(&redact_text(words))
}

/// All of it, for a command that is to be pasted. What cannot be shown becomes `?`.
pub fn whole(words: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    redact_text(words).replace(|c: char| c != '\n' && c.is_control() || reorders(c), "?")
}

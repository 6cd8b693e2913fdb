//! Text from a command, path or log, made safe to pass on. Each format adds its own escaping.

use orchestrate_common::secrets::mask;
use orchestrate_core::text;

/// One line of bounded length.
pub fn line(words: &str) -> String {
    text::plain(&mask(words))
}

/// All of it, for a command that is to be pasted. What cannot be shown becomes `?`.
pub fn whole(words: &str) -> String {
    mask(words).replace(|c| c != '\n' && text::is_unsafe(c), "?")
}

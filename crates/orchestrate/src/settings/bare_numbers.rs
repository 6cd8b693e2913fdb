//! Parsers for values whose unit can be left out. Each says how it read such a value.

use orchestrate_common::say;
use orchestrate_core::parse::{self, Amount};

fn say_how(text: &str, meaning: String) {
    if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) {
        say::note_once(&format!("`{text}` has no unit, and is read as {meaning}"));
    }
}

pub fn share(text: &str) -> Result<f64, String> {
    let share = parse::share(text)?;
    let percent = (share * 1e6).round() / 1e4;
    say_how(
        text,
        format!("{percent}%: without a % sign, a value below 1 is a fraction"),
    );
    Ok(share)
}

pub fn amount(text: &str) -> Result<Amount, String> {
    parse::amount(text).inspect(|amount| say_how(text, amount.to_string()))
}

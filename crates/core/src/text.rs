//! Numbers and other programs' text, made fit to show to a person.

use std::fmt::Display;

use itertools::Itertools;

/// `1 worker`, `4 workers`.
pub fn count(n: impl Display, noun: &str) -> String {
    let n = n.to_string();
    format!("{n} {noun}{}", if n == "1" { "" } else { "s" })
}

/// A figure with thousands separators, and decimals only while it is small.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size if size < 9.995 => format!("{value:.2}"),
        size if size < 99.95 => format!("{value:.1}"),
        _ => whole(value),
    }
}

pub fn whole(value: f64) -> String {
    let digits = format!("{:.0}", value.abs());
    let mut out = String::from(if value <= -0.5 { "-" } else { "" });
    for (i, digit) in digits.chars().enumerate() {
        if i > 0 && (digits.len() - i) % 3 == 0 {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// An amount given in MiB.
pub fn memory(mb: f64) -> String {
    if mb < 1024.0 {
        format!("{mb:.0} MiB")
    } else {
        format!("{:.1} GiB", mb / 1024.0)
    }
}

pub fn duration(seconds: f64) -> String {
    let all = seconds.round() as u64;
    match all {
        0..10 => format!("{seconds:.1} s"),
        10..120 => format!("{all} s"),
        120..3600 => format!("{} min {} s", all / 60, all % 60),
        _ => format!("{} h {} min", all / 3600, all % 3600 / 60),
    }
}

/// Whether a terminal would obey the character, or it would reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of another program's text, without escape sequences or control characters, and of bounded length.
pub fn plain(text: &str) -> String {
    const LONGEST: usize = 600;
    let bare = strip_ansi_escapes::strip_str(text.replace(['\n', '\r', '\t'], " "));
    let mut out = String::new();
    for c in bare.chars().filter(|&c| !is_unsafe(c)) {
        out.push(c);
        if out.len() >= LONGEST {
            out.push('…');
            break;
        }
    }
    out.trim_end().to_owned()
}

/// Words as one line for a shell, quoted only where they must be.
pub fn shell_line(words: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty()
            && word.chars().all(|c| {
                c.is_alphanumeric() || "-_=./:+@%{}".contains(c) || c == ',' && !word.contains('{')
            })
    };
    let quote = |word: &String| {
        if is_plain(word) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_about_three_digits() {
        let shown = [0.0, 0.1234, 9.999, 42.42, 999.6, 1234567.0].map(figure);
        assert_eq!(shown, ["0", "0.12", "10.0", "42.4", "1,000", "1,234,567"]);
    }

    #[test]
    fn plain_drops_what_a_terminal_would_obey() {
        assert_eq!(
            plain("\x1b[31mred\x1b[0m\x1b]0;title\x07 \u{9b}ok\0\n"),
            "red ok"
        );
        assert!(plain(&"é".repeat(5000)).len() < 700);
    }
}

//! `{name}` within the words of a command. Braces around anything unknown are left as they are, and so is
//! `${name}`, which is the shell's or Hydra's. `\{name}` gives a literal `{name}`.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

static BRACES: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\{|(?<escape>\\)?\{(?<name>[^{}]*)\}";
    let regex = RegexBuilder::new(pattern).unicode(false).build();
    regex.expect("the tests compile it")
});

/// The names that every trial has a value for.
pub const BUILT_IN: [&str; 7] = [
    "batch",
    "workers",
    "output",
    "scratch",
    "accumulate",
    "warmup_steps",
    "measure_steps",
];

fn canonical(name: &str) -> &str {
    match name {
        "batch_size" => "batch",
        "num_workers" => "workers",
        name => name,
    }
}

fn group<'a>(found: &Captures<'a>, name: &str) -> Option<&'a str> {
    str::from_utf8(found.name(name)?.as_bytes()).ok()
}

/// Replaces each placeholder for which `value` has one. What it puts in is not looked at again.
pub fn fill(word: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let filled = BRACES.replace_all(word.as_bytes(), |found: &Captures| {
        let text = group(found, "name").and_then(|name| {
            let value = value(canonical(name));
            let is_ours = value.is_some() || BUILT_IN.contains(&canonical(name));
            match found.name("escape") {
                Some(_) if is_ours => Some(format!("{{{name}}}")),
                _ => value,
            }
        });
        text.map_or(found[0].to_vec(), String::into_bytes)
    });
    String::from_utf8_lossy(&filled).into_owned()
}

/// Whatever stands in braces where a placeholder could.
pub fn names(word: &str) -> Vec<String> {
    let found = BRACES.captures_iter(word.as_bytes());
    found
        .filter(|found| found.name("escape").is_none())
        .filter_map(|found| Some(canonical(group(&found, "name")?).to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_braces_are_filled() {
        let filled = |word| fill(word, |name| (name == "batch").then(|| "8".into()));
        for theirs in [
            "${batch}",
            "é${batch_size}/x",
            "${env:HOME}",
            "${a:${batch}}",
            "{other}",
            "{{other}}",
            "{batch",
            "{}",
        ] {
            assert_eq!(filled(theirs), theirs);
            assert!(!names(theirs).contains(&"batch".into()));
        }
        assert_eq!(filled("$HOME/{batch_size}é{batch}"), "$HOME/8é8");
        assert_eq!(filled(r#"{"a":{"b":{batch}}}"#), r#"{"a":{"b":8}}"#);
        assert_eq!(filled("${eval:2*{batch}}"), "${eval:2*8}");
        assert_eq!(
            filled(r"\{batch} \{output} \{other} {{batch}}"),
            r"{batch} {output} \{other} {8}"
        );
    }
}

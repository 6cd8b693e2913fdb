//! Keeps the secrets of the environment out of the run folder.
//!
//! The environment itself is never stored. But a secret can reach the folder in the command, as in
//! `--token $HF_TOKEN`, or in what a trial prints. In both it is replaced by `{env:NAME}`.

use std::sync::LazyLock;

use memchr::memmem;

/// A shorter value would be found in innocent text.
const SHORTEST: usize = 8;

/// (value, stand-in), longest value first.
static SECRETS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut found: Vec<_> = variables
        .filter(|(name, value)| is_secret(name, value))
        .map(|(name, value)| (value, format!("{{env:{name}}}")))
        .collect();
    found.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    found
});

fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let named = [
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "CREDENTIAL",
        "APIKEY",
    ]
    .iter()
    .any(|word| name.contains(word))
        || name.split('_').any(|word| {
            word.ends_with("TOKEN")
                || matches!(
                    word,
                    "KEY" | "KEYS" | "AUTH" | "PASS" | "PAT" | "DSN" | "COOKIE"
                )
        });
    let login_in_url = value
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next()?.split_once('@'))
        .is_some_and(|(login, _)| login.contains(':'));
    let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
    value.len() >= SHORTEST && !is_path && (named || login_in_url)
}

/// How far a secret can reach back from the end of a piece of text.
pub fn longest() -> usize {
    SECRETS.first().map_or(0, |(value, _)| value.len())
}

pub fn redact(mut text: Vec<u8>) -> Vec<u8> {
    for (value, stand_in) in SECRETS.iter() {
        let mut out = Vec::new();
        let mut copied = 0;
        for at in memmem::find_iter(&text, value) {
            out.extend([&text[copied..at], stand_in.as_bytes()].concat());
            copied = at + value.len();
        }
        if copied > 0 {
            out.extend(&text[copied..]);
            text = out;
        }
    }
    text
}

pub fn redact_text(text: &str) -> String {
    String::from_utf8_lossy(&redact(text.into())).into_owned()
}

pub fn conceal(command: &[String]) -> Vec<String> {
    command.iter().map(|word| redact_text(word)).collect()
}

/// The value behind an `{env:NAME}` placeholder.
pub fn reveal(placeholder: &str) -> Option<String> {
    std::env::var(placeholder.strip_prefix("env:")?).ok()
}

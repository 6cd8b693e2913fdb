//! Keeps secrets out of all that is shown or shared, and never changes what runs.
//!
//! This process knows the secrets of its environment, and those of the commands that it has [`learn`]t.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bstr::ByteSlice;
use orchestrate_core::secret::{self, is_secret_variable, looks_generated};

const STARS: &str = "***";
/// A shorter value would be found in innocent text, so it is masked only beside its name.
const SHORTEST: usize = 6;

/// What stands in for each value, with the longest value first.
type StandIns = BTreeMap<(Reverse<usize>, String), String>;

static OF_ENVIRONMENT: LazyLock<StandIns> = LazyLock::new(|| {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let is_path = |value: &str| value.starts_with('/') && std::path::Path::new(value).exists();
    variables
        .filter(|(name, value)| is_secret_variable(name, value) && !is_path(value))
        .map(|(name, value)| ((Reverse(value.len()), value), format!("{{env:{name}}}")))
        .collect()
});

fn known() -> MutexGuard<'static, StandIns> {
    static KNOWN: LazyLock<Mutex<StandIns>> = LazyLock::new(|| Mutex::new(OF_ENVIRONMENT.clone()));
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The secrets that stand in these words.
pub fn among(words: &[String]) -> BTreeSet<String> {
    let of_environment = OF_ENVIRONMENT.keys().map(|(_, value)| value.clone());
    let present = of_environment.filter(|value| words.iter().any(|word| word.contains(value)));
    present.chain(secret::in_command(words)).collect()
}

/// Masks these values from now on, also as a shell, JSON or Python would quote them.
pub fn learn(values: &BTreeSet<String>) {
    for value in values {
        let escaped = |quote| {
            value
                .replace('\\', r"\\")
                .replace(quote, &format!("\\{quote}"))
        };
        let in_shell = value.replace('\'', r"'\''");
        for form in [value.clone(), in_shell, escaped('"'), escaped('\'')] {
            let key = (Reverse(form.len()), form);
            known().entry(key).or_insert(STARS.into());
        }
    }
}

pub fn holds_any(bytes: &[u8]) -> bool {
    known().keys().any(|(_, value)| bytes.contains_str(value))
}

/// How far a secret can reach back from the end of a piece of text.
pub fn longest() -> usize {
    known().keys().next().map_or(0, |(_, value)| value.len())
}

/// Masks the known values. Unlike [`mask`], it can work on a stream, piece by piece.
pub fn mask_known(mut bytes: Vec<u8>) -> Vec<u8> {
    for ((_, value), stand_in) in known().iter() {
        if value.len() >= SHORTEST && bytes.contains_str(value) {
            bytes = bytes.replace(value, stand_in);
        }
    }
    bytes
}

/// Masks the known values, and whatever else looks like a secret.
pub fn mask(text: &str) -> String {
    let text = String::from_utf8_lossy(&mask_known(text.into())).into_owned();
    String::from_utf8_lossy(&star(text.as_bytes(), secret::find(&text))).into_owned()
}

/// For whole lines of a trial's output, which may show a secret that it read from a file.
pub fn mask_shapes(lines: &[u8]) -> Vec<u8> {
    star(lines, secret::find_by_shape(lines))
}

fn star(text: &[u8], mut places: Vec<Range<usize>>) -> Vec<u8> {
    places.sort_by_key(|at| at.start);
    let (mut parts, mut copied) = (Vec::new(), 0);
    for at in places {
        if at.start >= copied {
            parts.extend([&text[copied..at.start], STARS.as_bytes()]);
        }
        copied = copied.max(at.end);
    }
    parts.push(&text[copied..]);
    parts.concat()
}

fn replace_by_names(word: &str, is_wanted: fn(&str) -> bool) -> String {
    let wanted = OF_ENVIRONMENT
        .iter()
        .filter(|((_, value), _)| is_wanted(value));
    wanted.fold(word.to_owned(), |word, ((_, value), name)| {
        word.replace(value, name)
    })
}

/// A word as it is stored: a token from the environment becomes `{env:NAME}`, and is read from there again.
/// A value that could be there by chance, such as `imagenet`, stays.
pub fn refer_to_tokens(word: &str) -> String {
    replace_by_names(word, looks_generated)
}

/// The same for all of the environment's secrets, which is how a run's folder gets its name.
pub fn refer_to_all(word: &str) -> String {
    replace_by_names(word, |_| true)
}

/// The value behind an `{env:NAME}` placeholder.
pub fn reveal(placeholder: &str) -> Option<String> {
    std::env::var(placeholder.strip_prefix("env:")?).ok()
}

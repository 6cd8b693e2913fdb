//! `{name}` within the words of a command. Braces around anything unknown are left as they are.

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

/// Replaces each placeholder for which `value` has one. What it puts in is not looked at again.
pub fn fill(word: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let mut pieces = word.split('{');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once('}')
            .and_then(|(name, rest)| Some((value(canonical(name))?, rest)))
        {
            Some((value, rest)) => out.extend([value.as_str(), rest]),
            None => out.extend(["{", piece]),
        }
    }
    out
}

/// Whatever stands in braces.
pub fn names(word: &str) -> Vec<String> {
    let mut names = Vec::new();
    fill(word, |name| {
        names.push(name.to_owned());
        None
    });
    names
}

//! The warnings in a trial's output that explain its rate.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};

use crate::text;

const MOST_WARNINGS: usize = 3;

fn pattern(source: &str) -> Regex {
    let built = RegexBuilder::new(source)
        .unicode(false)
        .case_insensitive(true)
        .build();
    built.expect("the tests compile every pattern")
}

/// Any warning that speaks of speed, and a few messages that do not say that they are either.
static EXPLAINS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(warn(ing)?\b|^\W*W\d{4} |^\[W).*\b(slow(er|ly|ness|down)?|performance|inefficient|falling back|contiguous chunk)\b",
        r"|hit config\.(recompile|cache_size)_limit|Too many dataloader workers|set_float32_matmul_precision",
        r"|fast path is not available|skipping cudagraphs",
    ))
});
/// All that comes before the message: a rank, a time, a file and a category.
static PREAMBLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^.*?([a-z]*Warning: |\.(py|cpp):\d+\] (\[[\d/_]+\] )?)"));
/// A guess at the worker count, which has been measured, and the source line under a warning.
static IDLE_TALK: LazyLock<Regex> = LazyLock::new(|| {
    pattern("does not have many workers|suggested max number of worker|warnings?\\.warn")
});

pub fn slow_warnings(output: &str) -> Vec<String> {
    let lines = output.split(['\n', '\r']).map(str::as_bytes);
    lines
        .filter(|line| EXPLAINS.is_match(line) && !IDLE_TALK.is_match(line))
        .map(|line| text::plain(String::from_utf8_lossy(&PREAMBLE.replace(line, b"")).trim()))
        .unique()
        .take(MOST_WARNINGS)
        .collect()
}

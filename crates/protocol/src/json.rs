//! JSON as programs in any language really print it.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A number, also one that stands in quotes.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

/// JSON in which `NaN` and `Infinity` may stand bare, as Python, C and Rust print them.
pub(crate) fn lenient_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes).or_else(|_| serde_json::from_slice(&quote_non_finite(bytes)))
}

fn quote_non_finite(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len() + 8);
    let mut in_string = false;
    while let Some(&first) = rest.first() {
        let word = rest
            .iter()
            .take_while(|b| !in_string && (b.is_ascii_alphabetic() || b"+-".contains(b)))
            .count();
        let length = if in_string && first == b'\\' {
            rest.len().min(2)
        } else {
            word.max(1)
        };
        let (piece, after) = rest.split_at(length);
        if word > 0 && str::from_utf8(piece).is_ok_and(|word| word.parse::<f64>().is_ok()) {
            out.extend([b"\"", piece, b"\""].concat());
        } else {
            out.extend(piece);
        }
        in_string ^= first == b'"';
        rest = after;
    }
    out
}

//! Durations, amounts of memory and percentages.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Splits a leading number from the rest.
fn leading_number(text: &str) -> Option<(f64, &str)> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

/// `90`, `90s`, `10m`, `8h`, `1h30m` or `1d`, in seconds.
pub fn seconds(text: &str) -> Result<f64, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let wrong = || format!("`{text}` is not a length of time; write 90, 90s, 10m, 8h or 1h30m");
    let lower = text.trim().to_lowercase();
    let (mut rest, mut total) = (lower.as_str(), 0.0);
    while !rest.is_empty() {
        let (value, after) = leading_number(rest).ok_or_else(wrong)?;
        let (unit, after) = after.split_at(
            after
                .find(|c: char| !c.is_alphabetic())
                .unwrap_or(after.len()),
        );
        total += value
            * match unit {
                // `1h30` could mean minutes or seconds.
                "" if rest.len() == lower.len() && after.is_empty() => 1.0,
                "ms" => 0.001,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                _ => return Err(wrong()),
            };
        rest = after.trim_start();
    }
    if total <= 0.0 || total > YEAR {
        return Err(format!("`{text}` must be more than 0 and at most a year"));
    }
    Ok(total)
}

/// A limit on memory: a share of what there is, or a size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Percent(f64),
    Mb(f64),
}

impl Amount {
    /// In MiB, where that can be known.
    pub fn of(self, total_mb: Option<f64>) -> Option<f64> {
        match self {
            Self::Percent(percent) => total_mb.map(|total| total * percent / 100.0),
            Self::Mb(mb) => Some(mb),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Mb(mb) => f.write_str(&crate::text::memory(*mb)),
        }
    }
}

/// `80%`, `0.8`, `20G`, `20 GiB` or `500M`. Units are powers of 1024, as in `nvidia-smi`.
pub fn amount(text: &str) -> Result<Amount, String> {
    let wrong = || format!("`{text}` is not an amount of memory; write 80%, 20G or 500M");
    let lower = text.trim().to_lowercase();
    let (value, unit) = leading_number(&lower)
        .filter(|(value, _)| *value > 0.0 && value.is_finite())
        .ok_or_else(wrong)?;
    match unit {
        "%" if value <= 100.0 => Ok(Amount::Percent(value)),
        "" if value < 1.0 => Ok(Amount::Percent(value * 100.0)),
        "" if value <= 100.0 => Err(format!("`{text}` needs a unit; write {text}% or {text}G")),
        "" | "m" | "mb" | "mib" => Ok(Amount::Mb(value)),
        "g" | "gb" | "gib" => Ok(Amount::Mb(value * 1024.0)),
        "t" | "tb" | "tib" => Ok(Amount::Mb(value * 1024.0 * 1024.0)),
        _ => Err(wrong()),
    }
}

/// `2%`, `2` or `0.02`, as a fraction.
pub fn share(text: &str) -> Result<f64, String> {
    match leading_number(text.trim()) {
        Some((value, "")) if value < 0.5 => Ok(value),
        Some((value, "")) if value < 1.0 => Err(format!(
            "`{text}` could mean {text}% or {}%; add the % sign",
            value * 100.0
        )),
        Some((value, "" | "%")) if value < 100.0 => Ok(value / 100.0),
        _ => Err(format!("`{text}` is not a percentage below 100; write 2%")),
    }
}

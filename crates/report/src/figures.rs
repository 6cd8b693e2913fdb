//! A cell's figures in words, the same wherever they are shown.

use itertools::Itertools;
use orchestrate_core::memory::{Figure, Pressure};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::text;

/// Half the rate's interval, as `±3%`.
pub fn margin(outcome: &Outcome) -> Option<String> {
    let percent = 100.0 * outcome.ips_margin()?;
    Some(if percent < 0.95 {
        format!("±{percent:.1}%")
    } else {
        format!("±{percent:.0}%")
    })
}

pub fn rate(outcome: &Outcome) -> String {
    let margin = margin(outcome).map_or(String::new(), |margin| format!(" {margin}"));
    let Some(ips) = outcome.ips().map(text::figure) else {
        return "no rate".into();
    };
    match outcome.tokens_per_second().map(text::figure) {
        Some(tokens) => {
            let padding = share(outcome.padding_share());
            format!("{tokens} tokens/s{margin} ({ips} samples/s, {padding} padding)")
        }
        None => format!("{ips} samples/s{margin}"),
    }
}

pub fn rate_and_memory(outcome: &Outcome) -> String {
    [rate(outcome)]
        .into_iter()
        .chain(memory(outcome))
        .join(", ")
}

pub fn share(part: Option<f64>) -> String {
    percent(part.map(|part| 100.0 * part))
}

/// GPU memory, or host memory where there is none.
pub fn memory(outcome: &Outcome) -> Option<String> {
    let share = outcome
        .memory
        .vram_pct
        .map_or(String::new(), |percent| format!(" ({percent:.0}%)"));
    let vram = outcome
        .memory
        .peak_vram_mb
        .map(|mb| format!("{} of VRAM{share}", text::memory(mb)));
    vram.or_else(|| {
        outcome
            .memory
            .peak_ram_mb
            .map(|mb| format!("{} of host RAM", text::memory(mb)))
    })
}

pub fn percent(value: Option<f64>) -> String {
    value.map_or("-".into(), |percent| format!("{percent:.0}%"))
}

pub fn or_dash(value: Option<String>) -> String {
    value.unwrap_or_else(|| "-".into())
}

pub fn mib(mb: Option<f64>) -> String {
    or_dash(mb.map(text::whole))
}

pub fn size(mb: Option<f64>) -> String {
    or_dash(mb.map(text::memory))
}

pub fn list(batches: &[u32]) -> String {
    batches.iter().join(", ")
}

pub fn kind_of_memory(figure: Figure) -> &'static str {
    match figure {
        Figure::Process => "GPU memory of the whole process",
        Figure::Reserved => "reserved GPU memory",
        Figure::Allocated => "allocated GPU memory",
        Figure::HostRam => "host memory",
    }
}

/// The code and the words of a warning about memory that is this full.
pub fn pressure(pressure: Pressure) -> (&'static str, &'static str) {
    match pressure {
        Pressure::Critical => ("over_90", "over 90%, so an out-of-memory error is close"),
        _ => (
            "over_75",
            "over 75%, which leaves little room for a longer batch or an evaluation",
        ),
    }
}

pub fn times(ratio: f64) -> String {
    format!("{ratio:.*}", times_decimals(ratio))
}

/// The ends of a ratio's interval, with as many digits as the lower one needs.
pub fn times_between(low: f64, high: f64) -> [String; 2] {
    [low, high].map(|end| format!("{end:.*}", times_decimals(low)))
}

fn times_decimals(ratio: f64) -> usize {
    if ratio < 1.5 { 2 } else { 1 }
}

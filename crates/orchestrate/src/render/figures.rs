//! A cell's figures in words, the same wherever they are shown.

use orchestrate_core::text;
use orchestrate_core::trial::Outcome;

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
    outcome.ips.map_or("no rate".into(), |ips| {
        format!("{} samples/s{margin}", text::figure(ips))
    })
}

/// GPU memory, or host memory where there is none.
pub fn memory(outcome: &Outcome) -> Option<String> {
    let share = outcome
        .vram_pct
        .map_or(String::new(), |percent| format!(" ({percent:.0}%)"));
    let vram = outcome
        .peak_vram_mb
        .map(|mb| format!("{} of VRAM{share}", text::memory(mb)));
    vram.or_else(|| {
        outcome
            .peak_ram_mb
            .map(|mb| format!("{} of host RAM", text::memory(mb)))
    })
}

pub fn percent(value: Option<f64>) -> String {
    value.map_or("-".into(), |percent| format!("{percent:.0}%"))
}

//! The tables that `tune` shows beside its measured cells: the scout's turns, and the model's predictions.

use std::collections::BTreeSet;

use orchestrate_core::model::Setting;
use orchestrate_core::rank::{Checkpointing, Report, Scouted};
use orchestrate_core::scouting::setting_of;
use orchestrate_core::text;

use crate::table::{Entry, Table, Titled};
use crate::{figures, speedups};

/// Those that the report has, with at most so many rows, and worker counts side by side.
pub fn tables(report: &Report, rows: usize, columns: usize) -> Vec<Titled> {
    let best = scouted_best(report);
    let predicted = best.and_then(|best| predicted(report, best, rows + 2, columns));
    speedups::table(report)
        .into_iter()
        .chain(scouted(report, best, rows))
        .chain(predicted)
        .collect()
}

/// The best setting, unless it has other checkpointing than the scout's turns.
pub fn scouted_best(report: &Report) -> Option<Setting> {
    let best = report.best.as_ref().filter(|_| !is_switched(report))?;
    Some(setting_of(&best.outcome.cell()))
}

/// What a title adds, where the scout's turns were not as the best setting is.
pub fn plane(report: &Report) -> &'static str {
    match is_switched(report) {
        true => ", with your own checkpointing",
        false => "",
    }
}

pub fn is_switched(report: &Report) -> bool {
    matches!(report.checkpointing, Some(Checkpointing::Switched { .. }))
}

fn scouted(report: &Report, best: Option<Setting>, most: usize) -> Option<Titled> {
    let percent =
        |share: Option<f64>| Entry::number(share, |it| figures::percent(Some(100.0 * it)));
    let baseline = report
        .gain
        .as_ref()
        .and_then(|gain| gain.baseline.as_ref().map(setting_of));
    let entries = |it: &Scouted| {
        let interval = match it.of_best_low.zip(it.of_best_high) {
            Some((low, high)) if low < high => {
                format!("{:.0} to {:.0}%", 100.0 * low, 100.0 * high)
            }
            _ => String::new(),
        };
        let remark = match Some(it.setting) {
            setting if setting == best => "best",
            setting if setting == baseline => "yours",
            _ => "",
        };
        vec![
            Entry::whole(it.setting.batch),
            Entry::whole(it.setting.workers),
            Entry::whole(it.turns as u32),
            Entry::number(it.tokens_per_second, text::figure),
            percent(it.padding_share),
            Entry::number(Some(it.ips), text::figure),
            percent(it.of_best),
            Entry::words(interval),
            percent(Some(it.reader_ratio)),
            Entry::number(it.peak_vram_mb, text::memory),
            Entry::words(remark),
        ]
    };
    let titles = [
        "Batch",
        "Workers",
        "Turns",
        "Tokens/s",
        "Padding",
        "Samples/s",
        "Of the best",
        "95%",
        "Data wait",
        "VRAM",
        "Remarks",
    ];
    let is_shown = |(place, it): &(usize, &Scouted)| {
        *place < most || [best, baseline].contains(&Some(it.setting))
    };
    let shown = report.scouted.iter().enumerate().filter(is_shown);
    let rows: Vec<_> = shown
        .map(|(_, it)| (Some(it.setting) == best, entries(it)))
        .collect();
    let all = rows.len();
    (all > 0).then(|| Titled {
        title: format!(
            "Settings that took turns inside one start of the script{}",
            plane(report)
        ),
        table: Table::new(&titles, rows, all),
    })
}

/// At most `most` of the values, evenly spread, with `kept` among them.
fn thinned(values: BTreeSet<u32>, kept: u32, most: usize) -> Vec<u32> {
    let values = Vec::from_iter(values);
    let stride = values.len().div_ceil(most.max(1)).max(1);
    let place = values.iter().position(|&value| value == kept).unwrap_or(0);
    values
        .into_iter()
        .skip(place % stride)
        .step_by(stride)
        .collect()
}

fn predicted(report: &Report, best: Setting, rows: usize, columns: usize) -> Option<Titled> {
    let all = &report.predictions;
    let at = |setting: Setting| all.iter().find(|it| it.setting == setting);
    let doubt = at(best).map(|it| 100.0 * (it.ips_high / it.ips - 1.0))?;
    let batches = thinned(
        all.iter().map(|it| it.setting.batch).collect(),
        best.batch,
        rows,
    );
    let workers = thinned(
        all.iter().map(|it| it.setting.workers).collect(),
        best.workers,
        columns,
    );
    let row = |&batch: &u32| {
        let cells = || workers.iter().map(|&count| at(Setting::new(batch, count)));
        let memory = cells().flatten().find_map(|it| it.peak_vram_mb);
        let rates = cells()
            .map(|it| Entry::number(it.map(|it| it.ips), |ips| format!("≈{}", two_digits(ips))));
        let lead = [Entry::whole(batch), Entry::number(memory, text::memory)];
        (false, lead.into_iter().chain(rates).collect())
    };
    let counts: Vec<String> = workers.iter().map(u32::to_string).collect();
    let titles: Vec<&str> = ["Batch", "VRAM"]
        .into_iter()
        .chain(counts.iter().map(String::as_str))
        .collect();
    // A model that may be off by more than the rate itself says nothing.
    (all.len() > 1 && doubt < 100.0).then(|| Titled {
        title: format!(
            "Predicted samples/s by batch and workers: not measured, ±{doubt:.0}% or more"
        ),
        table: Table::new(&titles, batches.iter().map(row).collect(), batches.len()),
    })
}

/// A prediction is good for no more.
fn two_digits(value: f64) -> String {
    let unit = 10f64.powf(value.log10().floor() - 1.0);
    let rounded = (value / unit).round() * unit;
    if unit < 1.0 {
        text::figure(rounded)
    } else {
        text::whole(rounded)
    }
}

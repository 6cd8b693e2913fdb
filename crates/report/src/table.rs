//! A report's tables as words, for the formats that lay them out themselves.

use itertools::Itertools;
use orchestrate_core::cell::describe_axes;
use orchestrate_core::outcome::Outcome;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::scouting::setting_of;
use orchestrate_core::text;

use crate::figures;
use crate::matrix::{Matrix, label};

/// The words in one place of a table, and the number by which they sort.
pub struct Entry {
    pub words: String,
    pub number: Option<f64>,
}

impl Entry {
    pub fn words(words: impl Into<String>) -> Self {
        Self {
            words: words.into(),
            number: None,
        }
    }

    pub fn number(number: Option<f64>, show: impl Fn(f64) -> String) -> Self {
        Self {
            words: number.map_or("-".into(), show),
            number,
        }
    }

    pub fn whole(number: u32) -> Self {
        Self::number(Some(number.into()), |number| number.to_string())
    }

    /// A cell's rate, or the word for why it has none.
    pub fn rate(outcome: &Outcome) -> Self {
        Self {
            words: label(outcome),
            number: outcome.ips(),
        }
    }
}

pub struct Column {
    pub title: String,
    pub is_numeric: bool,
}

pub struct Table {
    pub columns: Vec<Column>,
    /// Each with whether it stands out.
    pub rows: Vec<(bool, Vec<Entry>)>,
    /// Rows that did not fit.
    pub left_out: usize,
}

/// A table under its title.
pub struct Titled {
    pub title: String,
    pub table: Table,
}

impl Table {
    /// Leaves out the columns that are empty in every row.
    pub fn new(titles: &[&str], mut rows: Vec<(bool, Vec<Entry>)>, all: usize) -> Self {
        let mut columns = Vec::new();
        for title in titles {
            let at = columns.len();
            if rows
                .iter()
                .all(|(_, row)| matches!(row[at].words.as_str(), "" | "-"))
            {
                rows.iter_mut().for_each(|(_, row)| drop(row.remove(at)));
            } else {
                let is_numeric = rows.iter().any(|(_, row)| row[at].number.is_some());
                columns.push(Column {
                    title: (*title).into(),
                    is_numeric,
                });
            }
        }
        Self {
            columns,
            left_out: all - rows.len(),
            rows,
        }
    }

    pub fn omission(&self) -> Option<String> {
        let rows = text::count(text::whole(self.left_out as f64), "more setting");
        (self.left_out > 0).then(|| format!("Not shown: {rows}. --format csv has them all."))
    }

    /// The first `most` cells of the ranking, and the best one wherever it stands.
    pub fn ranking(matrix: &Matrix, report: &Report, most: usize) -> Self {
        let percent = |value| Entry::number(value, |value| figures::percent(Some(value)));
        let entries = |place: usize, row: &Row| {
            let it = &row.outcome;
            let margin = it.ips_margin();
            let status = it.cause().map(|cause| format!("{} ({cause})", it.status()));
            let remarks = [
                matrix.mark(row).map(|mark| mark.1),
                row.confirmed.then_some("confirmed"),
            ];
            vec![
                Entry::number(it.ips().map(|_| place as f64 + 1.0), text::whole),
                Entry::whole(it.batch_size),
                Entry::whole(it.num_workers),
                Entry::words(describe_axes(&it.axes)),
                Entry::number(it.tokens_per_second(), text::figure),
                percent(it.padding_share().map(|share| 100.0 * share)),
                Entry::rate(it),
                Entry::number(margin, |_| figures::margin(it).unwrap_or_default()),
                Entry::number(it.memory.peak_vram_mb, text::memory),
                Entry::number(it.memory.peak_ram_mb, text::memory),
                percent(it.reader_ratio().map(|ratio| 100.0 * ratio)),
                percent(it.usage.avg_gpu_util),
                percent(it.usage.avg_cpu_pct),
                Entry::number(
                    it.speed().and_then(|speed| speed.samples_per_joule),
                    text::figure,
                ),
                Entry::words(status.unwrap_or_else(|| remarks.into_iter().flatten().join(", "))),
            ]
        };
        let titles = [
            "Rank",
            "Batch",
            "Workers",
            "Axes",
            "Tokens/s",
            "Padding",
            "Samples/s",
            "95%",
            "VRAM",
            "Host RAM",
            "Data wait",
            "GPU",
            "CPU",
            "Samples/J",
            "Remarks",
        ];
        let shown = report
            .trials
            .iter()
            .enumerate()
            .filter(|(place, row)| *place < most || matrix.is_best(row));
        let rows = shown
            .map(|(place, row)| (matrix.is_best(row), entries(place, row)))
            .collect();
        Self::new(&titles, rows, report.trials.len())
    }
}

/// The machine and the job's libraries, by name. What is not known is left out.
pub fn surroundings(report: &Report) -> Vec<(String, String)> {
    let (hardware, facts) = (&report.hardware, &report.facts);
    let gpus = hardware.gpus.len();
    let known = [
        ("GPU", Some(hardware.gpu_model())),
        ("GPUs visible", (gpus > 1).then(|| gpus.to_string())),
        (
            "Compute capability",
            hardware
                .gpus
                .first()
                .and_then(|gpu| gpu.compute_capability.clone()),
        ),
        ("Driver", hardware.driver.clone()),
        ("Driver's CUDA", hardware.driver_cuda.clone()),
        ("CPU", Some(hardware.cpu_model())),
        ("RAM", hardware.ram_mb.map(text::memory)),
        ("/dev/shm", hardware.shm_mb.map(text::memory)),
        (
            "Open-file limit",
            hardware.open_files.map(|limit| text::whole(limit as f64)),
        ),
        ("OS", hardware.os.clone()),
        (
            "Parameters",
            facts.parameters.map(|count| text::whole(count as f64)),
        ),
        (
            "Training samples",
            facts.dataset_size.map(|count| text::whole(count as f64)),
        ),
        (
            "Ranks",
            facts
                .world_size
                .filter(|&ranks| ranks > 1)
                .map(|ranks| ranks.to_string()),
        ),
    ];
    let versions = facts
        .versions
        .iter()
        .take(20)
        .map(|(name, version)| (name.as_str(), version.clone()));
    known
        .into_iter()
        .chain(versions)
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

/// How much was measured.
pub fn effort(report: &Report) -> String {
    let has_row = |setting| {
        report
            .trials
            .iter()
            .any(|row| setting_of(&row.outcome.cell()) == setting)
    };
    let only_scouted = report.scouted.iter().filter(|it| !has_row(it.setting));
    let settings = report.trials.len() + only_scouted.count();
    format!(
        "{} in {} of the job, {} in all",
        text::count(text::whole(settings as f64), "setting"),
        text::count(text::whole(report.trials_run as f64), "start"),
        text::duration(report.trial_seconds)
    )
}

//! The record that a trial may write to `{output}`.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::json::{self, lenient_json};
use crate::status::{Cause, Status};

/// A record as it is written: it has every key, and what was not measured is null.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WrittenRecord {
    pub batch_size: u32,
    pub num_workers: u32,
    pub warmup_steps: u64,
    pub measure_steps: u64,
    pub status: Status,
    pub cause: Option<Cause>,
    pub error: Option<String>,
    pub ips: Option<f64>,
    pub avg_reader_cost: Option<f64>,
    pub avg_batch_cost: Option<f64>,
    pub reader_ratio: Option<f64>,
    pub peak_vram_mb: Option<f64>,
    pub total_vram_mb: Option<f64>,
    pub vram_pct: Option<f64>,
    pub avg_gpu_util: Option<f64>,
    /// 100 is one busy core.
    pub avg_cpu_pct: Option<f64>,
}

/// A record as it is read: any key may be missing or of the wrong type.
#[derive(Clone, Debug, Default)]
pub struct Record(Map<String, Value>);

pub const MAX_BYTES: usize = 1024 * 1024;
/// Either gives the rate.
const RATES: [&str; 2] = ["ips", "avg_batch_cost"];
const OTHER_FIGURES: [&str; 7] = [
    "avg_reader_cost",
    "reader_ratio",
    "peak_vram_mb",
    "total_vram_mb",
    "vram_pct",
    "avg_gpu_util",
    "avg_cpu_pct",
];

/// Why a record, or one of its figures, cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordFault {
    TooLarge,
    NotAnObject(String),
    BadValue {
        key: &'static str,
        value: String,
    },
    WrongCase {
        written: String,
        key: &'static str,
    },
    /// With the keys that it has.
    NoRate(Vec<String>),
}

impl Record {
    pub fn parse(bytes: &[u8]) -> Result<Self, RecordFault> {
        let keys = lenient_json(bytes).map_err(|error| RecordFault::NotAnObject(error.to_string()));
        keys.map(Self)
    }

    fn fault_of(&self, key: &'static str) -> Option<RecordFault> {
        let Some(value) = self.0.get(key) else {
            let is_meant = |written: &&String| written.trim().eq_ignore_ascii_case(key);
            let written = self.0.keys().find(is_meant)?.clone();
            return Some(RecordFault::WrongCase { written, key });
        };
        let is_sound = value.is_null() || matches!(json::number(value), Some(0.0..f64::INFINITY));
        let value = value.to_string();
        (!is_sound).then_some(RecordFault::BadValue { key, value })
    }

    /// Why it gives no rate. A record with only a status means to give none.
    pub fn rate_fault(&self) -> Option<RecordFault> {
        if self.has_rate() {
            return None;
        }
        let no_rate = match RATES.into_iter().find(|key| self.0.contains_key(*key)) {
            Some(key) => RecordFault::BadValue {
                key,
                value: self.0[key].to_string(),
            },
            None => RecordFault::NoRate(self.0.keys().cloned().collect()),
        };
        let fault = RATES.into_iter().find_map(|key| self.fault_of(key));
        fault.or(self.status().is_none().then_some(no_rate))
    }

    pub fn other_faults(&self) -> impl Iterator<Item = RecordFault> {
        OTHER_FIGURES
            .into_iter()
            .filter_map(|key| self.fault_of(key))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)?
            .as_str()
            .map(str::trim)
            .filter(|text| !text.is_empty())
    }

    /// A status that is not one of ours counts as a crash.
    pub fn status(&self) -> Option<Status> {
        let status = serde_json::from_value(self.text("status")?.to_uppercase().into());
        Some(
            status
                .ok()
                .filter(|&status| status != Status::Skipped)
                .unwrap_or(Status::Crash),
        )
    }

    /// The cause, where it agrees with the status.
    pub fn cause(&self) -> Option<Cause> {
        let cause: Cause = serde_json::from_value(self.text("cause")?.into()).ok()?;
        (Some(cause.status()) == self.status()).then_some(cause)
    }

    pub fn error(&self) -> Option<&str> {
        self.text("error")
    }

    pub fn failed(&self) -> bool {
        self.status()
            .is_some_and(|status| status != Status::Success)
    }

    /// In a failed record, a zero means that the figure is unknown.
    pub fn number(&self, key: &str) -> Option<f64> {
        let number = json::number(self.0.get(key)?)?;
        (number.is_finite() && (number > 0.0 || number == 0.0 && !self.failed())).then_some(number)
    }

    /// For figures that are never truly zero.
    pub fn positive(&self, key: &str) -> Option<f64> {
        self.number(key).filter(|&number| number > 0.0)
    }

    pub fn has_rate(&self) -> bool {
        RATES.iter().any(|key| self.positive(key).is_some())
    }
}

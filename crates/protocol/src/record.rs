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

impl Record {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        lenient_json(bytes).map(Self)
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
        self.positive("ips")
            .or(self.positive("avg_batch_cost"))
            .is_some()
    }
}

//! The record that a trial may write to `{output}`. Any key may be missing or of the wrong type.

use serde_json::{Map, Value};

use crate::events::lenient_json;
use crate::text;
use crate::trial::{Cause, Outcome, Status, VramSource};

#[derive(Clone, Debug, Default)]
pub struct Record(Map<String, Value>);

impl Record {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        lenient_json(bytes)
            .map(Self)
            .map_err(|error| format!("the record is not a JSON object: {error}"))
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

    fn number(&self, key: &str) -> Option<f64> {
        let value = self.0.get(key)?;
        let number = value
            .as_f64()
            .or_else(|| value.as_str()?.trim().parse().ok())?;
        (number.is_finite() && (number > 0.0 || number == 0.0 && !self.failed())).then_some(number)
    }

    /// For figures that are never truly zero.
    fn positive(&self, key: &str) -> Option<f64> {
        self.number(key).filter(|&number| number > 0.0)
    }

    pub fn has_rate(&self) -> bool {
        self.positive("ips")
            .or(self.positive("avg_batch_cost"))
            .is_some()
    }

    /// Copies the record's figures.
    pub fn fill(&self, out: &mut Outcome) {
        out.really_ran(
            self.positive("batch_size").map(|n| n as u32),
            self.number("num_workers").map(|n| n as u32),
        );
        out.warmup_steps = self.number("warmup_steps").map(|n| n as u64);
        out.measure_steps = self.number("measure_steps").map(|n| n as u64);
        out.avg_batch_cost = self.positive("avg_batch_cost");
        out.avg_reader_cost = self.number("avg_reader_cost");
        out.ips = self.positive("ips").or(out
            .avg_batch_cost
            .map(|cost| f64::from(out.batch_size) / cost));
        let ratio = out
            .avg_reader_cost
            .zip(out.avg_batch_cost)
            .map(|(wait, all)| wait / all);
        out.reader_ratio = self.number("reader_ratio").or(ratio);
        out.total_vram_mb = self.positive("total_vram_mb");
        out.vram_pct = self.positive("vram_pct");
        out.saw_vram(self.positive("peak_vram_mb"), VramSource::Trial);
        out.avg_gpu_util = self.number("avg_gpu_util");
        out.avg_cpu_pct = self.number("avg_cpu_pct");
        out.error = self.error().filter(|_| self.failed()).map(text::plain);
    }
}

//! Turns whole trials into readings. A trial says less than a scout's turn: it does not time its workers,
//! and may not even report its waits.

use super::reading::{Reading, STARVED};
use super::setting::Setting;
use super::step::StepCurve;

/// The figures of a cell that ran in a process of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    pub setting: Setting,
    /// Samples a second.
    pub rate: f64,
    /// Half the rate's interval, as a share.
    pub margin: f64,
    /// The standard error from its steps alone.
    pub error: f64,
    pub waiting_share: Option<f64>,
    pub vram_mb: Option<f64>,
}

impl Measured {
    fn reading(&self, waiting_share: f64) -> Reading {
        let seconds = f64::from(self.setting.batch) / self.rate;
        Reading {
            setting: self.setting,
            replay: false,
            seconds,
            wait: waiting_share * seconds,
            load: match self.setting.workers {
                // A GPU that is still at work hides some of the loading, so only long waits show it all.
                0 => (waiting_share > 0.5).then_some(waiting_share * seconds),
                workers => (waiting_share > STARVED).then_some(f64::from(workers) * seconds),
            },
            vram_mb: self.vram_mb,
        }
    }

    /// Whether more workers clearly beat it, with no larger batch to thank.
    fn lacks_workers(&self, all: &[Self]) -> bool {
        all.iter().any(|other| {
            other.setting.workers > self.setting.workers
                && other.setting.batch <= self.setting.batch
                && (other.rate / self.rate).ln() > self.margin.hypot(other.margin)
        })
    }
}

/// Where waits are not reported, a cell waited if it lacked workers, for as long as the others' steps suggest.
pub fn readings(cells: &[Measured]) -> Vec<Reading> {
    let (unsaid, said): (Vec<&Measured>, Vec<&Measured>) = cells
        .iter()
        .partition(|cell| cell.waiting_share.is_none() && cell.lacks_workers(cells));
    let mut readings: Vec<Reading> = said
        .iter()
        .map(|cell| cell.reading(cell.waiting_share.unwrap_or(0.0)))
        .collect();
    if let Some(curve) = StepCurve::fit(&readings) {
        readings.extend(unsaid.iter().map(|cell| {
            let step = curve.seconds(cell.setting.batch);
            cell.reading((1.0 - step / cell.reading(0.0).seconds).max(0.0))
        }));
    }
    readings
}

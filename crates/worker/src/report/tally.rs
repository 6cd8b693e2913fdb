//! Sums the steps after the warm-up into rates, in constant space.

use orchestrate_protocol::record::WrittenRecord;
use orchestrate_protocol::writer::Step;

#[derive(Default)]
pub struct Tally {
    planned_warmup: u64,
    pub warmup_steps: u64,
    pub measure_steps: u64,
    samples: u64,
    wait: f64,
    first: Clocks,
    last: Clocks,
}

#[derive(Clone, Copy, Default)]
struct Clocks {
    wall: f64,
    cpu: f64,
}

impl Tally {
    pub fn new(planned_warmup: u64) -> Self {
        Self {
            planned_warmup,
            ..Self::default()
        }
    }

    /// Opens the measured stretch. Each warm-up step opens it anew.
    pub fn start(&mut self, wall: f64, cpu: f64) {
        self.first = Clocks { wall, cpu };
    }

    pub fn add(&mut self, step: &Step, cpu: f64) {
        if self.warmup_steps < self.planned_warmup {
            self.warmup_steps += 1;
            self.start(step.t, cpu);
        } else {
            self.measure_steps += 1;
            self.samples += step.samples;
            self.wait += step.wait.unwrap_or(0.0);
            self.last = Clocks { wall: step.t, cpu };
        }
    }

    /// Leaves the rates unknown if no step was measured.
    pub fn fill_rates(&self, record: &mut WrittenRecord) {
        let (seconds, steps) = (self.last.wall - self.first.wall, self.measure_steps as f64);
        if self.measure_steps > 0 && seconds > 0.0 {
            record.ips = Some(self.samples as f64 / seconds);
            record.avg_reader_cost = Some(self.wait / steps);
            record.avg_batch_cost = Some(seconds / steps);
            record.reader_ratio = Some(self.wait / seconds);
            record.avg_cpu_pct = Some(100.0 * (self.last.cpu - self.first.cpu) / seconds);
        }
    }
}

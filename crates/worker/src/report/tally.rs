//! Sums the steps after the warm-up into rates, in constant space.

use super::events::Step;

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

pub struct Rates {
    pub ips: f64,
    pub reader_cost: f64,
    pub batch_cost: f64,
    /// 100 is one busy core.
    pub cpu_pct: f64,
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
            self.wait += step.wait;
            self.last = Clocks { wall: step.t, cpu };
        }
    }

    pub fn rates(&self) -> Option<Rates> {
        let (seconds, steps) = (self.last.wall - self.first.wall, self.measure_steps as f64);
        (self.measure_steps > 0 && seconds > 0.0).then(|| Rates {
            ips: self.samples as f64 / seconds,
            reader_cost: self.wait / steps,
            batch_cost: seconds / steps,
            cpu_pct: 100.0 * (self.last.cpu - self.first.cpu) / seconds,
        })
    }
}

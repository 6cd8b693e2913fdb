//! Under `orchestrate`, reports each batch as a step. The process has one clock for them.

use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};

struct Log {
    file: File,
    origin: Instant,
    rank: u32,
    epochs_ended: u64,
    ended: Option<Instant>,
    /// Seconds between epochs, which the next step leaves out.
    paused: f64,
}

fn whole_number(variable: &str) -> u32 {
    std::env::var(variable)
        .ok()
        .and_then(|value| value.parse().ok())
        .unwrap_or(0)
}

impl Log {
    fn open() -> Option<Self> {
        let file = File::options()
            .append(true)
            .create(true)
            .open(std::env::var_os("ORCHESTRATE_EVENTS")?)
            .ok()?;
        let rank = whole_number("RANK");
        let mut log = Self {
            file,
            origin: Instant::now(),
            rank,
            epochs_ended: 0,
            ended: None,
            paused: 0.0,
        };
        if let ranks @ 2.. = whole_number("WORLD_SIZE") {
            log.append(&json!({"event": "facts", "world_size": ranks}));
        }
        Some(log)
    }

    /// One write, so that the lines of several ranks never mix. Training goes on if it fails.
    fn append(&mut self, line: &Value) {
        let _ = self.file.write_all(format!("{line}\n").as_bytes());
    }
}

pub struct Steps(&'static Mutex<Log>);

impl Steps {
    /// The process's steps, for benchmarks with the name of the first that started an epoch.
    pub fn claim(name: &str) -> Option<Self> {
        static CLAIMED: OnceLock<Option<(String, Mutex<Log>)>> = OnceLock::new();
        let (owner, log) = CLAIMED
            .get_or_init(|| Some((name.to_owned(), Mutex::new(Log::open()?))))
            .as_ref()?;
        (owner == name).then_some(Self(log))
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start_epoch(&self) {
        let mut log = self.log();
        log.paused += log
            .ended
            .take()
            .map_or(0.0, |ended| ended.elapsed().as_secs_f64());
    }

    pub fn record(&self, samples: usize, loss: Option<f64>) {
        let mut log = self.log();
        let t = log.origin.elapsed().as_secs_f64();
        let mut step =
            json!({"t": t, "samples": samples, "epoch": log.epochs_ended, "rank": log.rank});
        if log.paused > 0.0 {
            step["paused"] = std::mem::take(&mut log.paused).into();
        }
        if let Some(loss) = loss {
            // JSON has no number for these.
            step["loss"] = if loss.is_finite() {
                loss.into()
            } else {
                loss.to_string().into()
            };
        }
        log.append(&step);
    }

    pub fn end_epoch(&self) {
        let mut log = self.log();
        log.epochs_ended += 1;
        log.ended = Some(Instant::now());
    }
}

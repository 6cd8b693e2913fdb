//! Under `orchestrate`, reports each batch as a step. The process has one clock for them.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::writer::{EventWriter, Step};

/// Training goes on if a line cannot be written.
struct Log {
    events: EventWriter,
    origin: Instant,
    rank: u32,
    epochs_ended: u64,
    ended: Option<Instant>,
    /// Seconds between epochs, which the next step leaves out.
    paused: Option<f64>,
}

fn whole_number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

impl Log {
    fn open() -> Option<Self> {
        let events = EventWriter::from_env().ok()??;
        if let world_size @ Some(2..) = whole_number("WORLD_SIZE") {
            let _ = events.facts(&Facts {
                world_size,
                ..Facts::default()
            });
        }
        Some(Self {
            events,
            origin: Instant::now(),
            rank: whole_number("RANK").unwrap_or(0),
            epochs_ended: 0,
            ended: None,
            paused: None,
        })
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
        if let Some(ended) = log.ended.take() {
            *log.paused.get_or_insert(0.0) += ended.elapsed().as_secs_f64();
        }
    }

    pub fn record(&self, samples: usize, loss: Option<f64>) {
        let mut log = self.log();
        let step = Step {
            t: log.origin.elapsed().as_secs_f64(),
            samples: samples as u64,
            loss,
            rank: Some(log.rank),
            epoch: Some(log.epochs_ended),
            paused: log.paused.take(),
            ..Step::default()
        };
        let _ = log.events.step(&step);
    }

    pub fn end_epoch(&self) {
        let mut log = self.log();
        log.epochs_ended += 1;
        log.ended = Some(Instant::now());
    }
}

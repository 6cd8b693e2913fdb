//! The signals that ask a run to stop or pause, as flags that its loops look at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, signal};
use orchestrate_common::error::{Error, Result};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ};
use signal_hook::flag;

/// Why a trial must end without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Signal(u8),
    Budget,
    /// Ctrl-Z, or a stop by other means. The trial is run again afterwards.
    Pause,
}

#[derive(Clone, Debug, Default)]
pub struct Signals {
    stop: Arc<AtomicUsize>,
    pause: Arc<AtomicBool>,
    continued: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Signals {
    pub fn listen(budget: Option<f64>) -> Result<Self> {
        let signals = Self {
            deadline: budget.map(|seconds| Instant::now() + Duration::from_secs_f64(seconds)),
            ..Self::default()
        };
        signals
            .register()
            .map_err(|cause| Error::system("listen for signals", &cause))?;
        Ok(signals)
    }

    fn register(&self) -> std::io::Result<()> {
        // A second Ctrl-C exits on the spot, and the guardian ends the trial.
        let pressed = Arc::new(AtomicBool::new(false));
        flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, pressed.clone())?;
        flag::register(SIGINT, pressed)?;
        // SAFETY: no handler is installed; this only learns whether `nohup` has had SIGHUP ignored.
        let hangup_ignored = matches!(
            unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }?,
            SigHandler::SigIgn
        );
        for number in [SIGINT, SIGTERM, SIGHUP]
            .into_iter()
            .filter(|&number| number != SIGHUP || !hangup_ignored)
        {
            flag::register_usize(number, self.stop.clone(), number as usize)?;
        }
        flag::register(SIGTSTP, self.pause.clone())?;
        flag::register(SIGCONT, self.continued.clone())?;
        // With a handler, a write past the file size limit fails like any other on a full disk.
        flag::register(SIGXFSZ, Arc::default()).map(drop)
    }

    pub fn interruption(&self) -> Option<Interruption> {
        match self.stop.load(SeqCst) {
            0 if self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline) =>
            {
                Some(Interruption::Budget)
            }
            0 => (self.pause.load(SeqCst) || self.continued.load(SeqCst))
                .then_some(Interruption::Pause),
            number => Some(Interruption::Signal(number as u8)),
        }
    }

    pub async fn wait(&self) -> Interruption {
        loop {
            match self.interruption() {
                Some(interruption) => return interruption,
                None => tokio::time::sleep(Duration::from_millis(40)).await,
            }
        }
    }

    /// Carries out a Ctrl-Z, now that no trial holds the GPU. Returns once the run is continued.
    pub fn pause_if_asked(&self) {
        if self.pause.swap(false, SeqCst) && !self.continued.load(SeqCst) {
            let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
        }
        self.continued.store(false, SeqCst);
    }

    /// Carries out a pause, and gives a signal so long to follow it. Returns what is left to stop the run.
    pub async fn ride_out_pause(&self, grace: Duration) -> Option<Interruption> {
        while self.interruption() == Some(Interruption::Pause) {
            self.pause_if_asked();
            let _ = tokio::time::timeout(grace, self.wait()).await;
        }
        self.interruption()
    }

    pub fn seconds_left(&self) -> Option<f64> {
        self.deadline.map(|deadline| {
            deadline
                .saturating_duration_since(Instant::now())
                .as_secs_f64()
        })
    }
}

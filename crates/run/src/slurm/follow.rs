//! Follows a round to its end, mostly by the folder, so that the controller is seldom asked.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use orchestrate_common::error::Result;
use orchestrate_common::files::shorten;
use orchestrate_common::say;
use signal_hook::consts::SIGHUP;

use super::client::{Client, Queued};
use super::round::{Receipt, Round};
use crate::signals::{Interruption, Signals};

/// The pause between looks at the folder. It grows while nothing happens.
const FOLDER_PAUSE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
/// The same for the queue, which is asked only to learn of jobs that left no receipt.
const QUEUE_PAUSE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// How long the controller may fail to answer.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(900);

/// What a look at the folder showed.
#[derive(Default)]
pub struct FolderNews {
    pub has_news: bool,
    /// The tasks that have nothing left worth measuring.
    pub needless: Vec<usize>,
}

pub struct Follower<'a> {
    pub client: &'a Client,
    pub signals: &'a Signals,
}

impl Follower<'_> {
    /// Until the round is over or the run is interrupted. `look` is given the queue as last seen.
    pub fn follow(
        &self,
        round: &Round,
        look: &mut dyn FnMut(&[Queued]) -> Result<FolderNews>,
    ) -> Result<Option<Interruption>> {
        let jobs = round.order()?.jobs();
        let (mut finished, mut interrupted, mut needless) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut folder_pause, mut queue_pause) = (FOLDER_PAUSE.0, QUEUE_PAUSE.0);
        let (mut asked_at, mut answered_at) = (Instant::now(), Instant::now());
        let (mut queue, mut is_gone, mut cancelled) = (Vec::new(), false, 0);
        loop {
            // Receipts are read first: the trials of a job that has finished are then there to be seen.
            for (task, receipt) in round.receipts(|task| !finished.contains(&task)) {
                match receipt {
                    Receipt::Failed(mut error) => {
                        self.client.cancel_all()?;
                        error.message += &format!("\n  job's log: {}", shorten(&round.log(task)));
                        return Err(error);
                    }
                    Receipt::Interrupted if interrupted.insert(task) => queue_pause = QUEUE_PAUSE.0,
                    Receipt::Interrupted => {}
                    _ => _ = finished.insert(task),
                }
            }
            let news = look(&queue)?;
            if is_gone || finished.len() == jobs {
                return Ok(None);
            }
            needless.extend(
                news.needless
                    .into_iter()
                    .filter(|task| !finished.contains(task)),
            );
            if needless.len() > cancelled {
                queue_pause = QUEUE_PAUSE.0;
            }
            if asked_at.elapsed() >= queue_pause {
                match self.client.queue() {
                    Ok(jobs) => {
                        (is_gone, queue, answered_at) = (jobs.is_empty(), jobs, Instant::now());
                        let unwanted = queue.iter().filter(|job| needless.contains(&job.task));
                        // A job that cannot be cancelled finds nothing to do, and ends.
                        let _ = self
                            .client
                            .cancel(unwanted.map(|job| job.id.clone()).collect());
                    }
                    Err(error) if answered_at.elapsed() > LONGEST_OUTAGE => return Err(error),
                    Err(_) => {}
                }
                (asked_at, cancelled) = (Instant::now(), needless.len());
                queue_pause = (2 * queue_pause).min(QUEUE_PAUSE.1);
            }
            folder_pause = match news.has_news {
                true => FOLDER_PAUSE.0,
                false => folder_pause.mul_f64(1.1).min(FOLDER_PAUSE.1),
            };
            if let Some(interruption) = self.rest(folder_pause) {
                self.let_go(interruption)?;
                return look(&queue).map(|_| Some(interruption));
            }
        }
    }

    /// Sleeps, unless the run must end. Ctrl-Z stops only the submitter.
    pub fn rest(&self, pause: Duration) -> Option<Interruption> {
        let began = Instant::now();
        while began.elapsed() < pause {
            match self.signals.interruption() {
                Some(Interruption::Pause) => self.signals.pause_if_asked(),
                Some(interruption) => return Some(interruption),
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        }
        None
    }

    pub fn let_go(&self, interruption: Interruption) -> Result<()> {
        // A lost connection is nobody's wish to stop.
        if interruption == Interruption::Signal(SIGHUP as u8) {
            say::status("The Slurm jobs go on");
            return Ok(());
        }
        self.client
            .cancel_all()
            .map(|()| say::status("The run's Slurm jobs are cancelled"))
    }
}

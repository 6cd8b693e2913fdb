//! Gets a round into the queue, through submit limits and a controller that does not answer.

use std::path::Path;
use std::time::{Duration, Instant};

use orchestrate_common::error::Result;
use orchestrate_common::say;
use orchestrate_core::text::{self, shell_line};
use orchestrate_store::Folder;

use super::client::Submission;
use super::follow::{Follower, LONGEST_OUTAGE};
use super::job;
use super::round::{Order, Round};
use crate::signals::Interruption;

/// The pause before another try. It doubles.
const PAUSE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));

pub struct Sender<'a> {
    pub follower: Follower<'a>,
    pub folder: &'a Folder,
    pub program: &'a Path,
    pub flags: Vec<String>,
    pub jobs_at_once: usize,
}

pub enum Sent {
    Round(Round),
    Interrupted(Interruption),
}

impl Sender<'_> {
    /// The round may have only the first of the order's jobs. Later rounds take the cells that it leaves.
    pub fn send(&self, mut order: Order, purpose: &str) -> Result<Sent> {
        let (mut pause, mut answered_at) = (PAUSE.0, Instant::now());
        let asked = order.jobs();
        loop {
            let round = Round::create(self.folder, &order)?;
            let submitted = self.submit(&round, order.jobs());
            match submitted.inspect_err(|_| round.remove())? {
                Submission::Accepted(id) => {
                    let jobs = text::count(order.jobs(), "job");
                    say::status(&if order.jobs() == asked {
                        format!("Submitted Slurm array {id}: {jobs} {purpose}")
                    } else {
                        format!(
                            "Submitted Slurm array {id}: {jobs}, as there is no room for {asked}"
                        )
                    });
                    return Ok(Sent::Round(round));
                }
                Submission::NoRoom(error) => {
                    round.remove();
                    answered_at = Instant::now();
                    if order.halve() {
                        continue;
                    }
                    say::note_once(&format!(
                        "waiting for room in the queue ({})",
                        error.message
                    ));
                }
                Submission::NoAnswer(error) => {
                    say::note_once(&format!("waiting for Slurm to answer ({})", error.message));
                    if let Some(sent) = self.look_for(&round, pause)? {
                        return Ok(sent);
                    }
                    round.withdraw()?;
                    if answered_at.elapsed() > LONGEST_OUTAGE {
                        return Err(error);
                    }
                }
            }
            if let Some(interruption) = self.follower.rest(pause) {
                return Ok(Sent::Interrupted(interruption));
            }
            pause = (2 * pause).min(PAUSE.1);
        }
    }

    /// `None` once the controller has answered, and does not have the round.
    fn look_for(&self, round: &Round, mut pause: Duration) -> Result<Option<Sent>> {
        let began = Instant::now();
        loop {
            if let Some(interruption) = self.follower.rest(pause) {
                round.withdraw()?;
                self.follower.let_go(interruption)?;
                return Ok(Some(Sent::Interrupted(interruption)));
            }
            match self.follower.client.queue() {
                // A job of an earlier round may be slow to end. This one then proves empty, and runs again.
                Ok(queue) if !queue.is_empty() || round.has_begun() => {
                    say::status("Slurm had taken the jobs");
                    return Ok(Some(Sent::Round(round.clone())));
                }
                Ok(_) => return Ok(None),
                Err(error) if began.elapsed() > LONGEST_OUTAGE => return Err(error),
                Err(_) => pause = (2 * pause).min(PAUSE.1),
            }
        }
    }

    fn submit(&self, round: &Round, jobs: usize) -> Result<Submission> {
        let words = [
            self.program.display().to_string(),
            job::ROLE.into(),
            round.path.display().to_string(),
        ];
        // With `exec`, Slurm's signals reach the supervisor, and no shell dies of them first.
        let script = format!("#!/bin/sh\nexec {}\n", shell_line(&words));
        let logs = Round {
            path: round.path.display().to_string().replace('%', "%%").into(),
        }
        .log("%a");
        let own = [
            format!("--array=0-{}%{}", jobs - 1, self.jobs_at_once),
            format!("--output={}", logs.display()),
            "--open-mode=append".into(),
        ];
        let flags = [&self.flags[..], &own].concat();
        self.follower.client.submit(&flags, &script)
    }
}

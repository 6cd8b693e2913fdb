//! The jobs that an earlier submitter has left in the queue.

use std::time::Duration;

use orchestrate_common::error::{Error, Result};
use orchestrate_store::Folder;

use super::client::Client;
use super::round::Round;
use crate::options::RunOptions;

/// Deals with them before the folder is touched. True if some are left to go on.
pub fn clear_the_way(folder: &Folder, options: &RunOptions) -> Result<bool> {
    // A folder may have been copied off the cluster.
    if Round::latest_first(folder).next().is_none() || which::which("squeue").is_err() {
        return Ok(false);
    }
    let client = Client::new(folder);
    if client.queue()?.is_empty() {
        return Ok(false);
    }
    match (options.fresh, options.cluster.slurm) {
        (true, _) => end_jobs(&client).map(|()| false),
        (false, true) => Ok(true),
        (false, false) => Err(Error::input(
            format!("Slurm jobs are still at work on {}", folder.shown()),
            format!(
                "`orchestrate resume` picks them up, and `scancel --name {}` ends them",
                client.job_name
            ),
        )),
    }
}

/// Cancels our jobs, and waits until they can no longer write to the folder.
pub fn end_jobs(client: &Client) -> Result<()> {
    client.cancel_all()?;
    for _ in 0..60 {
        if client.queue()?.is_empty() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(2));
    }
    Err(Error::input(
        "the folder's cancelled Slurm jobs have not ended",
        "try again once `squeue` shows none",
    ))
}

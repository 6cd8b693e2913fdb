//! The space of a run: the user's ranges, or ranges that suit the machine.

use std::collections::BTreeSet;

use orchestrate_common::error::{Error, Result};
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::text;
use orchestrate_core::training::divisors;

use super::options::Options;

const MAX_CELLS: usize = 20_000;

pub fn doubling(from: u32, to: u32) -> Vec<u32> {
    (0..31)
        .map(|power| 1 << power)
        .filter(|batch| (from..=to).contains(batch))
        .collect()
}

/// `tune` climbs only while that pays and fits, so its ranges can be generous.
pub fn generous_batches(hardware: &Hardware) -> Vec<u32> {
    let largest = match hardware.gpus.first() {
        Some(gpu) => (gpu.total_mb.or(hardware.ram_mb).unwrap_or(0.0) / 16.0).clamp(512.0, 8192.0),
        None => (hardware.ram_mb.unwrap_or(0.0) / 16.0).clamp(256.0, 1024.0),
    };
    doubling(1, largest as u32)
}

/// Adds 3, 6, 12, 24, 48 and so on to powers of two. The largest batch that fits is as often one of those.
pub fn with_halfway_batches(powers: &[u32]) -> Vec<u32> {
    let halfway = powers.windows(2).map(|pair| pair[0].midpoint(pair[1]));
    let all: BTreeSet<u32> = halfway.chain(powers.iter().copied()).collect();
    all.into_iter().collect()
}

/// One for each usable core, as far as memory allows half a GiB each.
pub fn generous_workers(hardware: &Hardware) -> Vec<u32> {
    let by_memory = hardware.ram_mb.map_or(u32::MAX, |mb| (mb / 512.0) as u32);
    (0..=hardware.usable_cores.min(by_memory).min(64)).collect()
}

/// The user's batches or else the `usual` ones, as far as they divide any effective batch.
pub fn batches(options: &Options, usual: Vec<u32>) -> Result<Vec<u32>> {
    let Some(all) = options.fixed_effective_batch() else {
        return Ok(options.batch.clone().unwrap_or(usual));
    };
    let mut batch = options.batch.clone().unwrap_or_else(|| divisors(all));
    batch.retain(|batch| all % batch == 0);
    if batch.is_empty() {
        return Err(Error::input(
            format!("no size in --batch divides the effective batch of {all}"),
            "leave out --batch to try its divisors",
        ));
    }
    Ok(batch)
}

/// The user's ranges, or else the usual ones.
pub fn space(options: &Options, usual_batches: Vec<u32>, usual_workers: Vec<u32>) -> Result<Space> {
    let batch = batches(options, usual_batches)?;
    let workers = options.workers.clone().unwrap_or(usual_workers);
    let space = Space {
        batch,
        workers,
        axes: options.axis.iter().cloned().collect(),
    };
    if space.size() > MAX_CELLS {
        let message = format!(
            "the grid has {} settings, above the limit of {}",
            text::whole(space.size() as f64),
            text::whole(MAX_CELLS as f64)
        );
        return Err(Error::input(
            message,
            "narrow the ranges, or give them a step, as in --workers 0..32:4",
        ));
    }
    Ok(space)
}

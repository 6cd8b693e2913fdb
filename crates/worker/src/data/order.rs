//! Says which samples are in the n-th batch. Each epoch is a fresh shuffle, less the samples that do not
//! fill a batch. It is computed and not stored, so threads share nothing and a new epoch costs nothing.

use std::collections::TryReserveError;

use fastrand::Rng;
use orchestrate_protocol::status::Cause;

use super::Dataset;
use crate::failure::Failure;

#[derive(Clone, Copy)]
pub struct Order {
    size: u64,
    batch_size: u64,
    seed: u64,
}

impl Order {
    pub fn new(dataset: &dyn Dataset, batch_size: usize, seed: u64) -> Result<Self, Failure> {
        let (name, size) = (dataset.name(), dataset.size());
        if size == 0 {
            return Err(Failure::config(
                format!("{name} is empty"),
                "give the job some samples",
            ));
        }
        if size < batch_size {
            return Err(Failure::new(
                Cause::BatchTooLarge,
                format!("{name} has {size} samples, fewer than one batch of {batch_size}"),
                format!("use a batch of at most {size}, or more data"),
            ));
        }
        Ok(Self {
            size: size as u64,
            batch_size: batch_size as u64,
            seed: mix(seed),
        })
    }

    pub fn epoch_batches(&self) -> u64 {
        self.size / self.batch_size
    }

    pub fn indices(&self, batch: u64) -> Result<Vec<usize>, TryReserveError> {
        let key = mix(self.seed ^ (batch / self.epoch_batches()));
        let first = batch % self.epoch_batches() * self.batch_size;
        let places = first..first + self.batch_size;
        let mut indices = Vec::new();
        indices.try_reserve_exact(self.batch_size as usize)?;
        indices.extend(places.map(|place| self.shuffle(place, key) as usize));
        Ok(indices)
    }

    /// Randomness for this batch's augmentation.
    pub fn rng(&self, batch: u64) -> Rng {
        Rng::with_seed(mix(!self.seed ^ batch))
    }

    /// A Feistel network permutes the next power of 4; repeating it until it lands in range permutes `0..size`.
    fn shuffle(&self, mut place: u64, key: u64) -> u64 {
        let half = (self.size.ilog2() + 1).div_ceil(2);
        let mask = (1 << half) - 1;
        loop {
            let (mut left, mut right) = (place >> half, place & mask);
            for round in 0..4 {
                (left, right) = (right, left ^ (mix(key ^ (right << 2) ^ round) & mask));
            }
            place = (left << half) | right;
            if place < self.size {
                return place;
            }
        }
    }
}

fn mix(value: u64) -> u64 {
    Rng::with_seed(Rng::with_seed(value).u64(..)).u64(..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch(size: u64, seed: u64, number: u64) -> Vec<usize> {
        let order = Order {
            size,
            batch_size: 1,
            seed: mix(seed),
        };
        (number * size..(number + 1) * size)
            .flat_map(|batch| order.indices(batch).unwrap())
            .collect()
    }

    #[test]
    fn an_epoch_holds_every_sample_once() {
        for size in [1, 2, 3, 16, 17, 1000] {
            let mut seen = epoch(size, 7, 3);
            seen.sort_unstable();
            assert_eq!(seen, (0..size as usize).collect::<Vec<_>>());
        }
    }

    #[test]
    fn seeds_and_epochs_start_on_different_samples() {
        let first = &epoch(10_000, 1, 0)[..100];
        for other in [epoch(10_000, 2, 0), epoch(10_000, 1, 1)] {
            assert!(
                other[..100]
                    .iter()
                    .filter(|index| first.contains(index))
                    .count()
                    < 10
            );
        }
    }
}

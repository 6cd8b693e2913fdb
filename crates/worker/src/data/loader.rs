//! Loads batches ahead of the training step. As in PyTorch's DataLoader, each worker makes whole batches,
//! the workers take turns, and each is at most `prefetch` batches ahead. Unlike there, epochs run together.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};

use super::{Batch, Dataset, Loading, Order};
use crate::failure;
use crate::torch::Backend;

pub struct Loader {
    source: Source,
    /// One for each worker. Dropping them stops the workers.
    queues: Vec<Receiver<Result<Batch>>>,
    ready: Arc<AtomicUsize>,
    taken: u64,
}

#[derive(Clone)]
struct Source {
    dataset: Arc<dyn Dataset>,
    order: Order,
    backend: Backend,
}

impl Source {
    fn load(&self, number: u64) -> Result<Batch> {
        let mut loading = Loading {
            rng: self.order.rng(number),
            backend: self.backend,
        };
        let batch = self
            .dataset
            .load(&self.order.indices(number)?, &mut loading)?;
        Ok(Batch {
            inputs: self.backend.pin(batch.inputs)?,
            targets: self.backend.pin(batch.targets)?,
        })
    }
}

impl Loader {
    pub fn start(
        dataset: Arc<dyn Dataset>,
        order: Order,
        backend: Backend,
        workers: u16,
        prefetch: NonZeroU16,
    ) -> Result<Self> {
        let source = Source {
            dataset,
            order,
            backend,
        };
        let ready = Arc::new(AtomicUsize::new(0));
        let spawn = |worker: u16| {
            // A worker that is blocked on sending holds one more batch.
            let (queue, queued) = mpsc::sync_channel(usize::from(prefetch.get()) - 1);
            let (source, ready) = (source.clone(), Arc::clone(&ready));
            let work = move || {
                for number in (u64::from(worker)..).step_by(workers.into()) {
                    let batch = failure::catch(|| source.load(number));
                    ready.fetch_add(1, Relaxed);
                    if queue.send(batch).is_err() {
                        break;
                    }
                }
            };
            thread::Builder::new()
                .name(format!("loader-{worker}"))
                .spawn(work)
                .with_context(|| {
                    format!("cannot start loader worker {} of {workers}", worker + 1)
                })?;
            Ok(queued)
        };
        let queues = (0..workers).map(spawn).collect::<Result<_>>()?;
        Ok(Self {
            source,
            queues,
            ready,
            taken: 0,
        })
    }

    /// How many batches are loaded and waiting.
    pub fn ready(&self) -> usize {
        self.ready.load(Relaxed)
    }

    /// The next batch, which is the same whatever the number of workers.
    pub fn take(&mut self) -> Result<Batch> {
        let number = self.taken;
        self.taken += 1;
        if self.queues.is_empty() {
            return self.source.load(number);
        }
        let queue = &self.queues[(number % self.queues.len() as u64) as usize];
        let batch = queue.recv().context("a loader worker stopped")?;
        self.ready.fetch_sub(1, Relaxed);
        batch
    }
}

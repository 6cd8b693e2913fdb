//! The training step. It only queues work on the device, and never reads a result back.

mod optimizer;
mod scaler;

use std::collections::{HashSet, VecDeque};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tch::nn::VarStore;
use tch::{Kind, Tensor};

use crate::data::{Batch, Loader};
use crate::failure::Failure;
use crate::job::Loss;
use crate::settings::Settings;
use crate::torch::{Backend, Mark, shim};
use optimizer::Optimizer;

/// How many batches may sit in the device's queue before it has begun them. Each holds GPU memory.
const RUN_AHEAD: usize = 2;
const RUN_AHEAD_POLL: Duration = Duration::from_micros(100);

/// The time for which the device had nothing to do but wait for one batch.
pub struct Stall {
    /// The work before the batch is finished.
    pub from: Mark,
    /// The batch is on the device.
    pub until: Mark,
}

/// A step that is in the device's queue. Read it only once `done` is reached.
pub struct QueuedStep {
    /// One for each batch.
    pub stalls: Vec<Arc<Stall>>,
    /// Batches that were waiting when the step took its first.
    pub ready: usize,
    /// On the host.
    pub loss: Option<Tensor>,
    pub done: Mark,
}

/// The variables to train, each once, in the layout that the settings ask for.
pub fn parameters(vars: &VarStore, settings: &Settings) -> Result<Vec<Tensor>> {
    let mut params = vars.trainable_variables();
    // TorchScript lists a tied weight under each of its names.
    let mut seen = HashSet::new();
    params.retain(|param| param.numel() > 0 && seen.insert(param.data_ptr()));
    for param in &params {
        if param.kind() != Kind::Float {
            Err(Failure::config(
                format!("the model has a parameter of type {:?}", param.kind()),
                "keep the weights in float32; the precision setting casts them for each step",
            ))?;
        }
        if settings.channels_last && param.dim() == 4 {
            shim::make_channels_last(param)?;
        }
    }
    Ok(params)
}

pub struct Trainer {
    backend: Backend,
    loader: Loader,
    /// None when only the loader is measured.
    model: Option<(Loss, Optimizer)>,
    accumulate: u16,
    recent: VecDeque<Arc<Stall>>,
}

impl Trainer {
    pub fn new(
        backend: Backend,
        loader: Loader,
        loss: Option<Loss>,
        params: Vec<Tensor>,
        settings: &Settings,
        accumulate: NonZeroU16,
    ) -> Result<Self> {
        let model = match loss {
            Some(loss) => Some((loss, Optimizer::new(params, settings, backend)?)),
            None => None,
        };
        Ok(Self {
            backend,
            loader,
            model,
            accumulate: accumulate.get(),
            recent: VecDeque::new(),
        })
    }

    /// Queues a forward and a backward pass for each batch of the step, and then one update.
    pub fn step(&mut self) -> Result<QueuedStep> {
        let mut stalls = Vec::new();
        let mut first_ready = None;
        let mut total: Option<Tensor> = None;
        for _ in 0..self.accumulate {
            self.limit_run_ahead()?;
            first_ready.get_or_insert(self.loader.ready());
            let (batch, stall) = self.next_batch()?;
            stalls.push(stall);
            if let Some((loss, optimizer)) = &mut self.model {
                let mut loss = scalar(self.backend.autocast(|| loss(&batch))?)?;
                if self.accumulate > 1 {
                    loss = loss.f_div_scalar(f64::from(self.accumulate))?;
                }
                optimizer.backward(&loss)?;
                total = Some(match total {
                    Some(total) => total + loss.detach(),
                    None => loss.detach(),
                });
            }
        }
        if let Some((_, optimizer)) = &mut self.model {
            optimizer.step()?;
        }
        let loss = total
            .map(|total| self.backend.download(&total))
            .transpose()?;
        Ok(QueuedStep {
            stalls,
            ready: first_ready.unwrap_or(0),
            loss,
            done: self.backend.mark()?,
        })
    }

    /// Keeps the host from running far ahead, while leaving the device work to do.
    fn limit_run_ahead(&mut self) -> Result<()> {
        if self.recent.len() >= RUN_AHEAD
            && let Some(oldest) = self.recent.pop_front()
        {
            oldest.until.wait(RUN_AHEAD_POLL)?;
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<(Batch, Arc<Stall>)> {
        let from = self.backend.mark()?;
        let batch = self.loader.take()?;
        let batch = Batch {
            inputs: self.backend.upload(batch.inputs)?,
            targets: self.backend.upload(batch.targets)?,
        };
        let stall = Arc::new(Stall {
            from,
            until: self.backend.mark()?,
        });
        self.recent.push_back(Arc::clone(&stall));
        Ok((batch, stall))
    }
}

fn scalar(loss: Tensor) -> Result<Tensor, Failure> {
    if loss.dim() == 0 {
        return Ok(loss);
    }
    let message = format!(
        "the loss has shape {:?}, and must be one number",
        loss.size()
    );
    Err(Failure::config(message, "return its mean over the batch"))
}

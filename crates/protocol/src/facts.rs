//! What a trial says about its job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a trial said about its job. `docs/reference/protocol.md` explains each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub batch_size: Option<u32>,
    pub num_workers: Option<u32>,
    pub own_batch_size: Option<u32>,
    pub own_num_workers: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accumulate: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_accumulate: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backward_samples: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpointing: Option<bool>,
    pub prefetch: Option<u32>,
    pub dataset_size: Option<u64>,
    pub epoch_batches: Option<u64>,
    /// Whether each worker delivers the whole stream.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub workers_repeat: bool,
    pub world_size: Option<u32>,
    /// The ranks that work on another rank's batches. `orchestrate` counts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharing_ranks: Option<u32>,
    /// The job works out its accumulation from its batch, so the user has none to set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub derives_accumulation: Option<bool>,
    /// The job uses no more, whatever it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_workers: Option<u32>,
    /// Whether the steps are batches of inference. False if they were taken for that until the job trained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inference: Option<bool>,
    pub device: Option<String>,
    /// The worker writes it for people who read its events. `orchestrate` does not keep it.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub precision: Option<String>,
    /// Whether it trains in float32 alone, on a GPU that is far faster in bf16.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub full_precision: bool,
    pub parameters: Option<u64>,
    /// The part of the optimizers' parameters that takes no gradient, if any does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_share: Option<f64>,
    /// Whether the probe has a loader through which it can make the checks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checkable: bool,
    pub model_vram_mb: Option<f64>,
    pub versions: BTreeMap<String, Option<String>>,
}

impl Facts {
    /// The ranks that have batches of their own.
    pub fn data_ranks(&self) -> u32 {
        data_ranks(self.world_size, self.sharing_ranks)
    }

    /// Whether the job came to this accumulation by itself.
    pub fn derived(&self, accumulate: u32) -> bool {
        self.derives_accumulation == Some(true) && self.accumulate == Some(accumulate)
    }

    pub fn is_python(&self) -> bool {
        self.versions.contains_key("python")
    }

    pub fn is_inference(&self) -> bool {
        self.inference == Some(true)
    }
}

pub(crate) fn data_ranks(all: Option<u32>, sharing: Option<u32>) -> u32 {
    all.unwrap_or(1).saturating_sub(sharing.unwrap_or(0)).max(1)
}

/// A change to a file that was kept from happening.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Diversion {
    pub path: String,
    pub action: String,
}

//! What a trial says about its job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a trial said about its job. `docs/protocol.md` explains each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub batch_size: Option<u32>,
    pub num_workers: Option<u32>,
    pub own_batch_size: Option<u32>,
    pub own_num_workers: Option<u32>,
    pub prefetch: Option<u32>,
    pub dataset_size: Option<u64>,
    pub epoch_batches: Option<u64>,
    pub world_size: Option<u32>,
    pub device: Option<String>,
    /// The worker writes it for people who read its events. `orchestrate` does not keep it.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub precision: Option<String>,
    pub parameters: Option<u64>,
    pub model_vram_mb: Option<f64>,
    pub versions: BTreeMap<String, Option<String>>,
}

/// A change to a file that was kept from happening.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Diversion {
    pub path: String,
    pub action: String,
}

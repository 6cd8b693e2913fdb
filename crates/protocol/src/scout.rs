//! What a scouting job and `orchestrate` say to each other, beyond what any trial does.

use serde::{Deserialize, Serialize};

/// A line of the orders file. The job follows the newest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OrderLine {
    /// Rises from 1. Each step names the order that it belongs to.
    pub order: u32,
    pub batch: u32,
    pub workers: u32,
    /// Whether to train on one batch again and again, with no loader.
    pub replay: bool,
    /// Activation checkpointing, where it is not to be as the job started with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpointing: Option<bool>,
}

/// The keys of the `scouting` event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScoutFacts {
    pub own_batch_size: Option<u32>,
    pub own_num_workers: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_accumulate: Option<u32>,
    /// Whether the job started with activation checkpointing, if its framework has a switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpointing: Option<bool>,
    /// The real tokens in an average sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_tokens: Option<f64>,
    /// In one rank's epoch.
    pub samples: Option<u64>,
    pub drop_last: Option<bool>,
    pub persistent_workers: Option<bool>,
    pub worker_start_seconds: Option<f64>,
    pub world_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharing_ranks: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_workers: Option<u32>,
    pub compiled: Option<bool>,
    /// The most that the allocator could reserve.
    pub vram_room_mb: Option<f64>,
    pub total_vram_mb: Option<f64>,
    pub vram_cap_mb: Option<f64>,
    /// Further workers repeat a stream, or get none of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub useful_workers: Option<u32>,
}

impl ScoutFacts {
    /// The ranks that have batches of their own.
    pub fn data_ranks(&self) -> u32 {
        crate::facts::data_ranks(self.world_size, self.sharing_ranks)
    }

    /// Takes over what `news` knows.
    pub fn learn(&mut self, news: &Self) {
        *self = Self {
            own_batch_size: news.own_batch_size.or(self.own_batch_size),
            own_num_workers: news.own_num_workers.or(self.own_num_workers),
            own_accumulate: news.own_accumulate.or(self.own_accumulate),
            checkpointing: news.checkpointing.or(self.checkpointing),
            sample_tokens: self.sample_tokens.or(news.sample_tokens),
            samples: news.samples.or(self.samples),
            drop_last: news.drop_last.or(self.drop_last),
            persistent_workers: news.persistent_workers.or(self.persistent_workers),
            worker_start_seconds: news.worker_start_seconds.or(self.worker_start_seconds),
            world_size: news.world_size.or(self.world_size),
            sharing_ranks: news.sharing_ranks.or(self.sharing_ranks),
            most_workers: news.most_workers.or(self.most_workers),
            compiled: news.compiled.or(self.compiled),
            vram_room_mb: news.vram_room_mb.or(self.vram_room_mb),
            total_vram_mb: news.total_vram_mb.or(self.total_vram_mb),
            vram_cap_mb: news.vram_cap_mb.or(self.vram_cap_mb),
            useful_workers: news.useful_workers.or(self.useful_workers),
        };
    }
}

/// Why settings cannot be tried inside one running job. The first group are reasons of `cannot_scout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    NoLoader,
    FixedBatches,
    Stream,
    CudaGraphs,
    Ranks,
    SeveralLoaders,
    KeepsBatches,
    FixedShapes,

    /// It is the worker, or another program that reports for itself.
    ReportsItself,
    /// Further axes are fixed when the job starts.
    Axes,
    /// It died of something that no smaller setting would mend.
    Died,
    /// It kept ending before the scout had seen enough.
    EndsEarly,
    /// In a process of its own, the winner did not run as it had in the scout.
    Disagrees,
    #[serde(other)]
    Unsupported,
}

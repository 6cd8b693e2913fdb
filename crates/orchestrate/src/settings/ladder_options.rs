//! The options that only `vram` or `validate` has. Each shows its own in its help.

use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct LadderOptions {
    /// Steps at each batch [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2..), hide = true)]
    pub steps: Option<u64>,
    /// The largest batch to try [default: suits the GPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide = true)]
    pub max_batch: Option<u32>,
    /// Whole epochs to train [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide = true)]
    pub epochs: Option<u32>,
    /// Leave out the profile
    #[arg(long, hide = true, conflicts_with_all = ["profile_shapes", "profile_memory", "profile_stacks"])]
    pub no_profile: bool,
    /// Tell operations apart by their inputs' shapes
    #[arg(long, hide = true)]
    pub profile_shapes: bool,
    /// Give the memory that each operation allocates
    #[arg(long, hide = true)]
    pub profile_memory: bool,
    /// Tell operations apart by the lines that call them
    #[arg(long, hide = true)]
    pub profile_stacks: bool,
}

//! The deciding code of `orchestrate`. Everything here takes values and returns values, with no
//! clock, file or process, so a recorded run replays through it in milliseconds.

pub mod cell;
pub mod compare;
pub mod conclude;
pub mod core_share;
pub mod doctor;
pub mod estimate;
pub mod failure;
pub mod fitted;
pub mod hardware;
pub mod identity;
pub mod job;
pub mod measure;
pub mod memory;
pub mod model;
pub mod observer;
pub mod outcome;
pub mod parse;
pub mod placeholders;
pub mod plan;
mod pool;
pub mod rank;
pub mod results;
pub mod sampled;
pub mod schedule;
pub mod scout;
pub mod scout_trial;
pub mod scouting;
pub mod search;
pub mod secret;
pub mod soak;
pub mod stats;
pub mod text;
pub mod trial;
pub mod validate;
pub mod vram;

//! The deciding code of `orchestrate`. Everything here takes values and returns values, with no
//! clock, file or process, so a recorded run replays through it in milliseconds.

pub mod cell;
pub mod compare;
pub mod estimate;
pub mod events;
pub mod failure;
pub mod finding;
pub mod hardware;
pub mod measure;
pub mod parse;
pub mod plan;
pub mod profile;
pub mod rank;
pub mod record;
pub mod results;
pub mod search;
pub mod shares;
pub mod stats;
pub mod text;
pub mod tools;
pub mod trial;

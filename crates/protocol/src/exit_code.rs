//! The exit codes of `orchestrate-worker`. From any other command they prove nothing.

pub const FAILED: u8 = 1;
pub const OUT_OF_MEMORY: u8 = 137;
pub const NON_FINITE_LOSS: u8 = 138;

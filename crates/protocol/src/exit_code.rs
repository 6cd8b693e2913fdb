//! The exit codes of `orchestrate-worker`. From any other command they prove nothing.

use crate::status::Status;

pub const FAILED: u8 = 1;
pub const OUT_OF_MEMORY: u8 = 137;
pub const NON_FINITE_LOSS: u8 = 138;

pub fn of(status: Status) -> u8 {
    match status {
        Status::Success => 0,
        Status::Oom => OUT_OF_MEMORY,
        Status::NanLoss => NON_FINITE_LOSS,
        Status::Crash | Status::Timeout | Status::Skipped => FAILED,
    }
}

//! How a trial ended: its `status`, and the `cause` of a failure.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    Success,
    Oom,
    NanLoss,
    Crash,
    Timeout,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    GpuOom,
    HostOom,
    Nan,
    Hang,
    TooSlow,
    Shm,
    OpenFiles,
    BatchTooLarge,
    BadConfig,
    Killed,
    Crash,
    Pruned,
    Budget,
}

impl Cause {
    pub fn status(self) -> Status {
        match self {
            Self::GpuOom | Self::HostOom => Status::Oom,
            Self::Nan => Status::NanLoss,
            Self::Hang | Self::TooSlow => Status::Timeout,
            Self::Pruned | Self::Budget => Status::Skipped,
            Self::Shm
            | Self::OpenFiles
            | Self::BatchTooLarge
            | Self::BadConfig
            | Self::Killed
            | Self::Crash => Status::Crash,
        }
    }
}

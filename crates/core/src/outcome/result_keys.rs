//! A success and a failure are stored with the same keys, and each has null for the other's.

use orchestrate_protocol::status::{Cause, Status};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Speed;
use crate::failure::{Failure, Reason, Remedy};

type TrialResult = Result<Speed, Failure>;

#[derive(Serialize, Deserialize)]
struct Keys {
    status: Status,
    cause: Option<Cause>,
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<Remedy>,
    #[serde(flatten)]
    speed: Speed,
}

pub fn serialize<S: Serializer>(result: &TrialResult, out: S) -> Result<S::Ok, S::Error> {
    let failure = result.as_ref().err();
    let keys = Keys {
        status: failure.map_or(Status::Success, |failure| failure.cause.status()),
        cause: failure.map(|failure| failure.cause),
        error: failure.and_then(Failure::line).map(str::to_owned),
        remedy: failure.and_then(|failure| failure.remedy),
        speed: result.as_ref().copied().unwrap_or_default(),
    };
    keys.serialize(out)
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<TrialResult, D::Error> {
    let keys = Keys::deserialize(input)?;
    match (keys.cause, keys.speed.ips) {
        (None, None | Some(f64::MIN_POSITIVE..)) if keys.status == Status::Success => {
            Ok(Ok(keys.speed))
        }
        (Some(cause), None) if keys.status == cause.status() => {
            let mut failure = Failure::new(cause, Reason::Line(keys.error.unwrap_or_default()));
            failure.remedy = keys.remedy.or(failure.remedy);
            Ok(Err(failure))
        }
        _ => Err(Error::custom("its keys contradict each other")),
    }
}

//! The value of `--effective-batch`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectiveBatch {
    Free,
    #[serde(untagged)]
    Samples(u32),
}

impl EffectiveBatch {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(samples @ 1..) => Ok(Self::Samples(samples)),
            _ if text.eq_ignore_ascii_case("free") => Ok(Self::Free),
            _ => Err("give a whole number from 1, or `free`".into()),
        }
    }

    pub fn samples(self) -> Option<u32> {
        match self {
            Self::Samples(samples) => Some(samples),
            Self::Free => None,
        }
    }
}

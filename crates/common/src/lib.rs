//! What every part of `orchestrate` needs: its error, messages on stderr, secrets and safe writes.

pub mod error;
pub mod files;
pub mod say;
pub mod secrets;

//! What a trial and `orchestrate` say to each other. `docs/reference/protocol.md` is the specification.

pub mod checks;
pub mod costs;
pub mod events;
pub mod exit_code;
pub mod facts;
mod json;
pub mod knobs;
pub mod profile;
pub mod protection;
pub mod record;
pub mod scout;
pub mod speedups;
pub mod status;
pub mod variables;
pub mod writer;

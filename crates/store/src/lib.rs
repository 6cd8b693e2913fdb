//! The run folder, which is the only state. A reader never sees half a file, and a trial file is
//! written once and never changed.

mod folder;
mod json;
mod lock;
mod manifest;
mod names;
mod ownership;
mod trial_files;
mod trials;

pub use folder::Folder;
pub use json::write_json;
pub use lock::Lock;
pub use manifest::{Manifest, StoredRun};
pub use ownership::PAGE_FOOTER;
pub use trial_files::TrialFiles;

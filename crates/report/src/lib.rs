//! The words and formats in which `orchestrate` shows its results. Nothing here decides anything.
//!
//! `grid` and `tune` share one report, the [`document::Document`]. Every other command has a module of its name.

mod answer;
mod changes;
mod checks;
pub mod compare;
mod compared;
mod csv;
pub mod device;
mod diagnosis;
pub mod doctor;
pub mod document;
pub mod estimate;
mod evidence;
pub mod failure;
mod figures;
mod findings;
mod gain;
mod html;
pub mod identity;
mod ladder;
mod markdown;
mod matrix;
mod message;
pub mod monitor;
mod outlook;
pub mod page;
mod paste;
pub mod print;
pub mod progress;
pub mod protection;
mod rationale;
mod sanitize;
mod sheet;
mod speedups;
mod stdout;
mod table;
mod terminal;
mod training;
mod troubles;
pub mod validate;
mod verdict;
pub mod vram;

pub use answer::Extent;
pub use stdout::Format;

//! Gives a trial a mount namespace in which every file system shows through an overlay.
//!
//! A [`helper`] process builds the [`view`] that a [`plan`] asks for, and leaves the namespace to its parent.

pub mod foreign;
pub mod helper;
mod mounts;
pub mod plan;
mod upper;
mod view;

//! Keeps every program in a trial from changing the user's files. `docs/reference/protection.md` has the details.
//!
//! A [`Protector`] finds, once for a run, the best that this machine allows. It opens a [`Sandbox`] for each
//! trial, which processes enter, and which ends with the trial's [`Changes`].

mod caches;
mod changes;
mod disk;
mod entrance;
mod landlock;
mod local;
mod overlay;
mod places;
mod protector;
mod sandbox;

pub use changes::{Action, Change, Changes};
pub use entrance::{Door, Entrance};
pub use overlay::helper::main_if_asked;
pub use protector::Protector;
pub use sandbox::{GuardOrders, Sandbox, remove_scratch};

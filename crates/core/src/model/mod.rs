//! A model of a training job, fitted to whatever has been measured. It predicts every setting's rate
//! and memory, with its doubt. It says where to look; real steps name the winner.
//!
//! A batch takes as long as the slower of two things: the training thread ([`StepCurve`], and what the
//! loader costs it), and the workers ([`Loader`]).

mod epoch;
mod fit;
mod last_step;
mod loader;
mod memory;
mod next_cell;
mod plausible;
mod reading;
mod sample;
mod setting;
mod step;
mod trials;

pub use epoch::Epoch;
pub use fit::{DOUBT, Model};
pub use last_step::last_step;
pub use loader::Loader;
pub use memory::MemoryLine;
pub use next_cell::{Motive, Plane, USUAL_CELLS};
pub use plausible::Known;
pub use reading::{Reading, STARVED};
pub use setting::{Setting, leanest_tie, nearest, octaves};
pub use step::StepCurve;
pub use trials::{Measured, readings};

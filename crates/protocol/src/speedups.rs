//! What a job in a tryout and `orchestrate` say to each other.

use serde::{Deserialize, Serialize};

/// A speed-up that applies to the job, and that it does not have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub name: String,
    /// Those of round 0 are tried alone first. Each later one is tried on top of those chosen by then.
    pub round: u32,
    pub turns: Task,
    pub maths: Maths,
    pub needs_workers: bool,
    /// Whether each new batch size costs it a long first step.
    pub pays_per_shape: bool,
    pub edits: Vec<SpeedupEdit>,
}

pub fn names(offers: &[Offer]) -> Vec<String> {
    offers.iter().map(|it| it.name.clone()).collect()
}

/// What a speed-up does to the training's arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Maths {
    Unchanged,
    Rounds,
    /// It also draws other random numbers.
    Redraws,
    /// It makes other batches, so no step can be held against a plain one.
    Regroups,
}

/// What the user types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeedupEdit {
    pub kind: EditKind,
    pub code: String,
    /// What takes the argument, or the model that is called.
    pub of: Option<String>,
    /// `FILE:LINE`.
    pub place: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditKind {
    /// A line that runs once, before the training loop.
    Line,
    AroundCall,
    /// The code of these three is `name=value`.
    Argument,
    Flag,
    Variable,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offers {
    pub offers: Vec<Offer>,
    pub already_on: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Hold a step against plain ones.
    Compare,
    /// Train on one batch again and again.
    Replay,
    /// Train on a new pass of the loader. With `Epochs`, starting it counts too.
    Loader,
    Epochs,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TryoutOrder {
    pub order: u32,
    pub on: Vec<String>,
    pub task: Task,
}

/// How far a step lies from a plain one: the norm of the difference, over the plain step's norm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    pub loss: Option<f64>,
    pub outputs: Option<f64>,
    pub gradients: Option<f64>,
}

/// Steps on one batch, each held against a plain step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compared {
    /// With the speed-ups.
    pub switched: Difference,
    /// Plain steps: the same again, from weights that are moved by a rounding to bf16, and with other seeds.
    pub repeated: Difference,
    pub nudged: Difference,
    pub reseeded: Difference,
    /// The first step with the speed-ups, which includes any compiling.
    pub first_seconds: f64,
}

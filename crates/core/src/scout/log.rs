//! What a scout stores: what the job said about itself, and each turn that it took.

use orchestrate_protocol::scout::ScoutFacts;
use serde::{Deserialize, Serialize};

use crate::model::{Epoch, Reading, Setting};
use crate::outcome::Outcome;
use crate::parse::Amount;

/// The CUDA context counts towards the memory limit. Whatever else is out of reach belongs to others.
const LARGEST_CONTEXT_MB: f64 = 1024.0;

/// Why the scout tried a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// The step alone at this batch, by replaying one.
    StepCurve,
    /// The same for the largest batch that fits between two of the usual ones.
    LastStep,
    /// What a sample costs to load.
    LoaderCost,
    Baseline,
    /// The setting that the others are compared with.
    Leader,
    /// It may beat the leader, or tie with it on less.
    Contender,
    /// It lies beside the winner so far.
    Neighbour,
    /// It may be the fastest that keeps the effective batch.
    SameBatch,
    /// With activation checkpointing the other way round: the step alone, and a real turn.
    SwitchedCurve,
    Switched,
    /// The winner, beside such a turn.
    Unswitched,
}

/// What the job is to do until it is told otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    #[serde(flatten)]
    pub setting: Setting,
    pub aim: Aim,
}

impl Order {
    pub fn replays(&self) -> bool {
        matches!(
            self.aim,
            Aim::StepCurve | Aim::LastStep | Aim::SwitchedCurve
        )
    }

    pub fn is_switched(&self) -> bool {
        matches!(self.aim, Aim::SwitchedCurve | Aim::Switched)
    }

    pub fn is_about_checkpointing(&self) -> bool {
        self.is_switched() || self.aim == Aim::Unswitched
    }
}

/// An order that was carried out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub order: Order,
    /// Its batch is the order's, or the dataset's size if that is less.
    pub reading: Reading,
    /// The standard error of its rate, as a share, where it was long enough to show one.
    pub error: Option<f64>,
    /// Seconds until the order's first step was done, and until its last one was.
    pub first_step_seconds: f64,
    pub spent_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub padding_share: Option<f64>,
}

/// One start of a scout, or several in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    pub job: ScoutFacts,
    pub turns: Vec<Turn>,
    /// The later turns that tried activation checkpointing the other way round.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub switched: Vec<Turn>,
    /// Settings that the job died of. A replay has no workers, so it rules out its batch with any.
    pub walls: Vec<Setting>,
    /// The time for turns that the run's budget left, if it had one.
    pub budget_seconds: Option<f64>,
}

impl Log {
    pub fn append(&mut self, later: &Self) {
        self.job.learn(&later.job);
        self.turns.extend(&later.turns);
        self.switched.extend(&later.switched);
        self.walls.extend(&later.walls);
        self.budget_seconds = later.budget_seconds;
    }

    pub fn own_setting(&self) -> Option<Setting> {
        Some(Setting::new(
            self.job.own_batch_size?,
            self.job.own_num_workers?,
        ))
    }

    pub fn ranks(&self) -> f64 {
        f64::from(self.job.data_ranks())
    }

    /// A turn's rate as that trial would give it: for all ranks, and on texts as long as it drew.
    pub fn as_in(&self, trial: &Outcome, rate: f64) -> f64 {
        let lengths = trial.sample_tokens().zip(self.job.sample_tokens);
        rate * self.ranks() / lengths.map_or(1.0, |(drawn, usual)| drawn / usual)
    }

    pub fn epoch(&self) -> Option<Epoch> {
        let job = &self.job;
        let restart_seconds = match job.persistent_workers {
            Some(true) => 0.0,
            _ => job.worker_start_seconds.unwrap_or(0.0),
        };
        Some(Epoch {
            samples: job.samples.filter(|&samples| samples > 0)?,
            drop_last: job.drop_last.unwrap_or(false),
            restart_seconds,
        })
    }

    /// The most that the allocator may reserve. It keeps the same margin below its own cap, and below what
    /// other processes leave, as below the GPU's size.
    pub fn limit_mb(&self, max_vram: Amount) -> Option<f64> {
        let job = &self.job;
        let beside = job
            .total_vram_mb
            .zip(job.vram_room_mb)
            .map(|(total, room)| total - room);
        let context = beside.unwrap_or(0.0).clamp(0.0, LARGEST_CONTEXT_MB);
        let allowed = max_vram.of(job.total_vram_mb).map(|mb| mb - context);
        let limits = [
            allowed,
            max_vram.of(job.vram_cap_mb),
            max_vram.of(job.vram_room_mb),
            job.vram_room_mb,
        ];
        limits.into_iter().flatten().reduce(f64::min)
    }

    pub fn readings(&self) -> Vec<Reading> {
        self.turns.iter().map(|turn| turn.reading).collect()
    }

    pub fn replays(&self) -> impl Iterator<Item = &Turn> {
        self.turns.iter().filter(|turn| turn.order.replays())
    }

    /// The turns of real training, in order.
    pub fn real_turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.turns.iter().filter(|turn| !turn.order.replays())
    }

    pub fn turns_of(&self, setting: Setting) -> impl Iterator<Item = &Turn> {
        self.real_turns()
            .filter(move |turn| turn.order.setting == setting)
    }

    pub fn rules_out(&self, setting: Setting) -> bool {
        let caps = [self.job.most_workers, self.job.useful_workers];
        if caps.iter().flatten().any(|&most| setting.workers > most) {
            return true;
        }
        self.walls
            .iter()
            .any(|&wall| setting.needs_as_much_as(wall))
    }
}

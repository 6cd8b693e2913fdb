//! What a scout is told before it starts. It holds all that the director needs, wherever the scout runs.

use serde::{Deserialize, Serialize};

use super::log::{Aim, Log};
use super::pairs::{Ratio, belief, compare};
use crate::measure::HOST_WANDER;
use crate::model::{Model, Setting, last_step, nearest};
use crate::outcome::Outcome;
use crate::parse::Amount;
use crate::stats::{largest, mean, median};
use crate::training::{Keeping, Own};

/// After this many seconds of turns, only what the answer cannot do without is measured.
const SCOUT_SECONDS: f64 = 22.0;
/// A new batch size whose first step takes this many seconds longer is compiled or benchmarked anew.
const COSTLY_SHAPE: f64 = 1.5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    /// The values to choose from, rising.
    pub batches: Vec<u32>,
    pub workers: Vec<u32>,
    pub tolerance: f64,
    pub max_vram: Amount,
    /// The user's current setting, if they named it. Otherwise it is the script's own.
    pub baseline: Option<Setting>,
    /// How many times the usual time and turns it may take to tell contenders apart.
    pub patience: u32,
    #[serde(default)]
    pub keeping: Keeping,
    /// What has been learnt so far.
    pub log: Log,
}

impl Brief {
    pub fn model(&self) -> Option<Model> {
        Model::fit(&self.log.readings(), self.log.epoch())
    }

    pub fn baseline(&self) -> Option<Setting> {
        self.baseline.or(self.log.own_setting())
    }

    fn own(&self) -> Own {
        let job = &self.log.job;
        Own {
            batch: self.baseline.map(|at| at.batch).or(job.own_batch_size),
            accumulate: job.own_accumulate,
            checkpointing: job.checkpointing,
        }
    }

    /// Takes over the effective batch of a script that has shown that it accumulates.
    pub fn keep_effective_batch(&mut self) {
        self.keeping = self.keeping.for_script(self.own());
        self.batches = self.keeping.batches(&self.batches);
    }

    /// Adds the last steps that have been replayed to the batches to choose from.
    pub fn adopt_last_steps(&mut self) {
        if self.keeping.takes_any_batch() {
            let turns = self.log.turns.iter();
            let steps = turns.filter(|turn| turn.order.aim == Aim::LastStep);
            self.add_batches(Vec::from_iter(steps.map(|turn| turn.order.setting.batch)));
        }
    }

    /// Leaves the batches below one that has passed the memory limit, and adds the last step up to there.
    pub fn stop_below(&mut self, batch: u32) {
        if let Some(model) = self.model() {
            self.add_batches(self.last_step(&model, Some(batch), self.tolerance));
        }
        self.batches.retain(|&size| size < batch);
    }

    fn add_batches(&mut self, more: impl IntoIterator<Item = u32>) {
        self.batches.extend(more);
        self.batches.sort_unstable();
        self.batches.dedup();
    }

    /// The [`last_step`] by the memory line, and below the batch at which a check passed the limit. There is
    /// none if the job has died of less, since the line is then wrong.
    pub fn last_step(&self, model: &Model, below: Option<u32>, least_gain: f64) -> Option<u32> {
        if !self.keeping.takes_any_batch() {
            return None;
        }
        let fits =
            |batch| model.fits(batch, self.limit_mb()) && below.is_none_or(|most| batch < most);
        let rate = |batch| self.promise(model, &[batch]);
        last_step(&self.batches, fits, rate, least_gain)
    }

    /// The best rate that the model expects of these batches, in settings that are safe.
    pub fn promise(&self, model: &Model, batches: &[u32]) -> f64 {
        let rates = model.rates(self.settings(model, batches));
        largest(rates.iter().map(|&(_, rate)| rate)).unwrap_or(0.0)
    }

    /// The batches that a step of the real run would have, at this size.
    pub fn accumulation(&self, batch: u32) -> u32 {
        let made_up = self.keeping.effective.map(|all| all / batch.max(1));
        made_up.or(self.log.job.own_accumulate).unwrap_or(1).max(1)
    }

    pub fn keeps_effective_batch(&self, batch: u32) -> bool {
        let effective = batch.checked_mul(self.accumulation(batch));
        self.own()
            .effective()
            .is_some_and(|own| Some(own) == effective)
    }

    pub fn is_over_budget(&self) -> bool {
        self.log
            .budget_seconds
            .is_some_and(|most| self.seconds_spent() > most)
    }

    /// The time that the scout may take.
    pub fn seconds(&self) -> f64 {
        let budget = self.log.budget_seconds.unwrap_or(f64::INFINITY);
        SCOUT_SECONDS.min(budget) * f64::from(self.patience)
    }

    /// The very first step is part of the script's start, and does not count.
    pub fn seconds_spent(&self) -> f64 {
        let turns = &self.log.turns;
        let start = turns.first().map_or(0.0, |turn| turn.first_step_seconds);
        turns.iter().map(|turn| turn.spent_seconds).sum::<f64>() - start
    }

    /// What is left of [`seconds`](Self::seconds) for real turns. Compiling would leave none, so it counts only
    /// against a budget.
    pub fn seconds_left(&self) -> f64 {
        let later = self.log.replays().skip(1);
        let compiled = later.filter(|_| self.log.job.compiled == Some(true));
        let compiling: f64 = compiled.map(|turn| turn.first_step_seconds).sum();
        let budget = self.log.budget_seconds.unwrap_or(f64::INFINITY) * f64::from(self.patience);
        budget.min(self.seconds() + compiling) - self.seconds_spent()
    }

    pub fn replayed(&self) -> Vec<u32> {
        let batches = self.log.replays().map(|turn| turn.order.setting.batch);
        batches.collect()
    }

    /// What the first step at a new batch size takes beyond a step, and one of the order before it.
    pub fn new_shape_seconds(&self) -> f64 {
        let later = self.log.replays().skip(1);
        let extra = later.map(|turn| turn.first_step_seconds - 2.0 * turn.reading.seconds);
        median(extra).unwrap_or(0.0).max(0.0)
    }

    /// Whether each batch size costs so much that few should be tried.
    pub fn shapes_are_costly(&self) -> bool {
        self.log.job.compiled == Some(true) || self.new_shape_seconds() > COSTLY_SHAPE
    }

    /// The most that the allocator may reserve.
    pub fn limit_mb(&self) -> Option<f64> {
        self.log.limit_mb(self.max_vram)
    }

    /// The batches that the dataset's size and the deaths so far leave.
    pub fn open_batches(&self) -> Vec<u32> {
        let mut batches = match self.log.epoch() {
            Some(epoch) => epoch.useful_batches(&self.batches),
            None => self.batches.clone(),
        };
        batches.retain(|&batch| !self.log.rules_out(Setting::new(batch, self.workers[0])));
        if let Some(most) = self.blind_reach(&batches) {
            batches.retain(|&batch| batch <= most);
        }
        batches
    }

    /// With no memory figures, each step towards a batch that died may cost a start. So the scout goes halfway
    /// there after one death, and no higher than it has been after two, which leaves it a start to finish in.
    fn blind_reach(&self, batches: &[u32]) -> Option<u32> {
        if self.log.turns.iter().any(|it| it.reading.vram_mb.is_some()) {
            return None;
        }
        let walls = self.log.walls.iter().filter(|wall| wall.workers == 0);
        let wall = walls.clone().map(|wall| wall.batch).min()?;
        let top = self.replayed().into_iter().filter(|&it| it < wall).max()?;
        let halfway = (u64::from(top) * u64::from(wall)).isqrt() as u32;
        match walls.count() {
            1 => nearest(batches.iter().copied(), halfway).map(|it| it.max(top)),
            _ => Some(top),
        }
    }

    /// Whether the setting has not killed the job, and keeps within the memory limit.
    pub fn is_safe(&self, model: &Model, setting: Setting) -> bool {
        !self.log.rules_out(setting) && model.fits(setting.batch, self.limit_mb())
    }

    /// The same for a setting of any range. It passes if nothing has been measured.
    pub fn is_safe_as_known(&self, setting: Setting) -> bool {
        let fits = |model: Model| model.fits(setting.batch, self.limit_mb());
        !self.log.rules_out(setting) && self.model().is_none_or(fits)
    }

    /// A setting's rate over the baseline's.
    pub fn gain(&self, setting: Setting) -> Option<Ratio> {
        let (model, baseline) = (self.model()?, self.baseline()?);
        let ratio = compare(&self.log, &model, setting, baseline)?;
        // What the ends of epochs cost is predicted and not measured, so half of it is in doubt.
        let predicted = (model.epoch_share(setting) / model.epoch_share(baseline)).ln();
        Some(Ratio {
            margin: ratio.margin.hypot(predicted / 2.0),
            ..ratio
        })
    }

    /// For a cell that took no turns: its own trial's rate over that of the baseline's turns, if the two
    /// differ by more than the host may have wandered in between.
    pub fn clear_gain(&self, trial: &Outcome) -> Option<Ratio> {
        let (model, baseline) = (self.model()?, self.baseline()?);
        let rate = mean(self.log.turns_of(baseline).map(|it| it.reading.rate()))?;
        // A short trial may or may not have met the ends of epochs.
        let in_doubt = |at: Setting| model.epoch_share(at).ln();
        let of_epochs =
            in_doubt(baseline).hypot(in_doubt(Setting::new(trial.batch_size, trial.num_workers)));
        let margin = trial
            .ips_margin()?
            .hypot(2.0 * HOST_WANDER)
            .hypot(of_epochs);
        let log = (trial.ips()? / self.log.as_in(trial, rate)).ln();
        (log > margin && trial.axes.is_empty()).then_some(Ratio::within(log, margin))
    }

    /// The rate over this setting's of each other safe one that took turns.
    pub fn rivals(&self, setting: Setting) -> Vec<Ratio> {
        let Some(model) = self.model() else {
            return Vec::new();
        };
        let others = self.settings(&model, &self.open_batches()).into_iter();
        others
            .filter(|&other| other != setting && self.log.turns_of(other).next().is_some())
            .map(|other| belief(&self.log, &model, other, setting))
            .collect()
    }

    /// The safe settings with any of these batches.
    pub fn settings(&self, model: &Model, batches: &[u32]) -> Vec<Setting> {
        let row = |&batch: &u32| self.workers.iter().map(move |&n| Setting::new(batch, n));
        let all = batches.iter().flat_map(row);
        all.filter(|&setting| self.is_safe(model, setting))
            .collect()
    }
}

//! A run's trials, gathered by cell. A cell's figures come from its trials and nowhere else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::status::Cause;

use crate::cell::{Axes, Cell};
use crate::outcome::{Caveat, Outcome};
use crate::pool;
use crate::stats::mean;
use crate::trial::{Purpose, Trial, useful_workers};

/// What is known about one cell.
#[derive(Clone, Debug)]
pub struct CellResult {
    pub cell: Cell,
    /// In the order in which they ran.
    pub trials: Vec<Trial>,
    pub outcome: Outcome,
    /// How long its texts were, beside those that the run's rates are reckoned in. 1 for other data.
    length: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Results {
    cells: BTreeMap<Cell, Box<CellResult>>,
    /// The trials that tried many settings, in the order in which they ran.
    scouts: Vec<Trial>,
    /// The trials that ran through a wrong knob, or lacked the right one.
    discarded: Vec<Trial>,
    /// The cells of trials that no longer count.
    set_aside: BTreeSet<Cell>,
    /// For each plane, the cell with the smallest batch that ran out of GPU memory.
    ooms: BTreeMap<Axes, Cell>,
    /// The real tokens in a sample of the first cell that had any.
    sample_tokens: Option<f64>,
    /// The speed-ups that all of these trials ran with.
    speedups: Vec<String>,
    /// The trials that tried speed-ups, and the results with each set that was chosen.
    tryouts: Vec<Trial>,
    sped: BTreeMap<Vec<String>, Results>,
}

impl Results {
    /// `trials` must be in the order in which they ran. Those named in `set_aside` do not count.
    pub fn new(mut trials: Vec<Trial>, set_aside: &BTreeSet<String>) -> Self {
        let mut results = Self::default();
        // The list gives its memory back as it empties, so that a large folder is never held twice.
        trials.reverse();
        while let Some(trial) = trials.pop() {
            results.add(trial);
            if trials.len().is_multiple_of(512) {
                trials.shrink_to_fit();
            }
        }
        results.set_aside(|trial| set_aside.contains(&trial.id));
        results
    }

    /// Stops counting the trials that pass the test.
    pub fn set_aside(&mut self, unwanted: impl Fn(&Trial) -> bool) {
        self.set_aside_where(&unwanted);
    }

    fn set_aside_where(&mut self, unwanted: &dyn Fn(&Trial) -> bool) {
        self.tryouts.retain(|trial| !unwanted(trial));
        for sped in self.sped.values_mut() {
            sped.set_aside_where(unwanted);
        }
        if !self.trials().any(unwanted) {
            return;
        }
        self.ooms.clear();
        let cells = std::mem::take(&mut self.cells).into_values();
        let scouts = std::mem::take(&mut self.scouts);
        let others = scouts
            .into_iter()
            .chain(std::mem::take(&mut self.discarded));
        for trial in cells.flat_map(|result| result.trials).chain(others) {
            if unwanted(&trial) {
                self.set_aside.insert(trial.outcome.cell());
            } else {
                self.add(trial);
            }
        }
    }

    pub fn add(&mut self, trial: Trial) {
        if trial.speedups != self.speedups {
            let empty = |speedups: &Vec<String>| Self {
                speedups: speedups.clone(),
                ..Self::default()
            };
            return self
                .sped
                .entry(trial.speedups.clone())
                .or_insert_with_key(empty)
                .add(trial);
        }
        if trial.tryout.is_some() {
            return self.tryouts.push(trial);
        }
        if trial.discarded {
            return self.discarded.push(trial);
        }
        let cell = trial.outcome.cell();
        let smallest = self.ruled_out_by(&cell).is_none();
        if trial.outcome.cause() == Some(Cause::GpuOom)
            && trial.outcome.disturbed.is_none()
            && smallest
        {
            self.ooms.insert(cell.axes.clone(), cell.clone());
        }
        if trial.scout.is_some() {
            return self.scouts.push(trial);
        }
        let empty = || {
            Box::new(CellResult {
                cell: cell.clone(),
                trials: Vec::with_capacity(1),
                outcome: Outcome::default(),
                length: 1.0,
            })
        };
        let result = self.cells.entry(cell.clone()).or_insert_with(empty);
        result.trials.push(trial);
        result.outcome = pool::outcome(&result.trials);
        if let Some(tokens) = result.outcome.sample_tokens() {
            result.length = tokens / *self.sample_tokens.get_or_insert(tokens);
        }
    }

    pub fn get(&self, cell: &Cell) -> Option<&CellResult> {
        self.cells.get(cell).map(Box::as_ref)
    }

    pub fn cells(&self) -> impl Iterator<Item = &CellResult> {
        self.cells.values().map(Box::as_ref)
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        let of_cells = self.cells().flat_map(|result| &result.trials);
        of_cells.chain(&self.scouts).chain(&self.discarded)
    }

    /// Also the tryouts, and the trials with speed-ups.
    pub fn all_trials(&self) -> impl Iterator<Item = &Trial> {
        let sped = self.sped.values().flat_map(Self::trials);
        self.trials().chain(&self.tryouts).chain(sped)
    }

    pub fn tryouts(&self) -> &[Trial] {
        &self.tryouts
    }

    /// The results of the job with these speed-ups.
    pub fn with(&self, speedups: &[String]) -> &Self {
        static NONE: LazyLock<Results> = LazyLock::new(Results::default);
        self.sped.get(speedups).unwrap_or(&NONE)
    }

    pub fn have_speedups(&self) -> bool {
        !self.speedups.is_empty()
    }

    pub fn discarded(&self) -> &[Trial] {
        &self.discarded
    }

    pub fn scouts(&self) -> &[Trial] {
        &self.scouts
    }

    pub fn has_success(&self) -> bool {
        self.trials().any(|trial| trial.outcome.succeeded())
    }

    /// Whether any trial saw each worker deliver the whole stream.
    pub fn workers_repeat(&self) -> bool {
        self.trials().any(|trial| trial.facts.workers_repeat)
    }

    pub fn useful_workers(&self) -> Option<u32> {
        let seen = |trial: &Trial| useful_workers(&trial.facts, trial.costs.as_deref());
        self.trials().filter_map(seen).min()
    }

    pub fn was_tried_before(&self, cell: &Cell) -> bool {
        self.set_aside.contains(cell) || self.cells.contains_key(cell)
    }

    /// The cell whose GPU OOM rules this one out.
    pub fn ruled_out_by(&self, cell: &Cell) -> Option<&Cell> {
        self.ooms
            .get(&cell.axes)
            .filter(|oom| oom.batch_size <= cell.batch_size)
    }

    /// How far the cells that ran more than once show the host's speed to stray, as a standard deviation.
    pub fn wander(&self) -> f64 {
        let spreads = self.cells().filter_map(CellResult::spread);
        mean(spreads.map(|spread| spread * spread)).map_or(0.0, f64::sqrt)
    }

    /// The job's own limit on its workers, if a trial has met one.
    pub fn most_workers(&self) -> Option<u32> {
        self.trials().filter_map(|it| it.facts.most_workers).min()
    }

    /// What the job's latest successful trial said about it.
    pub fn facts(&self) -> Option<&Facts> {
        self.trials()
            .filter(|trial| trial.outcome.succeeded())
            .max_by_key(|trial| trial.sequence)
            .map(|trial| &trial.facts)
    }
}

impl CellResult {
    /// What cells are ranked by: samples a second, and for text, samples of one and the same length. So it
    /// goes by real tokens there.
    pub fn rate(&self) -> Option<f64> {
        Some(self.outcome.ips()? * self.length)
    }

    /// The ends of that rate's interval.
    pub fn bounds(&self) -> Option<(f64, f64)> {
        let (low, high) = self.outcome.ips_bounds()?;
        Some((low * self.length, high * self.length))
    }

    pub fn count(&self, purpose: Purpose) -> usize {
        self.trials
            .iter()
            .filter(|trial| trial.purpose == purpose)
            .count()
    }

    pub fn is_confirmed(&self) -> bool {
        self.trials
            .iter()
            .any(|trial| trial.purpose == Purpose::Confirmation && trial.outcome.succeeded())
    }

    /// Whether it was confirmed, by runs that were long enough to mean it.
    pub fn is_proven(&self) -> bool {
        let is_sound = self.outcome.succeeded() && self.outcome.caveat() != Some(Caveat::TooShort);
        self.is_confirmed() && is_sound
    }

    /// The run that gave the rate before any confirmation.
    pub fn first_run(&self) -> &Outcome {
        let unconfirmed = self
            .trials
            .iter()
            .take_while(|trial| trial.purpose != Purpose::Confirmation);
        unconfirmed
            .map(|trial| &trial.outcome)
            .filter(|run| run.ips().is_some())
            .last()
            .unwrap_or(&self.outcome)
    }

    /// A confirmed cell's rate, as a share of its first run's.
    pub fn moved(&self) -> Option<f64> {
        let share = self.outcome.ips()? / self.first_run().ips()?;
        self.is_confirmed().then_some(share)
    }

    /// The standard deviation of its runs' rates, as a share, if it ran more than once.
    pub fn spread(&self) -> Option<f64> {
        pool::spread(&self.trials)
    }

    /// The outcome, with an interval no narrower than the host's `wander` allows, or with a much slower
    /// soak's rate. Cells are still ranked by their short runs, as only those compare.
    pub fn reported(&self, wander: f64) -> Outcome {
        let mut out = self.outcome.clone();
        if let Some(soak) = pool::much_slower_soak(&self.trials, &self.outcome) {
            out.result = soak.outcome.result.clone();
            return out;
        }
        let least = 2.0 * wander * pool::left_in(&self.trials);
        if out.ips_margin().is_some_and(|margin| margin < least)
            && let Ok(speed) = &mut out.result
        {
            speed.set_interval(speed.ips.map(|ips| ips * least));
        }
        out
    }

    /// A trial that could not even start, though the cell has run before: the job's surroundings have broken.
    pub fn breakage(&self) -> Option<&Trial> {
        self.trials
            .iter()
            .skip_while(|trial| !trial.outcome.succeeded())
            .find(|trial| trial.outcome.cause() == Some(Cause::BadConfig))
    }
}

//! A run's trials, gathered by cell. A cell's figures come from its trials and nowhere else.

use std::collections::{BTreeMap, BTreeSet};

use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::status::Cause;

use crate::cell::{Axes, Cell};
use crate::outcome::{Outcome, Speed};
use crate::stats::{largest, mean, scatter, t95};
use crate::trial::{Purpose, Trial};

/// What is known about one cell.
#[derive(Clone, Debug)]
pub struct CellResult {
    pub cell: Cell,
    /// In the order in which they ran.
    pub trials: Vec<Trial>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
pub struct Results {
    cells: BTreeMap<Cell, Box<CellResult>>,
    /// The cells of trials that no longer count.
    set_aside: BTreeSet<Cell>,
    /// For each plane, the cell with the smallest batch that ran out of GPU memory.
    ooms: BTreeMap<Axes, Cell>,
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
        if !self.trials().any(&unwanted) {
            return;
        }
        self.ooms.clear();
        for trial in std::mem::take(&mut self.cells)
            .into_values()
            .flat_map(|result| result.trials)
        {
            if unwanted(&trial) {
                self.set_aside.insert(trial.outcome.cell());
            } else {
                self.add(trial);
            }
        }
    }

    pub fn add(&mut self, trial: Trial) {
        let cell = trial.outcome.cell();
        let smallest = self.ruled_out_by(&cell).is_none();
        if trial.outcome.cause() == Some(Cause::GpuOom)
            && trial.outcome.disturbed.is_none()
            && smallest
        {
            self.ooms.insert(cell.axes.clone(), cell.clone());
        }
        let empty = || {
            Box::new(CellResult {
                cell: cell.clone(),
                trials: Vec::with_capacity(1),
                outcome: Outcome::default(),
            })
        };
        let result = self.cells.entry(cell.clone()).or_insert_with(empty);
        result.trials.push(trial);
        result.outcome = summarise(&result.trials);
    }

    pub fn get(&self, cell: &Cell) -> Option<&CellResult> {
        self.cells.get(cell).map(Box::as_ref)
    }

    pub fn cells(&self) -> impl Iterator<Item = &CellResult> {
        self.cells.values().map(Box::as_ref)
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.cells().flat_map(|result| &result.trials)
    }

    pub fn has_success(&self) -> bool {
        self.trials().any(|trial| trial.outcome.succeeded())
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

    /// What the job's latest successful trial said about it.
    pub fn facts(&self) -> Option<&Facts> {
        self.trials()
            .filter(|trial| trial.outcome.succeeded())
            .max_by_key(|trial| trial.sequence)
            .map(|trial| &trial.facts)
    }
}

impl CellResult {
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

    /// Whether later runs have moved the rate by more than the first one's noise explains.
    pub fn left_first_interval(&self) -> bool {
        self.outcome
            .ips()
            .is_some_and(|now| self.first_run().contradicts(now))
    }

    /// The outcome, with an interval that reaches each run whose own interval misses the rate. Runs that
    /// the rate does not rest on still show how far apart this machine's runs can be.
    pub fn reported(&self) -> Outcome {
        let mut out = self.outcome.clone();
        let Some((ips, (_, high))) = out.ips().zip(out.interval()) else {
            return out;
        };
        let runs = self
            .trials
            .iter()
            .map(|trial| &trial.outcome)
            .filter(|run| run.disturbed.is_none());
        let gaps = runs
            .filter(|run| run.contradicts(ips))
            .filter_map(|run| Some((run.ips()? - ips).abs()));
        if let Some(gap) = largest(gaps)
            && gap > high - ips
            && let Ok(speed) = &mut out.result
        {
            speed.set_interval(Some(gap));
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

/// Those that pass the test, or all of them if none does.
fn prefer(trials: Vec<&Trial>, test: impl Fn(&Trial) -> bool) -> Vec<&Trial> {
    if trials.iter().any(|trial| test(trial)) {
        trials.into_iter().filter(|trial| test(trial)).collect()
    } else {
        trials
    }
}

fn summarise(trials: &[Trial]) -> Outcome {
    let trials = prefer(trials.iter().collect(), |trial| {
        trial.outcome.disturbed.is_none()
    });
    let trials = prefer(trials, |trial| {
        trial.outcome.cause() != Some(Cause::BadConfig)
    });
    // One failure is enough: the real run would meet it too.
    if let Some(failed) = trials.iter().rfind(|trial| !trial.outcome.succeeded()) {
        return failed.outcome.clone();
    }
    // The first run is what made a cell a finalist, so luck has had a hand in it.
    let rated = prefer(trials.clone(), |trial| {
        trial.purpose == Purpose::Confirmation
    });
    let rated = prefer(rated, |trial| {
        !matches!(trial.purpose, Purpose::Check | Purpose::Soak)
    });
    let rated: Vec<&Outcome> = prefer(rated, |trial| !trial.outcome.stopped_early())
        .iter()
        .map(|trial| &trial.outcome)
        .collect();
    let mut out = rated[rated.len() - 1].clone();
    if rated.len() > 1 {
        pool_rates(&mut out, &rated);
    }
    for Trial { outcome: other, .. } in &trials {
        out.memory.include(&other.memory);
        out.evaluated |= other.evaluated;
        out.batches_vary |= other.batches_vary;
    }
    if let Some(soak) = trials.iter().rfind(|trial| trial.purpose == Purpose::Soak) {
        out.memory.vram_growth_mb_per_min = soak.outcome.memory.vram_growth_mb_per_min;
        out.memory.ram_growth_mb_per_min = soak.outcome.memory.ram_growth_mb_per_min;
    }
    out
}

fn pool_rates(out: &mut Outcome, runs: &[&Outcome]) {
    let average = |of: fn(&Outcome) -> Option<f64>| mean(runs.iter().filter_map(|run| of(run)));
    out.usage.avg_gpu_util = average(|run| run.usage.avg_gpu_util);
    out.usage.avg_cpu_pct = average(|run| run.usage.avg_cpu_pct);
    let Ok(last) = out.result else { return };
    let mut speed = Speed {
        ips: average(Outcome::ips),
        avg_reader_cost: average(|run| run.speed()?.avg_reader_cost),
        avg_batch_cost: average(|run| run.speed()?.avg_batch_cost),
        reader_ratio: average(Outcome::reader_ratio),
        samples_per_joule: average(|run| run.speed()?.samples_per_joule),
        ..last
    };
    let rates: Vec<f64> = runs.iter().filter_map(|run| run.ips()).collect();
    if rates.len() > 1 {
        let n = rates.len() as f64;
        // The runs' own intervals cannot see what differs between processes, and two or three runs
        // show that poorly. So both count, and the former vouch for two more degrees of freedom.
        let within = average(|run| Some((run.interval()?.1 - run.ips()?).powi(2))).unwrap_or(0.0);
        let between = t95(rates.len() + 1).powi(2) * scatter(&rates) / (n - 1.0);
        speed.set_interval(Some(((within + between) / n).sqrt()));
    }
    out.result = Ok(speed);
}

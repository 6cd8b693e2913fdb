//! Turns a trial's events into its figures, and says when there are enough of them.
//!
//! Every decision goes by the steps' own times, and nothing after the decision counts, so the
//! result does not depend on how the lines were delivered.

mod epochs;
mod growth;
mod micro_batches;
mod queue;
mod rate;
mod rule;
mod series;
mod shapes;
mod sharing;
mod stalls;
mod tick;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use orchestrate_protocol::costs::Costs;
use orchestrate_protocol::events::{Event, Line, Note};
use orchestrate_protocol::facts::{Diversion, Facts};
use orchestrate_protocol::knobs::Knobs;
use orchestrate_protocol::profile::Profile;
use serde_json::{Map, Value};

use crate::checking::Progress;
use crate::failure::Caught;
use crate::outcome::{Outcome, Speed, VramSource};
use crate::rise::RiseWatch;
use crate::stats::{largest, mean};
use crate::text;
use crate::trial::EpochTotals;
pub use queue::Loader;
pub use rate::{HOST_WANDER, Rate, left_of_wander};
use series::{Reading, Series};
use sharing::Sharing;
use tick::Tick;
use window::Window;

pub use growth::growth_per_minute;
pub use rule::{Effort, LOSER_SECONDS, Rule};
pub use shapes::{SampleSizes, Shape, Shapes};

const MAX_RANKS: usize = 1024;
/// The most diverted files and warnings that one trial keeps.
const MAX_NOTES: usize = 50;

/// The rate of one rank's steps after their warm-up. The first step only marks the start.
pub fn rate_of(steps: &[Line], loader: Loader) -> Option<Rate> {
    let before = steps.iter().take(1).chain(steps);
    let tick = |(last, step): (&Line, &Line)| Tick::after(last.t.unwrap_or(0.0), last.epoch, step);
    let ticks: Vec<Tick> = before.zip(steps).map(tick).collect();
    Window::find(&ticks, loader, 0.0).map(|window| window.rate)
}

#[derive(Debug)]
pub struct Meter {
    rule: Rule,
    workers: u32,
    ranks: BTreeMap<u32, Series>,
    /// The largest of each memory key.
    memory: Line,
    evaluated: bool,
    sharing: Sharing,
    /// Whether a model ran over a loader's batches, unmeasured because the job might have trained later.
    pub held_back_inference: bool,
    pub checks: Progress,
    pub rise: RiseWatch,
    pub facts: Facts,
    pub caught: Caught,
    pub costs: Costs,
    pub probe_loaded: bool,
    pub profile: Option<Profile>,
    pub knobs: Option<Box<Knobs>>,
    pub diverted: BTreeSet<Diversion>,
    pub warnings: BTreeSet<String>,
}

impl Meter {
    pub fn new(rule: Rule, workers: u32) -> Self {
        Self {
            rule,
            workers,
            ranks: BTreeMap::new(),
            memory: Line::default(),
            evaluated: false,
            sharing: Sharing::default(),
            held_back_inference: false,
            checks: Progress::default(),
            rise: RiseWatch::default(),
            facts: Facts::default(),
            caught: Caught::default(),
            costs: Costs::default(),
            probe_loaded: false,
            profile: None,
            knobs: None,
            diverted: BTreeSet::new(),
            warnings: BTreeSet::new(),
        }
    }

    /// Takes one event, and says whether it shows that the job is getting on.
    pub fn push(&mut self, event: Event) -> bool {
        match event {
            Event::Step(step) => self.push_step(&step),
            Event::Note(Note::Batch, line) => {
                let rank = line.rank.unwrap_or(0.0) as u32;
                if let Some(series) = self.ranks.get_mut(&rank) {
                    series.micro_batches.push(&line);
                }
                true
            }
            Event::Note(note, line) => {
                self.saw_memory(&line);
                let progress = matches!(note, Note::Eval { .. } | Note::Other);
                self.checks.push(&note);
                self.push_note(note);
                progress
            }
        }
    }

    fn push_step(&mut self, step: &Line) -> bool {
        let rank = step.rank.unwrap_or(0.0) as u32;
        if self.ranks.len() >= MAX_RANKS && !self.ranks.contains_key(&rank) {
            return false;
        }
        // The probe has said so by now. Other jobs show it only in their steps.
        let batches = step.batches.filter(|&batches| batches > 1.0);
        self.facts.accumulate = self.facts.accumulate.or(batches.map(|n| n as u32));
        let loader = self.loader();
        self.ranks.entry(rank).or_default();
        let sharing = self.facts.sharing_ranks.unwrap_or(0) as usize;
        let own = self.world_size().saturating_sub(sharing);
        let share = self.rule.for_one_of(own.max(1));
        let series = self.ranks.entry(rank).or_default();
        if series.is_over() {
            return false;
        }
        let progress = series.push(step, &share, loader);
        self.saw_memory(step);
        self.rise.push(self.steps(), self.memory.peak_vram_mb);
        progress
    }

    fn push_note(&mut self, note: Note) {
        match note {
            Note::Probe => self.probe_loaded = true,
            Note::Profile(profile) => self.profile = Some(profile),
            Note::Knobs(knobs) => self.knobs = Some(Box::new(knobs)),
            Note::Facts(facts) => {
                let was_inference = self.facts.is_inference();
                self.learn(facts);
                if was_inference && !self.facts.is_inference() {
                    // Those steps were an evaluation before training.
                    self.ranks.clear();
                }
            }
            Note::Inferring => self.held_back_inference = true,
            Note::Rank { rank, data } if (rank as usize) < MAX_RANKS => {
                self.sharing.learn(rank, data);
                self.facts.sharing_ranks = Some(self.sharing.followers()).filter(|&n| n > 0);
            }
            Note::Costs(costs) => self.costs.add(&costs),
            Note::CaughtOom(event) => self.caught.push(&event),
            Note::Eval { .. } => self.evaluated = true,
            Note::Diverted(Diversion { path, action }) if self.diverted.len() < MAX_NOTES => {
                self.diverted.insert(Diversion {
                    path: text::plain(&path),
                    action: text::plain(&action),
                });
            }
            Note::Warning { message } if self.warnings.len() < MAX_NOTES => {
                self.warnings.insert(text::plain(&message));
            }
            _ => {}
        }
    }

    /// Takes facts one at a time, so that a bad one spoils no other.
    fn learn(&mut self, facts: Map<String, Value>) {
        for (key, value) in facts.into_iter().filter(|(_, value)| !value.is_null()) {
            let Ok(Value::Object(mut known)) = serde_json::to_value(&self.facts) else {
                return;
            };
            known.insert(key, value);
            if let Ok(facts) = serde_json::from_value(known.into()) {
                self.facts = facts;
            }
        }
    }

    fn saw_memory(&mut self, line: &Line) {
        let keep = |known: &mut Option<f64>, seen: Option<f64>| {
            *known = largest(known.iter().copied().chain(seen))
        };
        let positive = |mb: Option<f64>| mb.filter(|&mb| mb > 0.0);
        keep(&mut self.memory.peak_vram_mb, positive(line.peak_vram_mb));
        keep(
            &mut self.memory.peak_allocated_mb,
            positive(line.peak_allocated_mb),
        );
        keep(&mut self.memory.total_vram_mb, positive(line.total_vram_mb));
        keep(&mut self.memory.vram_cap_mb, positive(line.vram_cap_mb));
        keep(&mut self.memory.peak_fragmented_mb, line.peak_fragmented_mb);
        keep(&mut self.memory.alloc_retries, line.alloc_retries);
    }

    fn loader(&self) -> Loader {
        Loader {
            workers: self.facts.num_workers.unwrap_or(self.workers),
            prefetch: self.facts.prefetch.unwrap_or(2),
            epoch_batches: self.facts.epoch_batches,
        }
    }

    fn world_size(&self) -> usize {
        self.ranks
            .len()
            .max(self.facts.world_size.unwrap_or(1) as usize)
    }

    /// Whether some ranks load the batches for the others.
    pub fn some_ranks_load_nothing(&self) -> bool {
        self.sharing.some_load_nothing()
    }

    /// The ranks whose samples add up to the job's.
    fn counted(&self) -> impl Iterator<Item = &Series> {
        let counted = self
            .ranks
            .iter()
            .filter(|(rank, _)| self.sharing.counts(**rank));
        counted.map(|(_, series)| series)
    }

    /// Whether the trial can be ended.
    pub fn is_over(&self) -> bool {
        self.caught.failure(false).is_some()
            || self.ranks.values().any(Series::diverged)
            || self.ranks.len() == self.world_size() && self.ranks.values().all(Series::is_over)
    }

    /// Steps of the first rank so far.
    pub fn steps(&self) -> u64 {
        self.ranks.values().next().map_or(0, |series| series.steps)
    }

    /// Whether first steps of new shapes were left out from between the measured ones.
    pub fn has_planned(&self) -> bool {
        self.ranks.values().any(|series| series.has_planned)
    }

    /// From the first rank's first step to its last, by its own clock.
    pub fn trained_seconds(&self) -> Option<f64> {
        self.ranks.values().next().map(Series::seconds)
    }

    /// All the training of a trial of whole epochs: the first rank's, with every rank's samples.
    pub fn epoch_totals(&self) -> Option<EpochTotals> {
        let all = || self.counted().map(|series| series.epochs.epoch_totals());
        let first = all().next().filter(|totals| totals.steps > 0)?;
        Some(EpochTotals {
            samples: all().map(|totals| totals.samples).sum(),
            ..first
        })
    }

    /// Whether the first rank seems to be past its warm-up.
    pub fn is_measuring(&self) -> bool {
        self.ranks.values().next().is_some_and(Series::is_measuring)
    }

    /// The rate so far, for display.
    pub fn live_rate(&self) -> Option<f64> {
        self.counted()
            .map(Series::live_rate)
            .sum::<Option<f64>>()
            .filter(|&rate| rate > 0.0)
    }

    /// The step from which a rank's loss has not been finite, if it ends that way.
    pub fn non_finite_since(&self) -> Option<u64> {
        self.ranks
            .values()
            .filter_map(Series::non_finite_since)
            .min()
    }

    /// Writes what the events showed over what a record said. Returns whether they gave a rate.
    pub fn fill(&self, out: &mut Outcome) -> bool {
        out.really_ran(
            self.facts.batch_size.filter(|&n| n > 0),
            self.facts.num_workers,
        );
        let memory = &mut out.memory;
        memory.total_vram_mb = self.memory.total_vram_mb.or(memory.total_vram_mb);
        memory.saw_vram(self.memory.peak_vram_mb, VramSource::Trial);
        memory.vram_cap_mb = self.memory.vram_cap_mb;
        memory.peak_reserved_mb = self.memory.peak_vram_mb;
        memory.peak_allocated_mb = self.memory.peak_allocated_mb;
        memory.peak_fragmented_mb = self.memory.peak_fragmented_mb;
        memory.alloc_retries = self.memory.alloc_retries.map(|n| n as u64);
        out.evaluated = self.evaluated;
        out.batches_vary = self.ranks.values().any(Series::batches_vary);
        out.final_loss = mean(self.ranks.values().filter_map(|series| series.last_loss))
            .filter(|loss| loss.is_finite());

        let readings: Option<Vec<Reading>> = self
            .counted()
            .map(|series| series.reading(&self.rule, self.loader()))
            .collect();
        let Some(readings) = readings.filter(|readings| !readings.is_empty()) else {
            return false;
        };
        let rates = || readings.iter().map(|reading| reading.rate);
        let ips: f64 = rates().map(|rate| rate.ips).sum();
        // Ranks move in step, so their errors add up in full.
        let margin: f64 = readings.iter().map(|it| it.margin * it.rate.ips).sum();
        // What several workers deliver alike counts once.
        let copies = match self.facts.workers_repeat {
            true => f64::from(self.loader().workers.max(1)),
            false => 1.0,
        };
        let cost = mean(rates().map(|rate| rate.seconds / rate.updates));
        let wait = mean(rates().filter_map(|rate| Some(rate.wait? / rate.updates)));
        (out.warmup_steps, out.measure_steps) = (
            Some(readings[0].warmup_steps),
            Some(readings[0].rate.updates.round().max(1.0) as u64),
        );
        let of_text = |part: fn((f64, f64)) -> f64| -> Option<f64> {
            rates()
                .map(|rate| Some(rate.ips / copies * part(rate.sample_tokens?)))
                .sum()
        };
        let (tokens, padding) = (of_text(|it| it.0), of_text(|it| it.1));
        out.result = Ok(Speed {
            ips_error: mean(rates().map(|rate| rate.error)),
            avg_batch_cost: cost,
            avg_reader_cost: wait,
            reader_ratio: wait.zip(cost).map(|(wait, cost)| (wait / cost).min(1.0)),
            tokens_per_second: tokens,
            padding_share: tokens
                .zip(padding)
                .map(|(real, padding)| padding / (real + padding)),
            stopped_early: readings.iter().any(|reading| reading.stopped_early),
            caveat: readings.iter().filter_map(|reading| reading.caveat).min(),
            ..Speed::of(ips / copies, Some(margin / copies))
        });
        out.memory.vram_growth_mb_per_min =
            largest(readings.iter().filter_map(|reading| reading.vram_growth));
        true
    }
}

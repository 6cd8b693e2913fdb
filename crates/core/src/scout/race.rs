//! The scout's second part: the model's favourites, the winner's neighbours and the user's own setting
//! take real turns beside the leader, until nothing could change the answer or the time is up.

use std::collections::BTreeSet;

use super::brief::Brief;
use super::log::{Aim, Order};
use super::pairs::{Ratio, belief, compare};
use super::stopwatch::TURN_SECONDS;
use super::survey::FIRST_BATCH;
use crate::model::{DOUBT, Model, STARVED, Setting, leanest_tie};
use crate::stats::{largest, mean};

/// The turns that the answer cannot do without may take the scout over its time by this share of it.
const OVERTIME: f64 = 0.5;
/// The turns that the winner and the baseline need, and the most that a contender gets.
const FEWEST_TURNS: usize = 2;
const MOST_TURNS: usize = 5;
/// Neighbours lie at least this many times apart. Nearer values differ by less than turns can show.
const NEIGHBOUR_BATCH: f64 = 1.3;
const NEIGHBOUR_WORKERS: f64 = 1.12;

pub struct Race<'a> {
    brief: &'a Brief,
    model: &'a Model,
    /// The settings that have taken turns and could be recommended.
    entrants: Vec<Setting>,
    /// The fastest of them.
    leader: Setting,
    /// Of those that tie with the leader, the one that needs least.
    pub winner: Setting,
}

/// The settings that may be tried: with costly shapes, only batches that have run.
fn field(brief: &Brief, model: &Model) -> Vec<Setting> {
    let done = brief.replayed();
    let (bottom, top) = model.step.span();
    let costly = brief.shapes_are_costly();
    let mut batches = brief.open_batches();
    batches.retain(|batch| {
        done.contains(batch) || !costly && (bottom / 2..=top.saturating_mul(2)).contains(batch)
    });
    let mut settings = brief.settings(model, &batches);
    // A batch below the user's own changes what the model learns, so a tie is no reason to try one.
    let own = brief.baseline().map_or(FIRST_BATCH, |own| own.batch);
    let from_own = settings.iter().filter(|at| at.batch >= own);
    let to_beat =
        largest(from_own.map(|&at| model.rate(at))).unwrap_or(0.0) * (1.0 + brief.tolerance);
    settings.retain(|&at| at.batch >= own || model.rate(at) > to_beat);
    settings
}

/// The setting that the model would recommend, among the batches whose steps it has seen.
pub fn favourite(brief: &Brief, model: &Model) -> Option<Setting> {
    let mut seen = field(brief, model);
    seen.retain(|setting| model.step.distance(model.filled(setting.batch)) == 0.0);
    leanest_tie(&model.rates(seen), brief.tolerance / 2.0)
}

/// The nearest values below and above `at` that lie at least `gap` times from it.
fn beside(values: impl Iterator<Item = u32>, at: u32, gap: f64) -> [Option<u32>; 2] {
    let values: BTreeSet<u32> = values.collect();
    let is_apart = |low: u32, high: u32| low < high && f64::from(low) * gap <= f64::from(high);
    let below = values.iter().rfind(|&&value| is_apart(value, at));
    let above = values.iter().find(|&&value| is_apart(at, value));
    let last = values.last().filter(|&&last| last > at);
    [below.copied(), above.or(last).copied()]
}

impl<'a> Race<'a> {
    /// `None` until a setting that could be recommended has taken a turn.
    pub fn new(brief: &'a Brief, model: &'a Model) -> Option<Self> {
        let tried: BTreeSet<Setting> = brief
            .log
            .real_turns()
            .map(|turn| turn.order.setting)
            .collect();
        let mut entrants = brief.settings(model, &brief.open_batches());
        entrants.retain(|setting| tried.contains(setting));
        // A small batch that only rehearsed its workers stands in until they have run at a proper one.
        let mut proper = field(brief, model);
        proper.retain(|setting| tried.contains(setting));
        entrants
            .retain(|at| proper.contains(at) || proper.iter().all(|it| it.workers != at.workers));
        let expected = leanest_tie(&model.rates(entrants.iter().copied()), 0.0)?;
        let mut race = Self {
            brief,
            model,
            entrants,
            leader: expected,
            winner: expected,
        };
        let useful: Vec<Setting> = race
            .entrants
            .iter()
            .copied()
            .filter(|&at| !race.is_wasteful(at))
            .collect();
        // The model's choice is only the first yardstick. The second pass has the turns' own.
        for _ in 0..2 {
            let surely = |&at: &Setting| (at, race.surely(at).exp());
            race.leader = leanest_tie(&useful.iter().map(surely).collect::<Vec<_>>(), 0.0)?;
        }
        let ties = |&at: &Setting| race.surely(at) >= race.tie();
        race.winner = useful
            .iter()
            .copied()
            .filter(ties)
            .min()
            .unwrap_or(race.leader);
        Some(race)
    }

    /// The winner, unless it needs more than the user's own setting and lost to it in their turns. The model
    /// has a say in the race, but is no ground for such an edit.
    pub fn answer(&self) -> Setting {
        let beats_winner = |own: &Setting| {
            let ratio = compare(&self.brief.log, self.model, *own, self.winner);
            self.entrants.contains(own)
                && *own < self.winner
                && ratio.is_some_and(|it| it.log > 0.0)
        };
        self.brief
            .baseline()
            .filter(beats_winner)
            .unwrap_or(self.winner)
    }

    /// The least ratio to the leader that ties with it.
    fn tie(&self) -> f64 {
        (1.0 - self.brief.tolerance).ln()
    }

    fn turns(&self, setting: Setting) -> usize {
        self.brief.log.turns_of(setting).count()
    }

    fn waiting_share(&self, setting: Setting) -> Option<f64> {
        let turns = self.brief.log.turns_of(setting);
        mean(turns.map(|turn| turn.reading.waiting_share()))
    }

    /// Whether the steps wait so little that more workers could not even break a tie.
    fn is_fed(&self, setting: Setting) -> bool {
        self.waiting_share(setting)
            .is_some_and(|share| share <= self.brief.tolerance)
    }

    /// Whether fewer workers keep this batch fed.
    fn wastes_workers(&self, setting: Setting) -> bool {
        let fewer =
            |other: &&Setting| other.batch == setting.batch && other.workers < setting.workers;
        self.entrants
            .iter()
            .filter(fewer)
            .any(|&other| self.is_fed(other))
    }

    /// Whether a smaller batch already waits for the same workers, and neither the model nor the turns
    /// show it to be slower.
    fn wastes_batch(&self, setting: Setting) -> bool {
        let smaller =
            |other: &&Setting| other.workers == setting.workers && other.batch < setting.batch;
        let is_as_good = |&other: &Setting| {
            let gain = compare(&self.brief.log, self.model, setting, other);
            self.waiting_share(other)
                .is_some_and(|share| share > STARVED)
                && self.model.rate(setting) < self.model.rate(other) * (1.0 + self.brief.tolerance)
                && gain.is_some_and(|gain| gain.log < gain.margin)
        };
        self.entrants.iter().filter(smaller).any(is_as_good)
    }

    /// If such a setting seems faster than the leaner one, that is noise.
    fn is_wasteful(&self, setting: Setting) -> bool {
        self.wastes_workers(setting) || self.wastes_batch(setting)
    }

    /// The setting's rate over the leader's, by the model and by any turns.
    fn belief(&self, setting: Setting) -> Ratio {
        belief(&self.brief.log, self.model, setting, self.leader)
    }

    /// The belief less its error, so that noise makes neither a leader nor a tie.
    fn surely(&self, setting: Setting) -> f64 {
        let belief = self.belief(setting);
        belief.log - belief.error
    }

    /// Whether the setting may yet be faster than a tie, or tie on less than the winner.
    fn could_win(&self, setting: Setting) -> bool {
        let (belief, tie) = (self.belief(setting), self.tie());
        let bar = if setting <= self.winner {
            tie
        } else {
            self.belief(self.winner).log - tie
        };
        let is_settled = belief.margin < -tie / 2.0 && self.turns(setting) > 0
            || setting == self.winner && belief.log - belief.margin > tie;
        belief.high() > bar && !is_settled && !self.is_wasteful(setting)
    }

    fn neighbours(&self, field: &[Setting]) -> Vec<Setting> {
        let Setting { batch, workers } = self.winner;
        let row = field
            .iter()
            .filter(|at| at.batch == batch)
            .map(|at| at.workers);
        let column = field
            .iter()
            .filter(|at| at.workers == workers)
            .map(|at| at.batch);
        let counts = beside(row, workers, NEIGHBOUR_WORKERS)
            .into_iter()
            .flatten();
        let batches = beside(column, batch, NEIGHBOUR_BATCH).into_iter().flatten();
        counts
            .map(|workers| Setting::new(batch, workers))
            .chain(batches.map(|batch| Setting::new(batch, workers)))
            .collect()
    }

    /// The baseline, while its turns leave the gain in doubt.
    fn baseline(&self) -> Option<Setting> {
        let brief = self.brief;
        let setting = brief.baseline().filter(|&at| !brief.log.rules_out(at))?;
        let gain = compare(&brief.log, self.model, self.winner, setting);
        let is_known =
            gain.is_some_and(|gain| gain.margin < (gain.log.abs() / 10.0).max(-self.tie()));
        (!is_known || self.turns(setting) < FEWEST_TURNS).then_some(setting)
    }

    /// The settings whose turns could still change the answer.
    fn challengers(&self) -> Vec<Order> {
        let (brief, field) = (self.brief, field(self.brief, self.model));
        let favourites = [
            favourite(brief, self.model),
            leanest_tie(&self.model.rates(field.iter().copied()), brief.tolerance),
        ];
        let contenders = favourites
            .into_iter()
            .flatten()
            .chain(self.entrants.iter().copied());
        let aimed = |aim| move |setting| Order { setting, aim };
        let mut orders: Vec<Order> = contenders
            .map(aimed(Aim::Contender))
            .chain(
                self.neighbours(&field)
                    .into_iter()
                    .map(aimed(Aim::Neighbour)),
            )
            .filter(|order| {
                let is_thin =
                    order.setting == self.winner && self.turns(self.winner) < FEWEST_TURNS;
                is_thin || order.setting != self.leader && self.could_win(order.setting)
            })
            .collect();
        orders.extend(self.baseline().map(aimed(Aim::Baseline)));
        orders.retain(|order| self.turns(order.setting) < MOST_TURNS * brief.patience as usize);
        orders
    }

    /// A turn is at least two rounds of its workers, one to fill the queue and one to be timed, and three steps.
    fn turn_seconds(&self, setting: Setting) -> f64 {
        f64::from((2 * setting.workers).max(3)) * self.model.seconds(setting)
    }

    /// Whether the answer cannot do without another turn of this setting.
    fn is_needed(&self, order: &Order) -> bool {
        let turns = self.turns(order.setting);
        let over = self.turn_seconds(order.setting) - self.brief.seconds_left();
        let is_far_over = over > OVERTIME * self.brief.seconds();
        if order.aim == Aim::Baseline || order.setting == self.winner {
            // The baseline's first turn came before the survey's replays, long before any of the winner's.
            let short = TURN_SECONDS.max(self.turn_seconds(self.winner));
            return turns == 0
                || turns < FEWEST_TURNS
                    && (!is_far_over || self.turn_seconds(order.setting) < short);
        }
        // However late it is, a gain far beyond the model's doubt is not left untried.
        let least_gain = if is_far_over {
            3.0 * DOUBT
        } else {
            DOUBT / 2.0
        };
        turns == 0 && self.belief(order.setting).log > least_gain
    }

    pub fn next(&self) -> Option<Order> {
        let log = &self.brief.log;
        let mut orders = self.challengers();
        let left = self.brief.seconds_left();
        let is_affordable = |at: Setting| self.turn_seconds(at) < left;
        orders.retain(|order| is_affordable(order.setting) || self.is_needed(order));
        // The best hope for the turns that it has had.
        let appeal = |order: &Order| {
            let hope = match order.aim {
                Aim::Baseline => 0.0,
                _ => self.belief(order.setting).high(),
            };
            hope / 2.0 - self.turns(order.setting) as f64 * DOUBT / 2.0
        };
        let order = orders.into_iter().reduce(|best, other| {
            if appeal(&other) > appeal(&best) {
                other
            } else {
                best
            }
        })?;
        // The leader takes every third turn, so that each other turn has one of its turns beside it.
        let led_lately = log
            .real_turns()
            .rev()
            .take(2)
            .any(|turn| turn.order.setting == self.leader);
        if led_lately || !is_affordable(self.leader) {
            return Some(order);
        }
        Some(Order {
            setting: self.leader,
            aim: Aim::Leader,
        })
    }
}

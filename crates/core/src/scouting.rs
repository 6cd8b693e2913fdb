//! How far a run's scouting has got, going by its stored trials, and whether it can be believed.

use orchestrate_protocol::scout::Obstacle;
use orchestrate_protocol::status::Cause;

use crate::cell::{Axes, Cell};
use crate::checks::Walls;
use crate::failure::handling;
use crate::knobs;
use crate::model::Setting;
use crate::plan::{Mode, Plan};
use crate::results::{CellResult, Results};
use crate::scout::{Brief, Log, Switched, director};
use crate::training::{CHECKPOINTING, Keeping, checkpointing_axes, needs_checkpointing};
use crate::trial::Trial;

/// A scout that dies or ends by itself is started again, up to so many starts. So many of its winners may
/// fail in a process of their own.
const MOST_ATTEMPTS: usize = 3;
/// A winner that runs this many times faster or slower than in any of its turns is not the job that was
/// scouted. Less than that is what a host's speed wanders by.
const DISAGREEMENT: f64 = 1.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The next process is to scout.
    Scout,
    /// The scouting is done, and this is its answer.
    Winner(Setting),
    /// Each cell takes a process. No obstacle is known if the run was begun that way, or has few cells.
    PerCell(Option<Obstacle>),
}

pub struct Scouting {
    pub brief: Brief,
    pub stage: Stage,
    /// Those of the cells to run: none, unless activation checkpointing is to be switched.
    pub axes: Axes,
}

pub fn setting_of(cell: &Cell) -> Setting {
    Setting::new(cell.batch_size, cell.num_workers)
}

pub fn cell_of(setting: Setting) -> Cell {
    Cell::new(setting.batch, setting.workers)
}

pub fn cell_in(axes: &Axes, setting: Setting) -> Cell {
    Cell {
        axes: axes.clone(),
        ..cell_of(setting)
    }
}

impl Scouting {
    pub fn of(results: &Results, plan: &Plan) -> Self {
        let mut axes = match needs_checkpointing(results, plan) {
            true => checkpointing_axes(true),
            false => Axes::new(),
        };
        // What was learnt without checkpointing says nothing of a job that needs it.
        let counts = |it: &&Trial| axes.is_empty() || it.facts.checkpointing != Some(false);
        let scouts: Vec<&Trial> = results.scouts().iter().filter(counts).collect();
        let mut log = Log::default();
        for later in scouts.iter().filter_map(|it| it.scout.as_ref()) {
            log.append(later);
        }
        log.job.useful_workers = results.useful_workers();
        // Until the first scout, trials that ran out of memory show where it should not begin.
        let first_scout = scouts.first().map_or(u64::MAX, |it| it.sequence);
        let is_early_oom =
            |it: &&Trial| it.sequence < first_scout && it.outcome.cause() == Some(Cause::GpuOom);
        let ooms = results.trials().filter(counts).filter(is_early_oom);
        log.walls
            .extend(ooms.map(|it| Setting::new(it.outcome.batch_size, 0)));
        let mut batches = plan.space.batch.clone();
        batches.retain(|batch| !plan.last_steps.contains(batch));
        let mut brief = Brief {
            batches,
            workers: knobs::workable(knobs::found(results), &plan.space.workers),
            tolerance: plan.tolerance,
            max_vram: plan.max_vram,
            baseline: plan.baseline.as_ref().map(setting_of),
            patience: plan.confirm.max(1),
            keeping: Keeping::of(plan).given(knobs::found(results)),
            log,
        };
        brief.adopt_last_steps();
        let mut stage = stage(&brief, &scouts, &axes, results, plan);
        if matches!(stage, Stage::Winner(_)) {
            leave_out_failed(&mut brief, &axes, results, plan);
            if let Some(switched) = switch(&brief, results, plan) {
                (stage, axes) = (
                    Stage::Winner(switched.setting),
                    checkpointing_axes(switched.on),
                );
            }
        }
        Self { brief, stage, axes }
    }

    /// The scout's findings, unless there are none or they are in doubt.
    pub fn trusted(&self) -> Option<&Brief> {
        let is_trusted =
            !matches!(self.stage, Stage::PerCell(_)) && !self.brief.log.turns.is_empty();
        is_trusted.then_some(&self.brief)
    }
}

/// The other way of checkpointing, if it won and has not failed on its own since.
fn switch(brief: &Brief, results: &Results, plan: &Plan) -> Option<Switched> {
    let switched = Switched::of(brief).filter(|it| it.wins(brief.tolerance))?;
    let cell = cell_in(&checkpointing_axes(switched.on), switched.setting);
    let holds = |it: &CellResult| it.outcome.succeeded() && plan.within_limits(&it.outcome);
    let is_ruled_out = Walls::of(results, plan).rule_out(&cell);
    (results.get(&cell).is_none_or(holds) && !is_ruled_out).then_some(switched)
}

fn stage(brief: &Brief, scouts: &[&Trial], axes: &Axes, results: &Results, plan: &Plan) -> Stage {
    if plan.mode != Mode::Tune || plan.space.size() == 1 {
        return Stage::PerCell(None);
    }
    let has_axes = plan.space.axes.keys().any(|name| name != CHECKPOINTING);
    let met = results.trials().filter_map(|trial| trial.not_scouted);
    if let Some(obstacle) = has_axes
        .then_some(Obstacle::Axes)
        .into_iter()
        .chain(met)
        .next()
    {
        return Stage::PerCell(Some(obstacle));
    }
    if scouts.is_empty() {
        let in_plane = |it: &&CellResult| it.cell.axes == *axes;
        return if results
            .cells()
            .filter(in_plane)
            .any(|it| it.trials.iter().any(|it| it.outcome.succeeded()))
        {
            Stage::PerCell(None)
        } else {
            Stage::Scout
        };
    }
    let ended_early = |trial: &&Trial| trial.exit_code.is_some() || !trial.outcome.succeeded();
    // A start that failed before it could scout is stored as a cell's trial.
    let last_scout = scouts.last().map_or(0, |trial| trial.sequence);
    let false_starts = results
        .trials()
        .filter(|it| it.sequence > last_scout && it.asked_to_scout);
    let attempts = scouts.iter().copied().filter(ended_early).count() + false_starts.count();
    match director::next(brief) {
        Some(_) if attempts < MOST_ATTEMPTS * brief.patience as usize => Stage::Scout,
        Some(order) if order.replays() => Stage::PerCell(Some(Obstacle::EndsEarly)),
        _ => winner(brief.clone(), axes, results, plan),
    }
}

/// Takes the batches that a check has ruled out from those to choose from, and adds the last that it leaves.
fn leave_out_failed(brief: &mut Brief, axes: &Axes, results: &Results, plan: &Plan) {
    let walls = Walls::of(results, plan);
    if let Some(below) = walls.over_limit(axes) {
        brief.stop_below(below);
    }
    brief
        .batches
        .retain(|&batch| !walls.rule_out(&cell_in(axes, Setting::new(batch, 0))));
}

/// The scout's winner, or the model's next choice while that one needs too much memory on its own.
fn winner(mut brief: Brief, axes: &Axes, results: &Results, plan: &Plan) -> Stage {
    let mut winner = director::winner(&brief).or_else(|| director::predicted_winner(&brief));
    leave_out_failed(&mut brief, axes, results, plan);
    if winner.is_some_and(|it| !brief.batches.contains(&it.batch)) {
        winner = director::best_left(&brief);
    }
    for _ in 0..MOST_ATTEMPTS {
        let Some(setting) = winner else {
            return Stage::PerCell(None);
        };
        let Some(result) = results.get(&cell_in(axes, setting)) else {
            return Stage::Winner(setting);
        };
        let outcome = &result.outcome;
        if let Some(below) = over_limit(&brief, result, plan) {
            brief.stop_below(below);
            winner = director::best_left(&brief);
            continue;
        }
        let wall = match outcome.cause() {
            Some(Cause::GpuOom) => Setting::new(setting.batch, 0),
            Some(cause) if handling(cause).host_ran_out => setting,
            None if plan.exceeds_vram(outcome) => Setting::new(setting.batch, 0),
            None if !plan.within_limits(outcome) => setting,
            None if agrees(&brief, result) => return Stage::Winner(setting),
            _ => break,
        };
        brief.log.walls.push(wall);
        winner = director::predicted_winner(&brief);
    }
    Stage::PerCell(Some(Obstacle::Disagrees))
}

/// For a cell that needed more than the limit: the smallest batch that would too, by the scout's memory line
/// in proportion to that need. A tie is given away, as a second near miss would cost another start.
fn over_limit(brief: &Brief, result: &CellResult, plan: &Plan) -> Option<u32> {
    let (outcome, batch) = (&result.outcome, result.cell.batch_size);
    if !outcome.succeeded() || !plan.exceeds_vram(outcome) {
        return None;
    }
    let line = brief.model()?.memory;
    let share = plan.vram_limit_mb(&outcome.memory)? / outcome.needed_vram_mb()?;
    let most = Some((1.0 - plan.tolerance) * share * line.mb(batch)?);
    let smallest = (1..=batch).find(|&size| line.mb(size) > most)?;
    // A line that is nearly flat says only that this batch is too large.
    (smallest > batch / 2).then_some(smallest)
}

fn agrees(brief: &Brief, result: &CellResult) -> bool {
    let (setting, outcome) = (setting_of(&result.cell), &result.outcome);
    let (Some(model), Some((low, high))) = (brief.model(), outcome.ips_bounds()) else {
        return false;
    };
    // A short trial sees the ends of epochs only if those are short too, so either rate will do.
    let turns = brief.log.turns_of(setting).map(|turn| turn.reading.rate());
    let rates = turns.flat_map(|rate| [rate, rate * model.epoch_share(setting)]);
    let rates: Vec<f64> = rates
        .chain([model.rate(setting)])
        .map(|rate| brief.log.as_in(outcome, rate))
        .collect();
    let ran_it = outcome.num_workers == setting.workers
        && (model.filled(setting.batch)..=setting.batch).contains(&outcome.batch_size);
    ran_it
        && rates.iter().any(|rate| high * DISAGREEMENT >= *rate)
        && rates.iter().any(|rate| low / DISAGREEMENT <= *rate)
}

//! The scout's first part: the step's curve by replays, and one real turn for what loading costs.
//! It comes at the memory limit from below, and goes no further than the model expects to pay.

use super::brief::Brief;
use super::log::{Aim, Order};
use super::stopwatch::TURN_SECONDS;
use crate::model::{DOUBT, Model, Setting, nearest, octaves};

/// Where to begin when the script's own batch is unknown. Nearly any job can take it.
pub const FIRST_BATCH: u32 = 8;
/// The share of a scout's time that may go on batches from which the model expects no gain.
const CURIOSITY: f64 = 0.6;

fn replay(batch: u32) -> Order {
    Order {
        setting: Setting::new(batch, 0),
        aim: Aim::StepCurve,
    }
}

/// Before anything has been measured.
pub fn first(brief: &Brief) -> Option<Order> {
    let own = brief.baseline().map(|setting| setting.batch);
    let batches = brief.open_batches();
    let batch = match brief.log.walls.iter().map(|wall| wall.batch).min() {
        Some(wall) => nearest(batches, (wall / 4).max(1))?,
        None => own.or(nearest(batches, FIRST_BATCH))?,
    };
    Some(replay(batch))
}

pub fn next(brief: &Brief, model: &Model) -> Option<Order> {
    let done = brief.replayed();
    let batch = foothold(brief, model, &done);
    batch
        .map(replay)
        .or_else(|| loader_cost(brief, model, &done))
        .or_else(|| below_plateau(brief, model, &done).map(replay))
        .or_else(|| larger(brief, model, &done).map(replay))
        .or_else(|| smaller(brief, model, &done).map(replay))
        .or_else(|| for_slope(brief, model, &done).map(replay))
        .or_else(|| between(brief, model, &done).map(replay))
        .or_else(|| last_step(brief, model))
}

/// A batch that could be recommended, if none has run yet: the script's own may be outside the ranges.
fn foothold(brief: &Brief, model: &Model, done: &[u32]) -> Option<u32> {
    let mut batches = brief.open_batches();
    batches.retain(|&batch| model.fits(batch, brief.limit_mb()));
    if batches.iter().any(|batch| done.contains(batch)) {
        return None;
    }
    // The line through one batch is only a bound, so the smallest gets a try in any case.
    let smallest = brief.open_batches().first().copied();
    nearest(batches, *done.last()?).or(smallest.filter(|batch| !done.contains(batch)))
}

fn loader_cost(brief: &Brief, model: &Model, done: &[u32]) -> Option<Order> {
    if brief.log.real_turns().next().is_some() {
        return None;
    }
    if let Some(setting) = brief.baseline()
        && done.contains(&setting.batch)
        && !brief.log.rules_out(setting)
    {
        let aim = Aim::Baseline;
        return Some(Order { setting, aim });
    }
    let settings = brief.settings(model, &[*done.last()?]);
    let with_workers = settings.iter().find(|setting| setting.workers > 0);
    Some(Order {
        setting: *with_workers.or(settings.first())?,
        aim: Aim::LoaderCost,
    })
}

/// Whether a replay would end within this share of the scout's time. It takes four steps or so.
fn ends_within(share: f64, brief: &Brief, model: &Model, batch: u32) -> bool {
    let cost = brief.new_shape_seconds() + 4.0 * model.step.seconds(model.filled(batch));
    brief.seconds_spent() + cost < share * brief.seconds()
}

/// The rate of the step alone.
fn alone(model: &Model, batch: u32) -> f64 {
    let batch = model.filled(batch);
    f64::from(batch) / model.step.seconds(batch)
}

fn loader_is_limit(brief: &Brief, model: &Model, batch: u32) -> bool {
    alone(model, batch) > 1.5 * brief.promise(model, &[batch])
}

/// Whether the step's rate falls between two batches by more than the host's wander explains.
fn falls(model: &Model, low: u32, high: u32) -> bool {
    alone(model, high) * (1.0 + DOUBT) < alone(model, low)
}

/// One look far down, where the rate has hardly risen above the script's own batch. That batch may already
/// lie beyond a cliff, and the curve there would show nothing of it.
fn below_plateau(brief: &Brief, model: &Model, done: &[u32]) -> Option<u32> {
    let bottom = *done.iter().min().filter(|_| done.len() > 1)?;
    let mut below = brief.open_batches();
    below.retain(|batch| (FIRST_BATCH..bottom).contains(batch));
    let next = nearest(below, (bottom / 4).max(1))?;
    let is_flat =
        brief.promise(model, &[bottom]) * (1.0 + 2.0 * DOUBT) > brief.promise(model, done);
    let is_due =
        is_flat && bottom >= brief.baseline()?.batch && !loader_is_limit(brief, model, bottom);
    (is_due && ends_within(CURIOSITY, brief, model, next)).then_some(next)
}

/// Up, until the loader is the limit, or two doublings have gained nothing. A fall may be a dip, or a slow
/// moment of the host, so it takes one more batch to believe it.
fn larger(brief: &Brief, model: &Model, done: &[u32]) -> Option<u32> {
    let mut above = brief.open_batches();
    let top = *done.iter().filter(|batch| above.contains(batch)).max()?;
    above.retain(|&batch| batch > top && model.fits(batch, brief.limit_mb()));
    // A step that takes hardly longer for twice the batch has room for more than that.
    let has_room = alone(model, top.saturating_mul(2)) > 1.5 * alone(model, top);
    let stride = if has_room || brief.shapes_are_costly() {
        4
    } else {
        2
    };
    let next = nearest(above.iter().copied(), top.saturating_mul(stride))?;

    let earlier: Vec<u32> = done
        .iter()
        .copied()
        .filter(|&batch| batch <= top / 4)
        .collect();
    let gains = |these: &[u32], those: &[u32]| {
        brief.promise(model, these) > brief.promise(model, those) * (1.0 + brief.tolerance)
    };

    let before = done.iter().filter(|&&batch| batch < top).max();
    let is_curious = match before.is_some_and(|&before| falls(model, before, top)) {
        true => ends_within(1.0, brief, model, next),
        false => gains(done, &earlier) && ends_within(CURIOSITY, brief, model, next),
    };
    let is_curious = is_curious && !loader_is_limit(brief, model, top);
    (gains(&above, done) || is_curious).then_some(next)
}

/// Into a gap that may hide the edge of a cliff: where the curve's slope below the gap would climb higher
/// than any batch has.
fn between(brief: &Brief, model: &Model, done: &[u32]) -> Option<u32> {
    let mut done = done.to_vec();
    done.sort_unstable();
    let best = brief.promise(model, &done);
    done.windows(2).find_map(|pair| {
        let [low, high] = [pair[0], pair[1]];
        let mut inside = brief.open_batches();
        inside.retain(|&batch| low < batch && batch < high);
        let last = *inside.last()?;
        let speedup = model.step.seconds(last) / model.step.least_seconds(last);
        let so_far = brief.promise(model, &[last]);
        let is_fed = so_far * (1.0 + DOUBT) > alone(model, last);
        let middle = nearest(
            inside,
            (u64::from(low) * u64::from(high)).isqrt() as u32 + 1,
        )?;
        let least_gain = match falls(model, low, high) {
            true => brief.tolerance,
            false => DOUBT,
        };
        let may_gain = is_fed && so_far * speedup > best * (1.0 + least_gain);
        (may_gain && octaves(low, high) >= 1.0 && ends_within(1.0, brief, model, middle))
            .then_some(middle)
    })
}

/// Up to the memory limit. Once the time is up, it must promise more than the model's doubt.
fn last_step(brief: &Brief, model: &Model) -> Option<Order> {
    let least_gain = match ends_within(1.0, brief, model, model.step.span().1) {
        true => brief.tolerance,
        false => brief.tolerance.max(DOUBT),
    };
    Some(Order {
        aim: Aim::LastStep,
        ..replay(brief.last_step(model, None, least_gain)?)
    })
}

/// Down, while a smaller batch may tie, or is needed for the slope of the memory line.
fn smaller(brief: &Brief, model: &Model, done: &[u32]) -> Option<u32> {
    let bottom = *done.iter().min()?;
    let mut below = brief.open_batches();
    below.retain(|&batch| batch < bottom);
    let next = nearest(below, (bottom / 2).max(1))?;
    let hope = brief.promise(model, &[next]) * (1.0 + model.doubt(next));
    let may_tie = hope >= brief.promise(model, done) * (1.0 - brief.tolerance)
        && !loader_is_limit(brief, model, bottom);
    (may_tie && ends_within(CURIOSITY, brief, model, next) || done.len() == 1).then_some(next)
}

/// Up after all, where no smaller batch can give the memory line its slope. One reading bounds the line as if
/// nothing were fixed, while a large model or one huge sample may be nearly all of it.
fn for_slope(brief: &Brief, model: &Model, done: &[u32]) -> Option<u32> {
    let &[only] = done else { return None };
    let next = brief.open_batches().into_iter().find(|&batch| batch > only);
    next.filter(|_| model.memory.lacks_slope() && model.fits(only, brief.limit_mb()))
}

/// The order itself, or what must come before it. A new batch size is replayed, as its first few steps are slow.
/// Over twice as many workers as have run are tried at a smaller batch: how far they crowd each other is
/// unknown, and a turn takes two of their batches' time.
pub fn rehearsal(brief: &Brief, model: &Model, order: Order) -> Order {
    let Setting { batch, workers } = order.setting;
    let done = brief.replayed();
    if !done.contains(&batch) {
        return replay(batch);
    }
    let most = brief
        .log
        .real_turns()
        .map(|turn| turn.order.setting.workers)
        .max();
    let is_quick = |&batch: &u32| model.loader.load_seconds(batch, workers) < TURN_SECONDS / 2.0;
    if workers <= 2 * most.unwrap_or(0).max(1) || is_quick(&batch) {
        return order;
    }
    let open = brief.open_batches();
    let quick = |batches: &[u32]| batches.iter().copied().filter(is_quick).max();
    let smaller = quick(&done).or(quick(&open)).or(open.first().copied());
    // A batch of one fails for reasons of its own, as in batch norm.
    let smaller = smaller.and_then(|least| open.iter().copied().find(|&size| size >= least.max(2)));
    let setting = Setting::new(smaller.unwrap_or(batch), workers);
    if setting.batch >= batch || brief.log.rules_out(setting) {
        return order;
    }
    if !done.contains(&setting.batch) {
        return replay(setting.batch);
    }
    let aim = Aim::LoaderCost;
    Order { setting, aim }
}

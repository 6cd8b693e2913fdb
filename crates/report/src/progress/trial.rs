//! One trial in words: its title while it runs, and its line once it has ended.

use itertools::Itertools;
use orchestrate_common::files::shorten;
use orchestrate_core::cell::Cell;
use orchestrate_core::search::Assignment;
use orchestrate_core::text;
use orchestrate_core::trial::{Purpose, Trial};
use orchestrate_store::Folder;

use crate::{changes, figures, sanitize};

pub fn title(cell: &Cell, purpose: Purpose) -> String {
    sanitize::line(&match purpose {
        Purpose::Search => cell.to_string(),
        Purpose::Scout => format!("{cell} (while comparing settings)"),
        Purpose::Tryout => format!("{cell} (while trying speed-ups)"),
        Purpose::Baseline => format!("{cell} (your setting)"),
        _ => format!("{cell} ({purpose})"),
    })
}

fn tried(what: String, trial: &Trial) -> String {
    let time = text::duration(trial.wall_seconds);
    format!("tried {what} inside one start of your script, in {time}")
}

fn scouted(trial: &Trial) -> String {
    let turns = trial.scout.iter().flat_map(|log| &log.turns);
    let settings = turns.map(|turn| turn.order.setting).sorted().dedup();
    tried(text::count(settings.count(), "setting"), trial)
}

fn tried_out(trial: &Trial) -> String {
    let entries = trial.tryout.iter().flat_map(|log| &log.entries);
    let names = entries.flat_map(|it| &it.question.added).unique();
    tried(text::count(names.count(), "speed-up"), trial)
}

pub fn line(trial: &Trial, folder: &Folder) -> String {
    let outcome = &trial.outcome;
    let title = title(&outcome.cell(), trial.purpose);
    let mut line = match outcome.failure() {
        _ if trial.discarded => return format!("{title}: {}", changes::why_discarded(trial)),
        Some(failure) => {
            let log = shorten(&folder.trial_path(&trial.id, "log"));
            let error = console::truncate_str(failure.line().unwrap_or_default(), 160, "…");
            format!(
                "{title}: {}: {error} [{log}]",
                crate::failure::name(failure.cause)
            )
        }
        None if trial.purpose == Purpose::Scout => scouted(trial),
        None if trial.purpose == Purpose::Tryout => tried_out(trial),
        // So few steps, or steps under the profiler, give no rate worth showing.
        None if matches!(trial.purpose, Purpose::Memory | Purpose::Profile) => {
            format!(
                "{title}: {}",
                figures::memory(outcome).unwrap_or("done".into())
            )
        }
        None => format!("{title}: {}", figures::rate_and_memory(outcome)),
    };
    if !trial.speedups.is_empty() {
        line.insert_str(0, "with speed-ups, ");
    }
    if outcome.stopped_early() {
        line += ", stopped early";
    }
    if let Some(why) = &outcome.disturbed {
        line += &format!(", disturbed: {why}");
    }
    line
}

/// Why a trial runs, how it starts and when it stops, for `-v`.
pub fn plan_of(assignment: &Assignment, may_fork: bool) -> String {
    let Assignment { purpose, rule, .. } = assignment;
    let start = match (may_fork, assignment.plain) {
        (true, _) => "is forked if the job allows it",
        (false, true) => "starts fresh, as the real run would",
        (false, false) => "starts fresh, since no trial has succeeded yet",
    };
    let mut words = format!("is a {purpose} trial, and {start}");
    if let Some(motive) = assignment.motive {
        words += &format!(". Its setting was picked as {motive:?}");
    }
    if let Some(rate) = rule.to_beat {
        words += &format!(
            ". It stops early if it is clearly below {} samples/s",
            text::figure(rate)
        );
    }
    words
}

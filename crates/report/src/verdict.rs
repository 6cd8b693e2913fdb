//! What to do, in one line.

use std::fmt;

use orchestrate_core::cell::Cell;
use orchestrate_core::rank::{Report, Row, Verdict};
use orchestrate_core::text;

use crate::{figures, speedups};

pub struct Headline {
    pub action: String,
    /// The rate and the memory of the setting that it names.
    pub figures: Option<String>,
}

impl fmt::Display for Headline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.figures {
            Some(figures) => write!(f, "{}: {figures}", self.action),
            None => f.write_str(&self.action),
        }
    }
}

/// A cell in words, which leave out the workers of a job that can have none.
pub fn named(cell: &Cell, report: &Report) -> String {
    let facts = &report.facts;
    let lacks_loader = facts.is_python() && facts.num_workers.is_none();
    let has_none =
        facts.most_workers == Some(0) || lacks_loader && report.plan.space.workers == [0];
    match has_none && cell.num_workers == 0 && cell.axes.is_empty() {
        true => format!("batch {}", cell.batch_size),
        false => cell.to_string(),
    }
}

/// The values to use.
fn setting(best: &Row, name: &str) -> String {
    let accumulate = if best.accumulate > 1 {
        format!(", accumulating {}", best.accumulate)
    } else {
        String::new()
    };
    let given = match best.outcome.cell().batch_size {
        given if given == best.outcome.batch_size => String::new(),
        given => format!(" (given a batch of {given})"),
    };
    format!("{name}{given}{accumulate}")
}

/// A setting with its figures.
pub fn summary(best: &Row) -> String {
    let figures = figures::rate_and_memory(&best.outcome);
    format!(
        "{}: {figures}",
        setting(best, &best.outcome.ran().to_string())
    )
}

/// The user's current setting, if it is known.
pub fn yours(report: &Report) -> Option<&Cell> {
    report.gain.as_ref()?.baseline.as_ref()
}

/// The best setting, where the user is to keep another that is as good.
pub fn passed_over(report: &Report) -> Option<Cell> {
    let best = report.best.as_ref()?.outcome.cell();
    (report.verdict == Some(Verdict::Keep) && yours(report)? != &best).then_some(best)
}

pub fn headline(report: &Report) -> Headline {
    let Some((best, verdict)) = report.best.as_ref().zip(report.verdict) else {
        return Headline {
            action: "No recommendation".into(),
            figures: None,
        };
    };
    let added = speedups::recommended(report).count();
    let add = format!("add {}", text::count(added, "speed-up"));
    let setting = setting(best, &named(&best.outcome.ran(), report));
    let action = match (verdict, yours(report)) {
        (Verdict::Switch, Some(yours)) if added > 0 && *yours == best.outcome.cell() => {
            format!("Keep your {}, and {add}", named(yours, report))
        }
        (Verdict::Switch, _) if added > 0 => format!("Switch to {setting}, and {add}"),
        (_, _) if added > 0 => format!("Too noisy to tell, but try {setting}, and {add}"),
        (_, None) => format!("Best: {setting}"),
        (Verdict::Switch, _) => format!("Switch to {setting}"),
        (Verdict::Keep, Some(yours)) => format!("Keep your {}", named(yours, report)),
        (Verdict::Inconclusive, Some(yours)) if *yours == best.outcome.cell() => {
            format!("Keep your {} for now", named(yours, report))
        }
        (Verdict::Inconclusive, _)
            if report.gain.as_ref().is_some_and(|it| it.speedup.is_none()) =>
        {
            format!("Best so far: {setting}")
        }
        (Verdict::Inconclusive, _) => format!("Too noisy to tell, but the best guess is {setting}"),
    };
    let figures = match passed_over(report) {
        Some(_) => {
            let ips = report.gain.as_ref().and_then(|gain| gain.baseline_ips);
            ips.map(|ips| format!("{} samples/s", text::figure(ips)))
        }
        None => Some(figures::rate_and_memory(&best.outcome)),
    };
    Headline { action, figures }
}

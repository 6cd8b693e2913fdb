//! The sentences and tables of a comparison.

use orchestrate_common::files::shorten;
use orchestrate_core::cell::describe_axes;
use orchestrate_core::compare::{Change, Comparison, Pair, Verdict};
use orchestrate_core::rank::Report;
use orchestrate_core::text::{self, count};

use super::{Difference, SideBySide, Summary};
use crate::message::{Message, warning};
use crate::table::{Entry, Table};
use crate::verdict;

fn name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Broke => "fails in B",
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Mended => "fails in A",
        Verdict::Noise => "within noise",
        Verdict::Same => "the same",
        Verdict::Unmeasured => "no rate",
    }
}

fn signed(share: f64) -> String {
    format!("{:+.1}%", 100.0 * share)
}

fn interval(change: &Change) -> String {
    format!(
        "{} to {}{}",
        signed(change.low),
        signed(change.high),
        if change.assumed { ", assumed" } else { "" }
    )
}

fn told(change: &Change) -> String {
    format!(
        "{}, {} ({})",
        name(change.verdict),
        signed(change.share),
        interval(change)
    )
}

pub fn title(runs: &SideBySide) -> String {
    let comparison = &runs.comparison;
    let Some(best) = comparison.best else {
        let which = match (&runs.a.best, &runs.b.best) {
            (None, None) => "Neither run has a",
            (None, _) => "A has no",
            _ => "B has no",
        };
        return format!("{which} recommendation");
    };
    let size = format!("{:.1}%", 100.0 * best.share.abs());
    let title = match best.verdict {
        Verdict::Slower => return format!("B is {size} slower than A"),
        Verdict::Faster => format!("B is {size} faster than A"),
        Verdict::Noise => format!("B differs from A by {size}, which may be noise"),
        _ => "B is as fast as A".into(),
    };
    if comparison.slowdown {
        title + " at its best, but worse elsewhere"
    } else {
        title
    }
}

pub fn lead(runs: &SideBySide) -> Vec<String> {
    let comparison = &runs.comparison;
    let side = |letter: &str, run: &Summary| {
        let best = run
            .best
            .as_ref()
            .map_or("no recommendation".into(), |best| {
                verdict::summary(best.row)
            });
        format!("{letter} ({}): {best}", shorten(run.run_dir))
    };
    let mut lines = vec![side("A", &runs.a), side("B", &runs.b)];
    lines.extend(
        comparison
            .best
            .map(|change| format!("Best against best: {}", told(&change))),
    );
    let moved = |pair: &&Pair| {
        runs.b
            .best
            .as_ref()
            .is_none_or(|best| best.row.outcome.cell() != pair.cell)
    };
    lines.extend(comparison.kept.as_ref().filter(moved).map(|pair| {
        format!(
            "At A's best setting: {}",
            pair.change.as_ref().map_or(name(pair.verdict).into(), told)
        )
    }));
    lines.extend(
        comparison
            .overall
            .map(|change| format!("Over the shared settings: {}", told(&change))),
    );
    let groups = comparison.cells.chunk_by(|x, y| x.verdict == y.verdict);
    let mut tally: Vec<String> = groups
        .map(|group| format!("{} {}", group.len(), name(group[0].verdict)))
        .collect();
    for (letter, cells) in [("A", comparison.only_in_a), ("B", comparison.only_in_b)] {
        tally.extend((cells > 0).then(|| format!("{cells} only in {letter}")));
    }
    lines.extend((!tally.is_empty()).then(|| format!("Settings: {}", tally.join(", "))));
    lines
}

pub fn findings(a: &Report, b: &Report, comparison: &Comparison) -> Vec<Message> {
    let mut said = Vec::new();
    for (letter, report) in [("A", a), ("B", b)] {
        if report.cells_missing > 0 {
            let cells = count(report.cells_missing, "setting");
            said.push(warning(
                "unfinished",
                format!("{letter} is unfinished, with {cells} to go. `orchestrate resume` goes on with it."),
            ));
        }
        if let Some(why) = report
            .best
            .as_ref()
            .and_then(|best| best.outcome.disturbed.as_ref())
        {
            said.push(warning(
                "disturbed",
                format!("{letter}'s best setting was disturbed ({why}). Measure it again on a quiet machine."),
            ));
        }
    }
    if comparison
        .best
        .iter()
        .chain(&comparison.overall)
        .any(|change| change.assumed)
    {
        let noise = text::figure(100.0 * comparison.standards.assumed_noise);
        said.push(warning(
            "noise_assumed",
            format!(
                "Some rates have no interval, so ±{noise}% is assumed for them. --noise sets it."
            ),
        ));
    }
    said
}

pub fn cells(comparison: &Comparison, most: usize) -> Table {
    let entries = |pair: &Pair| {
        vec![
            Entry::whole(pair.cell.batch_size),
            Entry::whole(pair.cell.num_workers),
            Entry::words(describe_axes(&pair.cell.axes)),
            Entry::rate(pair.a),
            Entry::rate(pair.b),
            Entry::number(pair.change.map(|change| change.share), signed),
            Entry::words(pair.change.as_ref().map_or("-".into(), interval)),
            Entry::number(pair.a.memory.peak_vram_mb, text::memory),
            Entry::number(pair.b.memory.peak_vram_mb, text::memory),
            Entry::words(name(pair.verdict)),
        ]
    };
    let titles = [
        "Batch",
        "Workers",
        "Axes",
        "A",
        "B",
        "Change",
        "95% interval",
        "VRAM A",
        "VRAM B",
        "Verdict",
    ];
    let is_kept = |pair: &Pair| {
        comparison
            .kept
            .as_ref()
            .is_some_and(|kept| kept.cell == pair.cell)
    };
    let shown = comparison
        .cells
        .iter()
        .enumerate()
        .filter(|(place, pair)| *place < most || is_kept(pair));
    Table::new(
        &titles,
        shown
            .map(|(_, pair)| (is_kept(pair), entries(pair)))
            .collect(),
        comparison.cells.len(),
    )
}

pub fn differences_title(runs: &SideBySide) -> &'static str {
    if runs.differences.is_empty() {
        "The job and the hardware are the same."
    } else {
        "What differs from A to B"
    }
}

pub fn differences(runs: &SideBySide) -> Table {
    let row = |Difference { name, a, b }: &Difference| {
        let entries = [Some(name), a.as_ref(), b.as_ref()]
            .map(|it| Entry::words(it.map_or("none", String::as_str)));
        (false, entries.into())
    };
    Table::new(
        &["What", "A", "B"],
        runs.differences.iter().map(row).collect(),
        runs.differences.len(),
    )
}

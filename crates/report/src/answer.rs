//! The answer that every format starts with: the verdict, the edit, and a few labelled parts.

use orchestrate_core::plan::Mode;
use orchestrate_core::rank::Report;

use crate::document::Document;
use crate::verdict::{self, Headline};
use crate::{checks, diagnosis, gain, speedups, training};

/// How much of a report a terminal gets. The other formats always have all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    OneScreen,
    Details,
}

pub struct Answer<'a> {
    pub headline: Headline,
    /// What to paste, unless there is nothing to change.
    pub edit: Option<&'a str>,
    /// The code of the recommended speed-ups.
    pub additions: Option<String>,
    /// Only those that have something to say.
    pub parts: Vec<Part>,
}

pub struct Part {
    pub label: &'static str,
    /// Each starts a line of its own.
    pub lines: Vec<String>,
}

impl<'a> Answer<'a> {
    pub fn of(document: &'a Document, extent: Extent) -> Self {
        Self {
            headline: verdict::headline(&document.report),
            edit: document.to_use(),
            additions: speedups::additions(&document.report),
            parts: parts(document, extent),
        }
    }
}

/// Whether the reader wants the search itself: each setting's rank, and each failure.
pub fn shows_search(report: &Report, extent: Extent) -> bool {
    extent == Extent::Details || report.plan.mode != Mode::Tune || report.best.is_none()
}

fn parts(document: &Document, extent: Extent) -> Vec<Part> {
    let report = &document.report;
    let reason = shows_search(report, extent).then(|| document.reason.clone());
    let all = [
        ("Gain", Vec::from_iter(gain::words(report))),
        ("Speed-ups", speedups::lines(report)),
        ("Learning", training::lines(report)),
        ("Checked", Vec::from_iter(checks::passed(report))),
        ("Not checked", Vec::from_iter(checks::open(report))),
        ("Bottleneck", diagnosis::lines(report)),
        ("Reason", Vec::from_iter(reason)),
    ];
    all.into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(label, lines)| Part { label, lines })
        .collect()
}

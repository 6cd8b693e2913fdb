//! The cells that failed or were skipped, by cause.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrate_common::files::shorten;
use orchestrate_core::rank::{Report, Row};
use orchestrate_core::text::count;
use orchestrate_protocol::status::Cause;

use crate::failure;

/// The cells that failed or were skipped for one cause, told by the first of them.
pub struct Trouble {
    pub cause: Cause,
    pub title: String,
    pub error: String,
    pub log: Option<String>,
    pub advice: &'static str,
}

pub fn of(report: &Report) -> Vec<Trouble> {
    let mut by_cause: BTreeMap<Cause, Vec<&Row>> = BTreeMap::new();
    for row in &report.trials {
        if let Some(cause) = row.outcome.cause() {
            by_cause.entry(cause).or_default().push(row);
        }
    }
    let tell = |(cause, rows): (Cause, Vec<&Row>)| {
        let first = &rows[0].outcome;
        let others = if rows.len() > 1 {
            format!(" and {}", count(rows.len() - 1, "other setting"))
        } else {
            String::new()
        };
        Trouble {
            cause,
            title: format!("{} at {}{others}", failure::name(cause), first.cell()),
            error: first.failure().map(failure::line).unwrap_or_default(),
            log: first.log.as_ref().map(|log| shorten(Path::new(log))),
            advice: first.failure().map_or("", failure::advice),
        }
    };
    by_cause.into_iter().map(tell).collect()
}

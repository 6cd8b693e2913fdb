//! What `grid` and `tune` share: their flags, and the ranking that they print.

use orchestrate_common::error::Result;
use orchestrate_report::document::Document;
use orchestrate_report::{Extent, print};
use orchestrate_store::StoredRun;

use crate::settings::{Occasion, Output};

pub const FLAGS: &[&str] = &[
    "details",
    "warmup_steps",
    "measure_steps",
    "confirm",
    "soak",
    "no_checks",
    "check_time",
    "tolerance",
    "baseline",
    "price_per_hour",
];

pub const ABOUT_COMMAND: &str = "Your command, as you run it. A PyTorch script needs no change; {batch} and {workers} in it are filled in [default: the built-in worker]";

pub fn print(run: StoredRun, output: Output) -> Result<bool> {
    let Output {
        format,
        details,
        occasion,
    } = output;
    let extent = if details {
        Extent::Details
    } else {
        Extent::OneScreen
    };
    let document = Document::new(run, occasion == Occasion::Report);
    let printed = print::print(&document, format, extent);
    if occasion == Occasion::Finished {
        print::save_page(&document);
    }
    printed.map(|()| document.report.best.is_some())
}

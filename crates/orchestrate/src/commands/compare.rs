//! `compare`: reads two folders without taking their locks, and can fail on a slowdown.

use std::path::{Path, PathBuf};

use clap::Args;
use orchestrate_common::error::{Error, NO_RECOMMENDATION, Result};
use orchestrate_common::say;
use orchestrate_core::compare::Standards;
use orchestrate_report::Format;
use orchestrate_report::compare::{Side, SideBySide};
use orchestrate_report::document::Document;
use orchestrate_store::{Folder, StoredRun};

use crate::settings::bare_numbers;

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// The run folder to compare against
    pub a: PathBuf,
    /// The run folder to judge
    pub b: PathBuf,
    /// What to print on stdout
    #[arg(long, value_name = "F", default_value = "table", ignore_case = true)]
    pub format: Format,
    /// Exit with 3 if B is really slower than A
    #[arg(long)]
    pub fail_on_slowdown: bool,
    /// A change up to this size is no change
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = bare_numbers::share)]
    pub tolerance: f64,
    /// How far off a rate with no interval of its own may be
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = bare_numbers::share)]
    pub noise: f64,
}

const SLOWDOWN: u8 = 3;

fn read(path: &Path) -> Result<Side> {
    let folder = Folder::existing(path)?;
    let (manifest, results) = folder.read()?;
    let mode = manifest.plan.mode;
    if !mode.ranks_cells() {
        let message = format!(
            "{} is a run of `{mode}`, whose short trials give no rate to compare",
            folder.shown()
        );
        return Err(Error::input(
            message,
            "compare two runs of `grid` or `tune`",
        ));
    }
    let report = Document::new(
        StoredRun {
            folder: &folder,
            manifest: &manifest,
            results: &results,
        },
        true,
    )
    .report;
    Ok(Side {
        run_dir: folder.path,
        identity: manifest.identity,
        report,
    })
}

pub fn run(args: &CompareArgs) -> Result<u8> {
    let (a, b) = (read(&args.a)?, read(&args.b)?);
    if a.run_dir == b.run_dir {
        say::warning("A and B are the same folder. Give each run its own with --out.");
    }
    let runs = SideBySide::new(
        &a,
        &b,
        Standards {
            tolerance: args.tolerance,
            assumed_noise: args.noise,
        },
    );
    runs.print(args.format)?;
    if args.fail_on_slowdown && runs.comparison.slowdown {
        say::status("Failing, as --fail-on-slowdown asks.");
        return Ok(SLOWDOWN);
    }
    Ok(if runs.comparison.best.is_some() {
        0
    } else {
        NO_RECOMMENDATION
    })
}

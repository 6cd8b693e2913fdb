//! `compare`: reads two folders without taking their locks, and can fail on a slowdown.

use std::path::Path;

use orchestrate_core::compare::Standards;

use crate::error::{Error, NO_RECOMMENDATION, Result};
use crate::render::comparison::{Side, SideBySide};
use crate::render::{self, say};
use crate::settings::CompareArgs;
use crate::store::Folder;

const SLOWDOWN: u8 = 3;

fn read(path: &Path) -> Result<Side> {
    let folder = Folder::existing(Some(path))?;
    let (manifest, results) = folder.read()?;
    if let Some(tool) = manifest.plan.mode.tool() {
        let message = format!(
            "{} is a run of `{tool}`, whose short trials give no rate to compare",
            folder.shown()
        );
        return Err(Error::input(
            message,
            "compare two runs of `grid` or `tune`",
        ));
    }
    let report = render::report(&folder, &manifest, &results, true);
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

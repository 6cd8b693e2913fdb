//! The commands that run trials: `grid`, `tune`, `vram`, `validate` and `resume`.

use orchestrate_core::cell::Cell;
use orchestrate_core::failure::advice;

use crate::error::{Error, NO_RECOMMENDATION, Result};
use crate::launch::shell_line;
use crate::render::{Document, say, tools};
use crate::run::{Finish, Run};
use crate::settings::{Options, Request, ResumeArgs, current_dir};
use crate::store::{Folder, shorten};

pub async fn resume(args: ResumeArgs) -> Result<u8> {
    let folder = Folder::existing(args.dir.as_deref().or(args.options.out.as_deref()))?;
    let stored = folder.manifest()?.request;
    let options = Options {
        out: Some(folder.path),
        ..args.options.anchored(&current_dir()?)?
    }
    .over(stored.options);
    run(Request { options, ..stored }).await
}

pub async fn run(request: Request) -> Result<u8> {
    let mut run = Run::open(request)?;
    let finish = run.go().await?;
    let printed = print(&run, matches!(finish, Finish::Done | Finish::OutOfBudget));
    let resume = shell_line(&["orchestrate".into(), "resume".into(), run.folder.shown()]);
    match finish {
        Finish::Done => {}
        Finish::OutOfBudget => {
            say::status(&format!("The time budget is spent. To go on: {resume}"))
        }
        Finish::Hopeless(cell) => return Err(hopeless(&run, &cell)),
        Finish::Signal(number) => {
            say::status(&format!(
                "Interrupted. Finished trials are kept. To go on: {resume}"
            ));
            return Ok(128 + number);
        }
    }
    printed
}

/// Returns the exit code that the results earn.
fn print(run: &Run, save_page: bool) -> Result<u8> {
    let format = run.options.format.unwrap_or_default();
    if run.manifest.plan.mode.tool().is_some() {
        return tools::print_run(&run.folder, &run.manifest, &run.results, format);
    }
    let document = Document::new(&run.folder, &run.manifest, &run.results, false);
    let printed = document.print(format);
    if save_page {
        document.save_page();
    }
    printed.map(|()| document.exit_code())
}

fn hopeless(run: &Run, cell: &Cell) -> Error {
    let failed = run.results.get(cell).and_then(|standing| {
        standing
            .breakage()
            .map(|trial| &trial.outcome)
            .or(Some(&standing.outcome))
    });
    let (message, hint) = match failed.and_then(|outcome| {
        Some((
            outcome.cause?,
            outcome.error.as_deref()?,
            outcome.log.as_deref()?,
        ))
    }) {
        Some((cause, error, log)) => (
            format!(
                "stopped, since every cell would fail alike: {error}\n  log: {}",
                shorten(&run.folder.path.join(log))
            ),
            match advice(cause, error) {
                general if general.contains("--retry-failed") => {
                    "mend the fault, then run the same command again"
                }
                specific => specific,
            },
        ),
        None => (
            "stopped, since the job ignores the values that it is given".into(),
            "pass {batch} and {workers} to the options that really set them",
        ),
    };
    Error {
        message,
        hint: hint.into(),
        exit_code: NO_RECOMMENDATION,
    }
}

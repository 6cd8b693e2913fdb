//! What every command that runs trials does: settle the request, run, print, and say how to go on.

use orchestrate_common::error::{NO_RECOMMENDATION, Result};
use orchestrate_common::{say, secrets};
use orchestrate_core::plan::Mode;
use orchestrate_core::text::shell_line;
use orchestrate_report::failure;
use orchestrate_run::Run;
use orchestrate_run::signals::Interruption;
use orchestrate_run::state::RunState;
use orchestrate_store::StoredRun;
use tracing::debug;

use super::{check_flags, run_command};
use crate::settings::{Occasion, Output, Request, RunArgs};

pub async fn start(mode: Mode, args: RunArgs) -> Result<u8> {
    run(Request::new(mode, args)?).await
}

pub async fn run(request: Request) -> Result<u8> {
    let command = run_command(request.mode);
    check_flags(request.mode, &request.options)?;
    let (options, setup) = request.settle(command)?;
    debug!(
        "the job is {}, in {}",
        secrets::mask(&setup.job.describe()),
        setup.job.cwd.display()
    );
    let mut run = Run::open(setup, |hardware| {
        options.plan(request.mode, command, hardware)
    })?;
    let interruption = run.go().await?;

    let RunState {
        folder,
        manifest,
        results,
        ..
    } = &run.state;
    let hopeless = run.state.hopeless.as_ref().and_then(|it| results.get(it));
    let is_cut_short = hopeless.is_some() || matches!(interruption, Some(Interruption::Signal(_)));
    let occasion = if is_cut_short {
        Occasion::CutShort
    } else {
        Occasion::Finished
    };
    let format = options.format.unwrap_or_default();
    let has_answer = command.print(
        StoredRun {
            folder,
            manifest,
            results,
        },
        Output {
            format,
            details: options.details,
            occasion,
        },
    );
    if let Some(result) = hopeless {
        return Err(failure::hopeless(result, folder));
    }

    let resume = shell_line(&["orchestrate".into(), "resume".into(), folder.shown()]);
    if let Some(Interruption::Signal(number)) = interruption {
        say::status(&format!(
            "Interrupted. What was measured is kept. To go on: {resume}"
        ));
        return Ok(128 + number);
    }
    if interruption.is_some() {
        say::status(&format!("The time budget is spent. To go on: {resume}"));
    }
    Ok(if has_answer? { 0 } else { NO_RECOMMENDATION })
}

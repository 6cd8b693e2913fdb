//! `report`: renders a folder without taking its lock, so it works while a run goes on.

use std::path::PathBuf;

use clap::Args;
use orchestrate_common::error::{NO_RECOMMENDATION, Result};
use orchestrate_report::Format;
use orchestrate_store::StoredRun;

use super::run_command;
use crate::settings::options::RankingOptions;
use crate::settings::{Occasion, Output, find_run};

#[derive(Debug, Args)]
pub struct ReportArgs {
    /// The run folder [default: the latest under runs/]
    pub dir: Option<PathBuf>,
    /// What to print on stdout
    #[arg(long, value_name = "F", default_value = "table", ignore_case = true)]
    pub format: Format,
    /// Print all that was measured, and not only one screen
    #[arg(long)]
    pub details: bool,
    #[command(flatten)]
    pub ranking: RankingOptions,
}

pub fn run(args: &ReportArgs) -> Result<u8> {
    let folder = find_run(args.dir.as_deref())?;
    let (mut manifest, results) = folder.read()?;
    args.ranking.apply(&mut manifest.plan);
    let command = run_command(manifest.plan.mode);
    let has_answer = command.print(
        StoredRun {
            folder: &folder,
            manifest: &manifest,
            results: &results,
        },
        Output {
            format: args.format,
            details: args.details,
            occasion: Occasion::Report,
        },
    )?;
    Ok(if has_answer { 0 } else { NO_RECOMMENDATION })
}

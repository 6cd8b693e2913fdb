//! `resume`: gives a run's stored command again, under any new options.

use std::path::PathBuf;

use clap::Args;
use orchestrate_common::error::Result;

use super::trials;
use crate::settings::{Options, Request, find_run, paths};

#[derive(Debug, Args)]
pub struct ResumeArgs {
    /// The run folder [default: the latest under runs/]
    #[arg(conflicts_with = "out")]
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    pub options: Options,
}

pub async fn run(args: ResumeArgs) -> Result<u8> {
    let folder = find_run(args.dir.as_deref().or(args.options.out.as_deref()))?;
    let mut request: Request = folder.request()?;
    let mut options = args.options.anchored(&paths::current_dir()?)?;
    options.out = Some(folder.path);
    request.options = options.over(request.options);
    trials::run(request).await
}

//! `resume`: gives a run's stored command again, under any new options.

use std::path::{Path, PathBuf};

use clap::Args;
use orchestrate_common::error::Result;
use orchestrate_common::{say, secrets};
use orchestrate_core::placeholders;
use orchestrate_store::{Folder, Manifest};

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
    // The first release stored a secret's name wherever its value stood, in the folder's path too.
    if !request.cwd.exists() {
        request.cwd = placeholders::fill(&request.cwd.to_string_lossy(), secrets::reveal).into();
    }
    let here = paths::current_dir()?;
    say_where(&folder.manifest()?, &folder, &here);
    let mut options = args.options.anchored(&here)?;
    options.out = Some(folder.path);
    request.options = options.over(request.options);
    trials::run(request).await
}

/// The job runs where it first did, which is easily missed in a copy of the project.
fn say_where(manifest: &Manifest, folder: &Folder, here: &Path) {
    let home = &manifest.job.cwd;
    let holds_sources = |place: &Path| {
        let mut files = manifest.identity.files.keys().map(Path::new);
        files.any(|file| file.is_relative() && place.join(file).is_file())
    };
    let around_folder = folder
        .path
        .ancestors()
        .take_while(|place| !home.starts_with(place));
    let mut others = around_folder.chain([here]).filter(|place| place != home);
    if !home.is_dir() {
        return;
    }
    if let Some(copy) = others.find(|place| holds_sources(place)) {
        let (home, copy) = (home.display(), copy.display());
        say::warning(&format!(
            "this run's job is the one in {home}, so the copy in {copy} does not run. To measure the copy, give the first command there."
        ));
    } else if here != home {
        say::note(&format!("the job runs in {}", home.display()));
    }
}

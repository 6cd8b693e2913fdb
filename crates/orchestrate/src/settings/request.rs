//! What the user typed, and the run that it comes to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use orchestrate_common::error::{Error, Result};
use orchestrate_common::files::digest;
use orchestrate_common::secrets;
use orchestrate_core::job::Job;
use orchestrate_core::placeholders;
use orchestrate_core::plan::Mode;
use orchestrate_run::Setup;
use orchestrate_run::sources::Sources;
use serde::{Deserialize, Serialize};

use super::options::Options;
use super::run_command::RunCommand;
use super::run_folder::usual_folder;
use super::{config, paths};

#[derive(Debug, Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub options: Options,
    /// TOML that can hold every option; flags win [default: orchestrate.toml, if present]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The training command; without one, the built-in worker trains
    #[arg(last = true)]
    pub command: Vec<String>,
}

/// A run stores this, so that `resume` is the same command again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub mode: Mode,
    pub options: Options,
    pub config: Option<PathBuf>,
    pub command: Vec<String>,
    pub cwd: PathBuf,
    /// For each token that is read from the environment again, a digest of the value that it had.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub token_digests: BTreeMap<String, String>,
}

impl Request {
    pub fn new(mode: Mode, args: RunArgs) -> Result<Self> {
        let cwd = paths::current_dir()?;
        Ok(Self {
            mode,
            options: args.options.anchored(&cwd)?,
            config: paths::config_path(args.config.as_deref())?,
            command: args.command,
            cwd,
            token_digests: BTreeMap::new(),
        })
    }

    /// The flags over the config file, and the run that they ask for.
    pub fn settle(&self, command: &dyn RunCommand) -> Result<(Options, Setup)> {
        let config = self.config.as_deref().map(config::read);
        let config = config.transpose()?.unwrap_or_default();
        let mut options = self.options.clone().over(config.options);
        self.check_tokens()?;
        options.cluster.check(&self.options.cluster)?;
        let mut job = self.job(&options, &config.command)?;
        command.prepare(&self.options, &options, &mut job)?;

        let usual = usual_folder(&self.cwd, &job);
        let mut dir = options.out.clone().unwrap_or(usual);
        // Unless a flag names its folder, a run that ranks nothing keeps beside the job's grid.
        if !self.mode.ranks_cells() && self.options.out.is_none() {
            dir.as_mut_os_string().push(format!("-{}", self.mode));
        }
        let mut stored = self.clone();
        stored.options = stored.options.lasting();
        let flags = [
            &mut stored.options.cluster.sbatch,
            &mut options.cluster.sbatch,
        ];
        for word in [&mut stored.command, &mut job.command]
            .into_iter()
            .chain(flags)
            .flatten()
        {
            let typed = std::mem::take(word);
            *word = secrets::refer_to_tokens(&typed);
            for name in placeholders::names(word) {
                if *word != typed
                    && let Some(value) = secrets::reveal(&name)
                {
                    stored.token_digests.insert(name, digest(value.as_bytes()));
                }
            }
        }
        if self.command.is_empty() {
            // The config file is read again, so its tokens are whatever it then says.
            stored.token_digests.clear();
        }
        let secrets = secrets::among(&[job.command.clone(), options.free_text()].concat());
        secrets::learn(&secrets);
        let setup = Setup {
            dir,
            job,
            options: options.for_running(),
            request: serde_json::json!(stored),
            secrets,
        };
        Ok((options, setup))
    }

    /// A variable that has changed would change what runs.
    fn check_tokens(&self) -> Result<()> {
        for (placeholder, was) in &self.token_digests {
            if secrets::reveal(placeholder).is_some_and(|now| digest(now.as_bytes()) != *was) {
                let name = placeholder.trim_start_matches("env:");
                return Err(Error::input(
                    format!("the command took a secret from {name}, which now has another value"),
                    format!(
                        "export the earlier {name}, or give the first command again to run with the new one"
                    ),
                ));
            }
        }
        Ok(())
    }

    fn job(&self, options: &Options, configured: &[String]) -> Result<Job> {
        let mut job = Job {
            command: self.command.clone(),
            cwd: self.cwd.clone(),
            protect: !options.no_protect,
            kind: options.kind,
            ..Job::default()
        };
        if let Some(folder) = self.config.as_deref().and_then(Path::parent)
            && job.is_worker()
            && !configured.is_empty()
        {
            (job.command, job.cwd) = (configured.to_vec(), folder.to_owned());
        }
        if job.is_worker() {
            job.worker = options.set.iter().cloned().collect();
        } else if !self.options.set.is_empty() {
            return Err(Error::input(
                "--model, --data, --precision, --seq-len and --set are for the built-in worker, but a command was given",
                "put your command's own options after the `--`",
            ));
        }
        job.variables = Sources::of(&job).variables;
        Ok(job)
    }
}

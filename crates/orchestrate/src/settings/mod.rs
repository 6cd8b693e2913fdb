//! From flags, the config file and defaults to the job and the plan of a run.

mod cli;
mod cluster;
mod config;
mod help;
mod options;
mod ranges;
mod recipe;
mod tool_args;
mod tools;

use std::path::{Path, PathBuf};

pub use cli::{Cli, Command, CompareArgs, Format, ReportArgs, ResumeArgs, RunArgs};
pub use cluster::ClusterOptions;
pub use help::parse;
pub use options::Options;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::{Mode, Plan};
pub use recipe::recipe;
use serde::{Deserialize, Serialize};
pub use tool_args::{DoctorArgs, EstimateArgs, MonitorArgs, SetupWorkerArgs};
pub use tools::is_json;

use crate::error::{Error, OnFile, Result};
use crate::launch::sources::Sources;
use crate::launch::{Job, secrets};

const DEFAULT_CONFIG: &str = "orchestrate.toml";
pub const RUNS_FOLDER: &str = "runs";

/// What the user typed. A run stores it, so that `resume` is the same command again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub mode: Mode,
    pub options: Options,
    pub config: Option<PathBuf>,
    pub command: Vec<String>,
    pub cwd: PathBuf,
}

#[derive(Debug)]
pub struct Settings {
    /// The flags over the config file.
    pub options: Options,
    pub job: Job,
    pub plan: Plan,
    pub dir: PathBuf,
}

pub fn current_dir() -> Result<PathBuf> {
    let here = std::env::current_dir().on("find", Path::new("the working directory"))?;
    absolute(&here, Path::new(""))
}

/// `path` as seen from `base`. Paths are stored as JSON text, so they must be Unicode.
fn absolute(base: &Path, path: &Path) -> Result<PathBuf> {
    let in_home = path
        .strip_prefix("~")
        .ok()
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path: PathBuf = in_home
        .unwrap_or_else(|| base.join(path))
        .components()
        .collect();
    match path.to_str() {
        Some(_) => Ok(path),
        None => Err(Error::input(
            format!("the path {} is not valid UTF-8", path.display()),
            "rename it, or work from another folder",
        )),
    }
}

/// The config file that the user named, or else the usual one if it is there.
fn config_path(named: Option<&Path>) -> Result<Option<PathBuf>> {
    let usual = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
    named
        .or(usual)
        .map(|path| absolute(&current_dir()?, path))
        .transpose()
}

/// The run folder that `orchestrate.toml` in the working directory names, if any.
pub fn configured_out() -> Option<PathBuf> {
    config::read(&config_path(None).ok()??).ok()?.options.out
}

impl Request {
    pub fn new(mode: Mode, args: RunArgs) -> Result<Self> {
        let cwd = current_dir()?;
        Ok(Self {
            mode,
            options: args.options.anchored(&cwd)?,
            config: config_path(args.config.as_deref())?,
            command: secrets::conceal(&args.command),
            cwd,
        })
    }

    pub fn settle(&self, hardware: &Hardware) -> Result<Settings> {
        let config = self
            .config
            .as_deref()
            .map(config::read)
            .transpose()?
            .unwrap_or_default();
        let options = self.options.clone().over(config.options);
        options.cluster.check(&self.options.cluster)?;
        let (command, cwd) = match self.config.as_deref().and_then(Path::parent) {
            Some(folder) if self.command.is_empty() && !config.command.is_empty() => {
                (secrets::conceal(&config.command), folder)
            }
            _ => (self.command.clone(), self.cwd.as_path()),
        };
        if !command.is_empty() && !self.options.set.is_empty() {
            let hint = "put your command's own options after the `--`";
            return Err(Error::input(
                "--model, --data, --precision, --seq-len and --set are for the built-in worker, but a command was given",
                hint,
            ));
        }
        let worker = options
            .set
            .iter()
            .filter(|_| command.is_empty())
            .cloned()
            .collect();
        let mut job = Job {
            command,
            cwd: cwd.to_owned(),
            worker,
            protect: !options.no_protect,
            ..Job::default()
        };
        job.variables = Sources::of(&job).variables;

        let defaults = Plan::default();
        let mut plan = Plan {
            mode: self.mode,
            space: ranges::space(self.mode, &options, hardware)?,
            prune: !options.no_prune,
            warmup_steps: options.warmup_steps,
            measure_steps: options.measure_steps,
            confirm: options.confirm.unwrap_or(defaults.confirm),
            soak_seconds: options.soak,
            max_ram_mb: options
                .max_ram
                .and_then(|amount| amount.of(hardware.ram_mb)),
            effective_batch: options.effective_batch,
            ..defaults
        };
        options.judging.apply(&mut plan);
        tools::adapt(&self.options, &options, &mut job, &mut plan)?;
        let dir = options
            .out
            .clone()
            .unwrap_or_else(|| self.cwd.join(RUNS_FOLDER).join(job.folder_name()));
        // Unless a flag names its folder, a tool keeps beside the job's grid.
        let dir = match self.mode.tool().filter(|_| self.options.out.is_none()) {
            Some(tool) => format!("{}-{tool}", dir.display()).into(),
            None => dir,
        };
        Ok(Settings {
            options,
            job,
            plan,
            dir,
        })
    }
}

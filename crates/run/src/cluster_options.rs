//! The options that spread trials over several GPUs or over Slurm jobs.

use clap::{Args, value_parser};
use orchestrate_common::error::{Error, Result};
use orchestrate_core::parse;
use serde::{Deserialize, Serialize};

/// The flags of `sbatch` that the jobs depend on, with their short forms.
const RESERVED: [(&str, Option<&str>); 8] = [
    ("--job-name", Some("-J")),
    ("--array", Some("-a")),
    ("--output", Some("-o")),
    ("--error", Some("-e")),
    ("--wait", Some("-W")),
    ("--clusters", Some("-M")),
    ("--wrap", None),
    ("--test-only", None),
];

#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterOptions {
    /// Measure settings side by side on these GPUs: 0,1,2,3 or all
    #[arg(long, value_name = "LIST")]
    pub gpus: Option<String>,
    /// GPUs for each trial of a job with several ranks [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024), hide_short_help = true)]
    pub gpus_per_trial: Option<u32>,
    /// Measure in Slurm jobs, and not on this machine
    #[arg(long)]
    pub slurm: bool,
    /// The partition [default: the site's]
    #[arg(long, value_name = "NAME", alias = "partition", hide_short_help = true)]
    pub slurm_partition: Option<String>,
    /// The account to charge
    #[arg(long, value_name = "NAME", alias = "account", hide_short_help = true)]
    pub slurm_account: Option<String>,
    /// A job's GPUs: 1, a100:2, or 0 for none [default: --gpus-per-trial, where nodes have GPUs]
    #[arg(long, value_name = "[TYPE:]N", value_parser = gres, hide_short_help = true)]
    pub slurm_gpus: Option<String>,
    /// A job's cores [default: its GPUs' share of a node]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub slurm_cpus: Option<u32>,
    /// A job's memory, as sbatch takes it: 32G [default: the site's]
    #[arg(long, value_name = "SIZE", hide_short_help = true)]
    pub slurm_mem: Option<String>,
    /// A job's time limit: 30m, or Slurm's 0:30:00 [default: the site's]
    #[arg(long, value_name = "TIME", value_parser = time_limit, hide_short_help = true)]
    pub slurm_time: Option<String>,
    /// The most jobs that run at once [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), hide_short_help = true)]
    pub slurm_jobs: Option<u32>,
    /// The most trials that one job runs [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), hide_short_help = true)]
    pub slurm_trials_per_job: Option<u32>,
    /// Any other flag of sbatch, such as --sbatch=--qos=short; repeat it for more
    #[arg(long, value_name = "FLAG", value_parser = sbatch_flag, allow_hyphen_values = true, hide_short_help = true)]
    pub sbatch: Vec<String>,
}

fn gres(text: &str) -> std::result::Result<String, String> {
    let count = text.rsplit(':').next().unwrap_or_default();
    count
        .parse::<u32>()
        .map(|_| text.to_owned())
        .map_err(|_| "write a count, or TYPE:COUNT as in a100:2".into())
}

/// In a form that `sbatch` reads. A bare number is minutes to Slurm and seconds to us, so it is refused.
fn time_limit(text: &str) -> std::result::Result<String, String> {
    if text.parse::<f64>().is_ok() {
        return Err(format!("give it a unit, as in {text}m"));
    }
    if text.chars().all(|c| c.is_ascii_digit() || ":-".contains(c)) {
        return Ok(text.to_owned());
    }
    parse::seconds(text)
        .map(|seconds| (seconds / 60.0).ceil().to_string())
        .map_err(|why| why.to_string())
}

fn sbatch_flag(text: &str) -> std::result::Result<String, String> {
    let name = text.split('=').next().unwrap_or_default();
    if !name.starts_with('-') || name.contains(char::is_whitespace) {
        return Err("write one flag with its value, such as --sbatch=--qos=short".into());
    }
    match RESERVED
        .iter()
        .find(|(long, short)| name == *long || short.is_some_and(|s| name.starts_with(s)))
    {
        Some((long, _)) => Err(format!(
            "orchestrate cannot follow its jobs if {long} is set; leave it out"
        )),
        None => Ok(text.to_owned()),
    }
}

impl ClusterOptions {
    /// `flags` is the layer that was typed. The config file may hold a site's options for later use.
    pub fn check(&self, flags: &Self) -> Result<()> {
        if self.slurm && flags.gpus.is_some() {
            return Err(Error::input(
                "--gpus names GPUs of this machine, but --slurm runs the trials elsewhere",
                "use --slurm-gpus for each job's GPUs, and --slurm-jobs for how many run at once",
            ));
        }
        let texts = [
            &flags.slurm_partition,
            &flags.slurm_account,
            &flags.slurm_gpus,
            &flags.slurm_mem,
            &flags.slurm_time,
        ];
        let has_site_option = texts.iter().any(|text| text.is_some())
            || flags
                .slurm_cpus
                .or(flags.slurm_jobs)
                .or(flags.slurm_trials_per_job)
                .is_some()
            || !flags.sbatch.is_empty();
        if has_site_option && !self.slurm {
            return Err(Error::input(
                "an option for Slurm was given without --slurm, so the trials would run on this machine",
                "add --slurm, or leave the option out",
            ));
        }
        Ok(())
    }

    pub fn jobs_at_once(&self) -> usize {
        self.slurm_jobs.unwrap_or(4) as usize
    }

    pub fn trials_per_job(&self) -> usize {
        self.slurm_trials_per_job.unwrap_or(8) as usize
    }
}

//! Calls Slurm's commands. It sees and cancels only the jobs of one run folder.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use orchestrate_common::error::{Error, NO_RECOMMENDATION, Result};
use orchestrate_common::files::digest;
use orchestrate_common::{say, secrets};
use orchestrate_core::text;
use orchestrate_store::Folder;

const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

/// Variables that would filter what a command sees, or pass the submitter's own allocation for a job's.
const MISLEADING: [&str; 5] = [
    "SQUEUE_",
    "SCANCEL_",
    "SINFO_",
    "SLURM_MEM_PER_",
    "SBATCH_WAIT",
];

/// Defaults for the user's other jobs, which would send ours elsewhere, strip their environment, hide their
/// errors, signal them, or clash with the GPUs and cores that they ask for.
const NOT_FOR_OUR_JOBS: [&str; 8] = [
    "SBATCH_CLUSTERS",
    "SBATCH_EXPORT",
    "SBATCH_GET_USER_ENV",
    "SBATCH_ERROR",
    "SBATCH_SIGNAL",
    "SBATCH_GRES",
    "SBATCH_GPUS",
    "SBATCH_CPUS_PER_GPU",
];

/// How `sbatch` says that the queue takes no more jobs, or no array so large. The names of limits come first.
const NO_ROOM: [&str; 6] = [
    "MaxSubmitJob",
    "GrpSubmitJob",
    "Invalid job array specification",
    "Resource temporarily unavailable",
    "temporarily unable to accept job",
    "queue full",
];

/// How it says that the controller did not answer, which may have taken the job all the same.
const NO_ANSWER: [&str; 6] = [
    "Socket timed out",
    "Unable to contact slurm controller",
    "Zero Bytes were transmitted",
    "Communication connection failure",
    "Unexpected message received",
    "standby mode",
];

/// What came of an `sbatch` that is worth trying again if it failed.
pub enum Submission {
    /// With the array's id.
    Accepted(String),
    NoRoom(Error),
    NoAnswer(Error),
}

/// One of our jobs that has not ended.
#[derive(Clone, Debug)]
pub struct Queued {
    pub id: String,
    /// Its index in its array.
    pub task: usize,
    /// Why it waits, if it does.
    pub waits_for: Option<String>,
}

pub struct Client {
    pub job_name: String,
}

/// Runs a command of Slurm's, and returns what it printed.
pub fn call(program: &str, arguments: &[String], input: &str) -> Result<String> {
    let mut command = Command::new(program);
    // In a group of its own, Ctrl-C cannot leave it unknown whether a job was submitted.
    command.args(arguments).process_group(0);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let is_among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        if is_among(&NOT_FOR_OUR_JOBS) {
            say::note_once(&format!(
                "{name} does not apply to this run's jobs; the --slurm-* options and --sbatch do"
            ));
        }
        if is_among(&NOT_FOR_OUR_JOBS) || is_among(&MISLEADING) {
            command.env_remove(&*name);
        }
    }
    let mut child = command.spawn().map_err(|cause| {
        Error::input(
            format!("could not run Slurm's `{program}`: {cause}"),
            "run this on a login node, with Slurm's commands on PATH",
        )
    })?;
    // A command that refuses its flags exits without reading, and says why below.
    let _ = child
        .stdin
        .take()
        .map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child
        .wait_with_output()
        .map_err(|cause| Error::system(&format!("run {program}"), &cause))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = text::plain(String::from_utf8_lossy(&output.stderr).trim());
    Err(Error::stopped(
        format!("{program} failed: {said}"),
        "once `squeue` answers, `orchestrate resume` goes on",
    ))
}

impl Client {
    pub fn new(folder: &Folder) -> Self {
        Self {
            job_name: format!(
                "orchestrate-{}",
                digest(folder.path.as_os_str().as_encoded_bytes())
            ),
        }
    }

    pub fn submit(&self, flags: &[String], script: &str) -> Result<Submission> {
        let own = [
            "--parsable".to_owned(),
            format!("--job-name={}", self.job_name),
        ];
        let says =
            |error: &Error, signs: &[&str]| signs.iter().any(|it| error.message.contains(it));
        match call("sbatch", &[flags, &own].concat(), script) {
            Ok(printed) => {
                let id = printed.lines().last().and_then(|it| it.split(';').next());
                Ok(Submission::Accepted(id.unwrap_or_default().to_owned()))
            }
            Err(error) if says(&error, &NO_ANSWER) => Ok(Submission::NoAnswer(error)),
            Err(error) if says(&error, &NO_ROOM) => Ok(Submission::NoRoom(error)),
            Err(error) if error.exit_code == NO_RECOMMENDATION => Err(Error::input(
                format!(
                    "{}\n  flags: {}",
                    error.message,
                    secrets::mask(&flags.join(" "))
                ),
                "set what the site needs with the --slurm-* options or --sbatch; `sinfo` lists the partitions",
            )),
            Err(error) => Err(error),
        }
    }

    pub fn queue(&self) -> Result<Vec<Queued>> {
        let mut flags = self.only_ours();
        flags.extend(
            [
                "--noheader",
                "--all",
                "--array",
                "--states=all",
                "--format=%i|%K|%T|%r",
            ]
            .map(String::from),
        );
        let parse = |line: &str| {
            let [id, task, state, reason] = line.trim().splitn(4, '|').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            (!ENDED.contains(&state)).then(|| Queued {
                id: id.to_owned(),
                task: task.parse().unwrap_or(usize::MAX),
                waits_for: (state == "PENDING").then(|| reason.to_owned()),
            })
        };
        Ok(call("squeue", &flags, "")?
            .lines()
            .filter_map(parse)
            .collect())
    }

    pub fn cancel(&self, ids: Vec<String>) -> Result<()> {
        if ids.is_empty() {
            Ok(())
        } else {
            call("scancel", &[vec!["--quiet".into()], ids].concat(), "").map(drop)
        }
    }

    pub fn cancel_all(&self) -> Result<()> {
        call(
            "scancel",
            &[vec!["--quiet".into()], self.only_ours()].concat(),
            "",
        )
        .map(drop)
        .map_err(|error| Error {
            hint: format!(
                "the jobs may still be running; end them with `scancel --name {}`",
                self.job_name
            ),
            ..error
        })
    }

    fn only_ours(&self) -> Vec<String> {
        vec![
            format!("--user={}", nix::unistd::getuid()),
            format!("--name={}", self.job_name),
        ]
    }
}

//! Chooses a job's protection, and notes in each trial what its sandbox kept from happening.

use std::path::Path;
use std::sync::Once;
use std::time::{Duration, SystemTime};

use orchestrate_common::error::{OnFile, Result};
use orchestrate_common::{say, secrets};
use orchestrate_core::job::Job;
use orchestrate_core::text;
use orchestrate_core::trial::Trial;
use orchestrate_protocol::facts::Diversion;
use orchestrate_protocol::status::Status;
use orchestrate_report::protection;
use orchestrate_sandbox::{Action, Changes, Protector, Sandbox};
use orchestrate_store::TrialFiles;
use tracing::debug;

/// The most changes that one trial lists.
const MAX_LISTED: usize = 50;
const SLOW_START_SECONDS: f64 = 5.0;
/// Most frameworks write such files as they start, and they take no time.
const RECORDS: [&str; 3] = [".yaml", ".log", ".tfevents"];

/// Warns, once, of what the machine leaves uncovered.
pub fn choose(job: &Job, run_dir: &Path) -> Option<Protector> {
    static SAID: Once = Once::new();
    if job.is_worker() || !job.protect {
        return None;
    }
    if job.reports_itself() {
        return Some(Protector::python_only(&job.cwd));
    }
    let protector = Protector::find(&job.cwd, &job.command, run_dir);
    debug!("files are protected by {:?}", protector.offer());
    if let Some(gap) = protection::gap(&protector.offer(), wrapper(job)) {
        SAID.call_once(|| say::warning(&gap));
    }
    Some(protector)
}

/// The shell script, or the shell, that the command runs.
fn wrapper(job: &Job) -> Option<&str> {
    let mut words = job.command.iter().map(String::as_str);
    let is_shell = |word: &&str| {
        Path::new(word)
            .file_name()
            .is_some_and(|name| name == "sh" || name == "bash")
    };
    let script = words
        .clone()
        .find(|word| word.ends_with(".sh") && !word.contains(' '));
    script.or(words.find(is_shell).map(|_| "your command"))
}

/// A trial that cannot have the protection which the run began with does not start.
pub fn open(protector: Option<&Protector>, files: &TrialFiles) -> Result<Option<Sandbox>> {
    let opened = protector.map(|protector| protector.open(&files.scratch, &files.events));
    let opened = opened.transpose().inspect_err(|_| files.discard());
    opened.on("set up the protection of your files in", &files.scratch)
}

/// Filling a cache may take long, and trials in other slots must be watched meanwhile.
pub async fn finish(sandbox: Option<Sandbox>, keep_scratch: bool) -> Changes {
    let Some(sandbox) = sandbox else {
        return Changes::default();
    };
    let finished = tokio::task::spawn_blocking(move || sandbox.finish(keep_scratch));
    finished.await.expect("finishing a sandbox does not panic")
}

/// `output` is the trial's.
pub fn note(trial: &mut Trial, job: &Job, protector: &Protector, changes: &Changes, output: &str) {
    static OBSTACLE_SAID: Once = Once::new();
    let offer = protector.offer();
    trial.protection = (!job.reports_itself()).then_some(offer.level);
    let listed = changes.diverted.iter().take(MAX_LISTED);
    trial.diverted.extend(listed.map(|change| Diversion {
        path: secrets::mask(&text::plain(&change.path.to_string_lossy())),
        action: match change.action {
            Action::Write => "write".into(),
            Action::Delete => "delete".into(),
        },
    }));
    let in_vain = changes.copied_in_vain.iter();
    trial
        .warnings
        .extend(in_vain.map(|path| protection::copied_in_vain(path)));
    if trial.slurm_job.is_some() {
        // Nobody saw it in the job's own output.
        trial.warnings.extend(protection::gap(&offer, wrapper(job)));
    }
    if !trial.outcome.succeeded()
        && let Some(obstacle) = protection::obstacle(offer.level, output)
    {
        OBSTACLE_SAID.call_once(|| say::note(&obstacle));
    }
    explain_slow_start(trial, changes);
}

fn explain_slow_start(trial: &Trial, changes: &Changes) {
    static SAID: Once = Once::new();
    // With no step seen, as when the building timed out, all of a watched trial was its start.
    let is_all_start = trial.protection.is_some() && trial.outcome.status() != Status::Crash;
    let start = trial
        .startup_seconds
        .or(is_all_start.then_some(trial.wall_seconds));
    let slow = start.filter(|&seconds| seconds > SLOW_START_SECONDS);
    let (Some(seconds), Ok(began)) = (slow, trial.started_at.parse::<jiff::Timestamp>()) else {
        return;
    };
    let first_step = SystemTime::from(began) + Duration::from_secs_f64(seconds);
    let mut built: Vec<_> = changes.diverted.iter().collect();
    // What existed is written again by every run, so running the script once would not help.
    built.retain(|change| !change.existed && change.bytes > 0 && change.time < first_step);
    built.retain(|change| {
        let name = change
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        !RECORDS.iter().any(|part| name.contains(part))
    });
    built.sort_by_key(|change| std::cmp::Reverse(change.bytes));
    let paths: Vec<&Path> = built.iter().map(|change| change.path.as_path()).collect();
    if !paths.is_empty() {
        SAID.call_once(|| say::note(&secrets::mask(&protection::slow_start(seconds, &paths))));
    }
}

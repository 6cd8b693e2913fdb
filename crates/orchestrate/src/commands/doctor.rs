//! `doctor`: reads the machine, and tries its Python and the worker.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use clap::Args;
use orchestrate_common::error::{Error, Result};
use orchestrate_core::doctor::{Checkup, Torch, WorkerCheck};
use orchestrate_core::text;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;
use orchestrate_report::doctor::DoctorReport;
use orchestrate_report::page::Page;
use orchestrate_run::install::worker;
use orchestrate_sandbox::Protector;
use tokio::process::Command;

use crate::settings::Printing;

/// Importing torch from a network disk can take a minute.
const PATIENCE: Duration = Duration::from_secs(120);
const EXAMINATION: &str = include_str!("../../../../python/probe/orchestrate_probe/versions.py");

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The Python that your job runs in
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
    #[command(flatten)]
    pub printing: Printing,
}

pub async fn run(args: &DoctorArgs) -> Result<u8> {
    let gpus = Gpus::open();
    // Before our own checks show up on the GPU.
    let (hardware, free_ram_mb) = (host::hardware(&gpus), host::free_ram_mb().map(f64::round));
    let readings: Vec<_> = gpus
        .visible()
        .iter()
        .map(|gpu| (gpu, gpus.read(gpu)))
        .enumerate()
        .collect();
    let neighbours = readings
        .iter()
        .filter_map(|(index, (gpu, now))| Some((*index, now.neighbours(gpu)?)))
        .collect();
    let throttled = readings
        .iter()
        .filter(|(_, (_, now))| now.throttled)
        .map(|(index, _)| *index)
        .collect();

    let scratch = tempfile::tempdir()
        .map_err(|cause| Error::file("write to", &std::env::temp_dir(), &cause))?;
    let (python, worker) = tokio::join!(try_python(&args.python), try_worker(scratch.path()));
    let why_no_gpu = gpus.why_none().map(str::to_owned);
    let checkup = Checkup {
        hardware,
        why_no_gpu,
        neighbours,
        throttled,
        free_ram_mb,
        protection: Protector::find(Path::new("."), &[], scratch.path()).offer(),
        python,
        worker,
    };
    DoctorReport::new(checkup)
        .print(args.printing.is_json())
        .map(|()| 0)
}

async fn output_of(command: &mut Command) -> std::result::Result<Output, String> {
    let program = command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned();
    match tokio::time::timeout(
        PATIENCE,
        command.stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await
    {
        Ok(output) => output.map_err(|cause| format!("could not start {program}: {cause}")),
        Err(_) => Err(format!(
            "{program} gave no answer in {}",
            text::duration(PATIENCE.as_secs_f64())
        )),
    }
}

fn last_words(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    said.lines()
        .rfind(|line| !line.trim().is_empty())
        .map_or(output.status.to_string(), text::plain)
}

async fn try_python(python: &Path) -> Torch {
    let output = match output_of(Command::new(python).args(["-c", EXAMINATION])).await {
        Ok(output) => output,
        Err(why) => {
            return Torch {
                error: Some(why),
                ..Torch::default()
            };
        }
    };
    let found = String::from_utf8_lossy(&output.stdout)
        .lines()
        .rev()
        .find_map(|line| serde_json::from_str(line).ok());
    let found: Torch = found.unwrap_or_default();
    let died = (!output.status.success() || found.python.is_none()).then(|| last_words(&output));
    Torch {
        error: found.error.as_deref().map(text::plain).or(died),
        ..found
    }
}

async fn try_worker(scratch: &Path) -> WorkerCheck {
    let worker = match worker::find().and_then(|found| found.ok_or_else(worker::missing)) {
        Ok(worker) => worker,
        Err(Error { message, hint, .. }) => {
            return WorkerCheck {
                error: Some(message),
                hint: Some(hint),
                ..WorkerCheck::default()
            };
        }
    };
    let mut command = Command::new(&worker.path);
    command
        .args(["-b2", "--warmup_steps=0", "--measure_steps=1", "-o"])
        .arg(scratch.join("record.json"));
    command.envs(worker.library_path.map(|path| ("LD_LIBRARY_PATH", path)));
    let (error, hint) = match output_of(&mut command).await {
        Ok(output) if output.status.success() => (None, None),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let after = |label| {
                said.lines()
                    .find_map(|line| line.strip_prefix(label))
                    .map(text::plain)
            };
            (
                after("error: ").or_else(|| Some(last_words(&output))),
                after("hint: "),
            )
        }
        Err(why) => (Some(why), None),
    };
    WorkerCheck {
        path: Some(worker.path.display().to_string()),
        starts: error.is_none(),
        error,
        hint,
    }
}

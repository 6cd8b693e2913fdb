//! A failure in words: the line that explains it, and what to do next.

use nix::sys::signal::Signal;
use orchestrate_common::error::Error;
use orchestrate_common::files::shorten;
use orchestrate_common::secrets;
use orchestrate_core::failure::{Crowding, Failure, ProcessEnd, RamLimit, Reason, Remedy};
use orchestrate_core::outcome::Outcome;
use orchestrate_core::results::CellResult;
use orchestrate_core::text;
use orchestrate_core::text::{count, duration, memory};
use orchestrate_protocol::record::RecordFault;
use orchestrate_protocol::status::Cause;
use orchestrate_store::Folder;

pub const VRAM_STILL_HELD: &str =
    "The GPU's memory was not back 10 s after the job ended. Look for its holder with nvidia-smi.";

pub const RERUN_AS_INFERENCE: &str = "the job ran a model over its data and never trained, so it runs again as an inference job. --kind inference saves this first run";
pub const BUSY_WITH_NO_STEP: &str = "the job is still in its own start-up: it is busy, but has taken no step. That is fine while it loads, compiles or evaluates. If it never trains, stop it and pass --kind inference. A loop that is not PyTorch's must append its steps to $ORCHESTRATE_EVENTS";

/// The status, and the cause where that says more.
pub fn name(cause: Cause) -> String {
    match cause {
        Cause::Crash => cause.status().to_string(),
        _ => format!("{} ({cause})", cause.status()),
    }
}

/// Turns a failure's reason into the line that is stored and shown.
pub fn put_into_words(outcome: &mut Outcome) {
    if let Err(failure) = &mut outcome.result {
        failure.reason = Reason::Line(text::plain(&line(failure)));
    }
    outcome.printed_oom = outcome.printed_oom.as_deref().map(secrets::mask);
}

pub fn line(failure: &Failure) -> String {
    match &failure.reason {
        Reason::Line(line) => secrets::mask(line),
        Reason::Caught(line) => secrets::mask(&format!(
            "the job caught this and went on, without the batch or with a smaller one: {line}"
        )),
        Reason::NotStarted { program, error } => {
            secrets::mask(&format!("could not start `{program}`: {error}"))
        }
        Reason::NotRunnable(code) => format!("exit code {code}: the command could not be run"),
        Reason::ExitCode(code) => format!("the job exited with code {code}"),
        Reason::DiedOf(number) => format!("the job died of {}", signal(*number)),
        Reason::KilledBy(number) => killed_by(*number),
        Reason::KilledUnderShell(code) => format!("exit code {code}: {}", killed_by(code - 128)),
        Reason::KernelOomKill => "the kernel's out-of-memory killer ended the job".into(),
        Reason::Spilled => {
            "the job filled the GPU's memory, which on this machine slows a job down and raises no error".into()
        }
        Reason::OverRamLimit { used_mb, limit } => {
            let source = match limit {
                RamLimit::Given(_) => "--max-ram",
                RamLimit::Shared(_) => "its share of what the machine had free",
                RamLimit::Free(_) => "what the machine had free",
            };
            let (used, limit) = (memory(*used_mb), memory(limit.mb()));
            format!("the job took {used} of host memory, over the limit of {limit} ({source})")
        }
        Reason::RamForeseen { mb, limit } => format!(
            "by the end of an epoch the workers will have copied the dataset's objects, and the job will take about {} of host memory, over the limit of {}",
            memory(*mb),
            memory(limit.mb())
        ),
        Reason::TimedOut { seconds, steps } => {
            let (time, steps) = (duration(*seconds), count(steps, "step"));
            format!("--timeout ended the job after {time} and {steps}")
        }
        Reason::Stalled {
            seconds,
            has_stepped,
        } => {
            let which = if *has_stepped { "further" } else { "first" };
            format!("no {which} step came for {}", duration(*seconds))
        }
        Reason::EventFlood => {
            "the job wrote over 1 GiB to its events file that holds no event".into()
        }
        Reason::NonFiniteSince(step) => format!("the loss has not been finite since step {step}"),
        Reason::WorkerOutOfMemory => "the worker ran out of memory".into(),
        Reason::WorkerNonFinite => "the worker's loss was not finite".into(),
        Reason::RecordSays(status) => format!("the job's record says {status}"),
        Reason::RecordFailed => "the job's record says that it failed".into(),
        Reason::BadRecord(fault) => secrets::mask(&bad_record(fault)),
        Reason::UnreadableStep(line) => secrets::mask(&format!(
            "a step needs numbers under `t` and `samples`, but the job wrote: {line}"
        )),
        Reason::NoSteps => {
            "the command exited with 0, but no training step was seen and it wrote no record".into()
        }
        Reason::OnlyInferred => {
            "the command ran a model over its data and exited with 0, but no training step was seen"
                .into()
        }
        Reason::TooFewSteps(steps) => {
            let steps = count(steps, "step");
            format!("the job ended after {steps}, too few to give a rate after the warm-up")
        }
        Reason::NoLoader => {
            "no DataLoader fed the training steps, so the batch size could not be set".into()
        }
        Reason::RuledOutBy(cell) => format!("ruled out: {cell} ran out of GPU memory"),
        Reason::OutOfBudget => "the time budget ran out first".into(),
    }
}

fn bad_record(fault: &RecordFault) -> String {
    match fault {
        RecordFault::TooLarge => "the record is larger than the limit of 1 MiB".into(),
        RecordFault::NotAnObject(error) => format!("the record is not a JSON object: {error}"),
        RecordFault::BadValue { key, value } => {
            format!("the record's `{key}` is {value}, which is not a plain positive number")
        }
        RecordFault::WrongCase { written, key } => {
            format!("the record has `{written}`, but keys are in lower case: write `{key}`")
        }
        RecordFault::NoRate(keys) => {
            format!("the record has neither `ips` nor `avg_batch_cost`, only {keys:?}")
        }
    }
}

/// A warning about a figure that the trial can do without.
pub fn ignored_figure(fault: &RecordFault) -> String {
    format!("A figure is left out: {}.", bad_record(fault))
}

fn signal(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}

fn killed_by(number: i32) -> String {
    format!("something else ended the job with {}", signal(number))
}

pub fn advice(failure: &Failure) -> &'static str {
    failure.remedy.map_or(general_advice(failure.cause), remedy)
}

fn general_advice(cause: Cause) -> &'static str {
    match cause {
        Cause::GpuOom => {
            "use a smaller batch, with gradient accumulation to keep the effective one, or a lower precision"
        }
        Cause::HostOom => {
            "use fewer workers, a smaller batch or less prefetching, or give the job more host memory"
        }
        Cause::Nan => {
            "lower the learning rate for this batch size, or use bf16 or fp32 in place of fp16"
        }
        Cause::Hang => {
            "the end of the log shows where it stopped; if it was only quiet, give it time with --stall-timeout"
        }
        Cause::TooSlow => "raise --timeout, or measure fewer steps",
        Cause::Shm => {
            "enlarge /dev/shm (in Docker, --shm-size=8g or --ipc=host), or use fewer workers or a smaller batch"
        }
        Cause::OpenFiles => "raise the limit with `ulimit -n 65536`, or use fewer workers",
        Cause::BatchTooLarge => {
            "use a smaller batch: this one is too large for the dataset or for a kernel, whatever the memory"
        }
        Cause::BadConfig => "mend the command or its environment, then run the same command again",
        Cause::Killed => {
            "see whether a scheduler, a memory watchdog or a person ended it, then use --retry-failed"
        }
        Cause::Crash => {
            "read the log; once the fault is mended, --retry-failed runs the setting again"
        }
        Cause::Pruned => "--no-prune runs it all the same",
        Cause::Budget => "`orchestrate resume` goes on with it",
    }
}

fn remedy(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::RaiseRamLimit => "use fewer workers or a smaller batch, or raise --max-ram",
        Remedy::WaitForFirstStep => {
            "raise --timeout if it was still starting, or pass --kind inference if it never trains; a loop that is not PyTorch's must append its steps to $ORCHESTRATE_EVENTS"
        }
        Remedy::UnquoteCommand => "if that is a whole command, leave out the quotes around it",
        Remedy::NameInterpreter => "name the interpreter too, as in -- python train.py",
        Remedy::ReportSteps => {
            "check that the command trains, or runs a model over a DataLoader; any other loop must append steps to $ORCHESTRATE_EVENTS or write {output}"
        }
        Remedy::TrainLonger => "let the script train for longer, or lower --warmup-steps",
        Remedy::PassBatchSize => {
            "pass the batch size to the script with a placeholder, as in --batch-size {batch}"
        }
        Remedy::LoadProbe => {
            "drop -I, -E or -S and keep PYTHONPATH, or pass --no-protect to run without file protection"
        }
        Remedy::InstallModule => {
            "install the module, or name the Python of the environment that has it"
        }
        Remedy::UseWorkers => {
            "leave 0 out of --workers, or drop {workers} so that the loader's options are kept legal for you"
        }
        Remedy::MendReport => {
            "write a small JSON object with plain numbers, such as {\"ips\": 1234.5} for a record, or {\"t\": 1.5, \"samples\": 32} for a step"
        }
        Remedy::GiveTerminal => {
            "the script asks for a terminal, and has one only if orchestrate does: start it from one, or under `script -qec`"
        }
        Remedy::GiveInput => {
            "the script asks for input, and gets none: answer with its options, or as in -- sh -c 'yes | python train.py'"
        }
        Remedy::NewerDriver => {
            "this torch is built for a newer CUDA than the driver supports: upgrade the driver, or install a torch for the CUDA that nvidia-smi shows"
        }
        Remedy::OlderCuda => {
            "this torch has no code for this GPU: install a build that has, which for a GPU older than Turing is one for CUDA 12.6"
        }
        Remedy::FreeDisk => "free some disk space, then use --retry-failed",
    }
}

/// The error that ends a run in which no cell would fare better than this one did.
pub fn hopeless(result: &CellResult, folder: &Folder) -> Error {
    let outcome = result.breakage().map_or(&result.outcome, |it| &it.outcome);
    let (Some(failure), Some(log)) = (outcome.failure(), &outcome.log) else {
        return Error::stopped(
            "stopped, since the job ignores the values that it is given",
            "pass {batch} and {workers} to the options that really set them",
        );
    };
    let (error, log) = (line(failure), shorten(&folder.path.join(log)));
    let message = format!("stopped, since every setting would fail alike: {error}\n  log: {log}");
    // A run with no success tries its crashes again without --retry-failed.
    Error::stopped(
        message,
        match (failure.cause, failure.remedy) {
            (Cause::Crash, None) => {
                "run the command by hand: if it works there, the fault is orchestrate's, and --no-protect --no-fork may avoid it"
            }
            _ => advice(failure),
        },
    )
}

pub fn crowding(crowding: Crowding) -> &'static str {
    match crowding {
        Crowding::SharedMemory => "it shared host memory with other settings at work",
        Crowding::SharedCores => "it shared the cores with other settings at work",
        Crowding::UsedAllItsCores => "it used up its share of the cores",
    }
}

/// How a process ended, for `-v`.
pub fn process_end(end: &ProcessEnd) -> String {
    match end {
        ProcessEnd::Exited(code) => format!("exited with {code}"),
        ProcessEnd::Signalled(number) => format!("died of {}", signal(*number)),
        ProcessEnd::Measured => "was ended, as it had been measured enough".into(),
        ProcessEnd::Stopped(failure) => format!("was stopped: {}", line(failure)),
    }
}

//! What to do about each failure.

use super::{NO_STEPS, TOO_FEW_STEPS};
use crate::trial::Cause;

/// The next step for a failure with this cause and error line.
pub fn advice(cause: Cause, error: &str) -> &'static str {
    let says = |phrase: &str| error.contains(phrase);
    let unstarted = error
        .strip_prefix("could not start `")
        .and_then(|rest| Some(rest.split_once('`')?.0));
    match cause {
        Cause::GpuOom => {
            "use a smaller batch, with gradient accumulation to keep the effective one, or a lower precision"
        }
        Cause::HostOom if says("--max-ram") => {
            "use fewer workers or a smaller batch, or raise --max-ram"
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
        Cause::TooSlow if says(" and 0 steps") => {
            "raise --timeout if it was still starting; if it was training with no torch.optim optimizer, it must append its steps to $ORCHESTRATE_EVENTS"
        }
        Cause::TooSlow => "raise --timeout, or measure fewer steps",
        Cause::Shm => {
            "enlarge /dev/shm (in Docker, --shm-size=8g or --ipc=host), or use fewer workers or a smaller batch"
        }
        Cause::OpenFiles => "raise the limit with `ulimit -n 65536`, or use fewer workers",
        Cause::BatchTooLarge => {
            "use a smaller batch: this one is too large for the dataset or for a kernel, whatever the memory"
        }
        Cause::BadConfig if unstarted.is_some_and(|program| program.contains(' ')) => {
            "if that is a whole command, leave out the quotes around it"
        }
        Cause::BadConfig if unstarted.is_some_and(|program| program.ends_with(".py")) => {
            "name the interpreter too, as in -- python train.py"
        }
        Cause::BadConfig if says(NO_STEPS) => {
            "check that the command trains; a loop with no torch.optim optimizer must append steps to $ORCHESTRATE_EVENTS or write {output}"
        }
        Cause::BadConfig if says(TOO_FEW_STEPS) => {
            "let the script train for longer, or lower --warmup-steps"
        }
        Cause::BadConfig if says("no DataLoader") => {
            "pass the batch size to the script with a placeholder, as in --batch-size {batch}"
        }
        Cause::BadConfig if says("probe") => {
            "drop -I, -E or -S and keep PYTHONPATH, or pass --no-protect to run without file protection"
        }
        Cause::BadConfig if says("No module named") => {
            "install the module, or name the Python of the environment that has it"
        }
        Cause::BadConfig if says("num_workers") => {
            "leave 0 out of --workers, or drop {workers} so that the loader's options are kept legal for you"
        }
        Cause::BadConfig => "mend the command or its environment, then run the same command again",
        Cause::Killed => {
            "see whether a scheduler, a memory watchdog or a person ended it, then use --retry-failed"
        }
        Cause::Crash if says("No space left") => "free some disk space, then use --retry-failed",
        Cause::Crash => {
            "read the log; once the fault is mended, --retry-failed runs the cell again"
        }
        Cause::Pruned => "--no-prune runs it all the same",
        Cause::Budget => "`orchestrate resume` goes on with it",
    }
}

//! Turns any error or panic into a cause, one line that explains it, and a hint.

use std::panic::{self, AssertUnwindSafe};
use std::{env, fmt};

use anyhow::{Result, anyhow};
use orchestrate_protocol::status::Cause;

const GPU_OOM: [&str; 5] = [
    "CUDA out of memory",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "DEVICE_ALLOCATION_FAILED",
];
const HOST_OOM: [&str; 4] = [
    "DefaultCPUAllocator",
    "std::bad_alloc",
    "Cannot allocate memory",
    "memory allocation failed",
];

/// Why a trial failed, and what to do about it. Any other error is classified by its text.
#[derive(Debug)]
pub struct Failure {
    pub(crate) cause: Cause,
    pub(crate) message: String,
    pub(crate) hint: String,
}

impl Failure {
    pub(crate) fn new(cause: Cause, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into().replace(['\r', '\n'], " "),
            hint: hint.into(),
        }
    }

    /// A fault in the settings or the data, which no other batch size or worker count would cure.
    pub fn config(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Cause::BadConfig, message, hint)
    }

    pub(crate) fn host_oom(message: impl Into<String>) -> Self {
        let hint = "use a smaller batch, fewer workers or a lower prefetch";
        Self::new(Cause::HostOom, message, hint)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error: anyhow::Error| {
            if wants_backtrace() {
                eprintln!("{error:#}");
            }
            classify(&format!("{error:#}"))
        })
    }
}

fn classify(text: &str) -> Failure {
    let text = torch_message(text).replace("Internal torch error: ", "");
    let find = |signs: &[&str]| {
        text.lines()
            .find(|line| signs.iter().any(|s| line.contains(s)))
    };
    if let Some(line) = find(&GPU_OOM) {
        // libtorch goes on with a paragraph of general advice.
        let line = line.split(" If reserved but").next().unwrap_or(line);
        let hint = "use a smaller batch; accumulate=N keeps the effective batch";
        return Failure::new(Cause::GpuOom, line, hint);
    }
    if let Some(line) = find(&HOST_OOM) {
        return Failure::host_oom(line);
    }
    // TorchScript puts its traceback first and the reason last.
    let reason = text
        .lines()
        .rfind(|line| line.starts_with("RuntimeError: "));
    let line = reason.or(text.lines().next()).unwrap_or("unknown error");
    let hint = if line.contains("view size is not compatible") {
        "set channels_last=false, or use reshape in place of view in the model"
    } else {
        "run again with RUST_BACKTRACE=1 for the full error"
    };
    Failure::new(Cause::Crash, line, hint)
}

/// libtorch's own text, from the panic of a tch call that unwrapped it.
fn torch_message(text: &str) -> String {
    match text.split_once("`Err` value: Torch(\"") {
        Some((_, quoted)) => quoted
            .trim_end_matches("\")")
            .replace("\\n", "\n")
            .replace("\\\"", "\"")
            .replace("\\'", "'"),
        None => text.to_owned(),
    }
}

fn wants_backtrace() -> bool {
    env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0")
}

/// Keeps panics off stderr, since [`catch`] reports them.
pub(crate) fn silence_panics() {
    if !wants_backtrace() {
        panic::set_hook(Box::new(|_| {}));
    }
}

/// Runs `work`, with a panic as its error. Most of tch reports an OOM by panicking.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(anyhow!(text.unwrap_or("panic").to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cuda_oom_inside_a_tch_panic_is_one_clean_line() {
        let error = catch::<()>(|| {
            let text = "CUDA out of memory. Tried to allocate 2.00 GiB. If reserved but unallocated\nframe #0";
            let result: Result<(), _> = Err(tch::TchError::Torch(text.to_owned()));
            std::hint::black_box(result).unwrap();
            Ok(())
        });
        let failure = Failure::from(error.unwrap_err());
        assert_eq!(failure.cause, Cause::GpuOom);
        assert_eq!(
            failure.message,
            "CUDA out of memory. Tried to allocate 2.00 GiB."
        );
    }

    #[test]
    fn torchscript_errors_are_read_past_their_traceback() {
        let head = "The following operation failed in the TorchScript interpreter.\nTraceback\n";
        let oom = classify(&format!("{head}RuntimeError: CUDA out of memory."));
        assert_eq!(oom.cause, Cause::GpuOom);
        let other = classify(&format!("{head}RuntimeError: shapes differ"));
        assert_eq!(other.cause, Cause::Crash);
        assert_eq!(other.message, "RuntimeError: shapes differ");
    }
}

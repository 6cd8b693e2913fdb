//! Says so, and why, when a job cannot use the GPU that is there.

use std::sync::Once;

use orchestrate_common::say;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::job::Job;
use orchestrate_core::trial::Trial;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;
use orchestrate_report::device;

fn asks_for_cpu(job: &Job) -> bool {
    job.worker.get("device").is_some_and(|it| it == "cpu")
}

/// Before the worker's first trial, which would fail. It is no refusal, since NVIDIA's compatibility
/// package lets some drivers do more than they say.
pub fn warn_of_worker(job: &Job, libtorch: &str, hardware: &Hardware) {
    if let Some(misfit) = hardware.misfit(libtorch).filter(|_| !asks_for_cpu(job)) {
        say::warning(&format!(
            "the worker's {} Then point LIBTORCH at its `torch` folder; or train on the CPU, with --set device=cpu",
            device::misfit(misfit, libtorch, hardware)
        ));
    }
}

/// Many scripts fall back to the CPU without a word.
pub fn note(trial: &mut Trial, job: &Job, gpus: &Gpus) {
    static SAID: Once = Once::new();
    let facts = &trial.facts;
    if facts.device.as_deref() != Some("cpu") || gpus.visible().is_empty() || asks_for_cpu(job) {
        return;
    }
    let torch = facts.versions.get("torch").cloned().flatten();
    let words = device::trained_on_cpu(&torch.unwrap_or_default(), &host::hardware(gpus));
    SAID.call_once(|| say::warning(&words));
    trial.warnings.push(words);
}

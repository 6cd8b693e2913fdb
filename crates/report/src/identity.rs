//! How one job differs from another, in words.

use orchestrate_common::error::Error;
use orchestrate_common::secrets;
use orchestrate_core::identity::{Aspect, Change};
use orchestrate_core::text::shell_line;
use orchestrate_store::Folder;

pub fn name(aspect: Aspect) -> &'static str {
    match aspect {
        Aspect::EffectiveBatch => "--effective-batch",
        Aspect::MeasureSteps => "--measure-steps",
        Aspect::WarmupSteps => "--warmup-steps",
        Aspect::Cpu => "CPU",
        Aspect::Gpu => "GPU",
        Aspect::GpuCount => "number of GPUs",
        Aspect::Command => "command",
        Aspect::Kind => "kind of run",
    }
}

pub fn change(change: &Change) -> String {
    match change {
        Change::File(path) => format!("the contents of {path} have changed"),
        Change::Aspect { aspect, was, is } => {
            let name = name(*aspect);
            let article = if name.starts_with('-') { "" } else { "the " };
            match [was, is].map(|value| secrets::mask(value)) {
                [was, is] if was == is => format!("a secret in {article}{name} has changed"),
                [was, is] => format!("{article}{name} was `{was}` and is now `{is}`"),
            }
        }
    }
}

/// The error that keeps the results of different jobs apart.
pub fn refusal(message: String, folder: &Folder) -> Error {
    let earlier = shell_line(&[format!("{}/earlier", folder.shown())]);
    Error::input(
        message,
        format!(
            "results of different jobs are never mixed. Add --fresh to start afresh (they move to {earlier}), or --accept-changes to keep them, or choose another --out"
        ),
    )
}

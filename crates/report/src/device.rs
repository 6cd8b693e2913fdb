//! Words for a GPU that a job cannot use, or that does not run as it might.

use orchestrate_core::hardware::{Hardware, Misfit};

pub const ALWAYS_THROTTLED: &str = "The GPU was slowed by heat or its power supply again and again, as a laptop's is. That counts as its normal state, and the rates stand.";

/// Why this torch cannot use the GPU, and the way out.
pub fn misfit(misfit: Misfit, torch: &str, hardware: &Hardware) -> String {
    let driver = hardware.driver.as_deref().unwrap_or_default();
    match misfit {
        Misfit::NoCuda => format!("torch {torch} has no CUDA. Install a CUDA build."),
        Misfit::OldDriver { needs, has } => format!(
            "torch {torch} needs a driver for CUDA {needs}, and driver {driver} is for CUDA {has}. Upgrade the driver, or install PyTorch's build for CUDA {has}."
        ),
        Misfit::OldGpu => format!(
            "torch {torch} has no code for GPUs older than Turing. Install PyTorch's build for CUDA 12.6."
        ),
    }
}

pub fn trained_on_cpu(torch: &str, hardware: &Hardware) -> String {
    let why = hardware.misfit(torch).map_or(
        "If it is meant for the GPU, `orchestrate doctor` checks that torch can use it.".into(),
        |it| misfit(it, torch, hardware),
    );
    let gpu = hardware.gpu_model();
    format!("The job trained on the CPU, and not on the {gpu}. {why}")
}

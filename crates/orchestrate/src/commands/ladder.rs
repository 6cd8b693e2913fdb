//! What `vram` and `validate` share: rising batches at one worker count.

use std::collections::BTreeMap;

use clap::Arg;
use orchestrate_common::error::{Error, Result};
use orchestrate_core::cell::Space;
use orchestrate_core::plan::Plan;

use crate::settings::Options;

pub fn help(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "format" => arg
            .help("What to print: table, json, csv, md or html")
            .hide_possible_values(true),
        "model" => arg.hide_short_help(false),
        "gpus" | "slurm" | "batch" | "axis" | "budget" | "timeout" | "max_vram"
        | "retry_failed" | "config" => arg.hide_short_help(true),
        _ => arg,
    }
}

/// A range of workers in the config file is meant for grids, and passes.
pub fn check(flags: &Options) -> Result<()> {
    if flags.workers.as_ref().is_some_and(|list| list.len() > 1) {
        return Err(Error::input(
            "--workers takes one count here",
            "`orchestrate grid` compares several",
        ));
    }
    Ok(())
}

pub fn space(options: &Options, batch: Vec<u32>, workers: u32) -> Result<Space> {
    let axes: BTreeMap<_, _> = options.axis.iter().cloned().collect();
    if let Some((name, values)) = axes.iter().find(|(_, values)| values.len() > 1) {
        return Err(Error::input(
            format!(
                "the axis `{name}` has several values, and only `grid` and `tune` compare them"
            ),
            format!("choose one, as in --axis {name}={}", values[0]),
        ));
    }
    Ok(Space {
        batch,
        workers: vec![workers],
        axes,
    })
}

/// Makes each short trial so many steps long.
pub fn set_steps(plan: &mut Plan, steps: u64) {
    (plan.warmup_steps, plan.measure_steps) = (Some(1), Some(steps - 1));
    plan.soak_seconds = None;
}

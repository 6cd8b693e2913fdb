//! `tune`: measures only what it takes to find the best cell.

use std::sync::LazyLock;

use clap::Arg;
use orchestrate_common::error::Result;
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::Plan;
use orchestrate_store::StoredRun;

use super::ranking;
use crate::settings::{Options, Output, RunCommand, ranges};

pub struct Tune;

impl RunCommand for Tune {
    fn own_flags(&self) -> &[&str] {
        static FLAGS: LazyLock<Vec<&str>> =
            LazyLock::new(|| [ranking::FLAGS, &["speedups"]].concat());
        &FLAGS
    }

    fn help(&self, arg: Arg) -> Arg {
        match arg.get_id().as_str() {
            "command" => arg.help(ranking::ABOUT_COMMAND),
            "batch" => {
                arg.help("Batch sizes to try: 8..256 doubles, or 48,96 [default: any that fit]")
            }
            "workers" => {
                arg.help("Loader workers to try: 0..8, or 2,4 [default: up to one for each core]")
            }
            "axis" | "tolerance" | "retry_failed" | "slurm" | "gpus" => arg.hide_short_help(true),
            "fresh" | "effective_batch" => arg.hide_short_help(false),
            _ => arg,
        }
    }

    fn space(&self, options: &Options, hardware: &Hardware) -> Result<Space> {
        let batches = ranges::with_halfway_batches(&ranges::generous_batches(hardware));
        ranges::space(options, batches, ranges::generous_workers(hardware))
    }

    fn adapt_plan(&self, options: &Options, plan: &mut Plan) {
        plan.confirm = options.confirm.unwrap_or(1);
        plan.any_batch = options.batch.is_none();
        plan.speedups = options.speedups;
    }

    fn print(&self, run: StoredRun, output: Output) -> Result<bool> {
        ranking::print(run, output)
    }
}

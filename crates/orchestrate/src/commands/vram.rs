//! `vram`: measures the memory that each batch size takes.

use clap::Arg;
use orchestrate_common::error::Result;
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::job::Job;
use orchestrate_core::plan::Plan;
use orchestrate_report::vram;
use orchestrate_store::StoredRun;

use super::ladder;
use crate::settings::{Options, Output, RunCommand, ranges};

pub struct Vram;

impl RunCommand for Vram {
    fn own_flags(&self) -> &[&str] {
        &["steps"]
    }

    fn help(&self, arg: Arg) -> Arg {
        match arg.get_id().as_str() {
            "batch" => arg.help("Batch sizes: 1..512 doubles; also 48,96 [default: 1..512]"),
            "workers" => arg.value_name("N").help("Loader workers [default: 0]"),
            "precision" | "seq_len" => arg.hide_short_help(false),
            _ => ladder::help(arg),
        }
    }

    fn prepare(&self, flags: &Options, _options: &Options, _job: &mut Job) -> Result<()> {
        ladder::check(flags)
    }

    fn space(&self, options: &Options, _hardware: &Hardware) -> Result<Space> {
        let batches = ranges::batches(options, ranges::doubling(1, 512))?;
        let workers = options.workers.iter().flatten().copied().min();
        ladder::space(options, batches, workers.unwrap_or(0))
    }

    fn adapt_plan(&self, options: &Options, plan: &mut Plan) {
        ladder::set_steps(plan, options.ladder.steps.unwrap_or(2));
    }

    fn print(&self, run: StoredRun, output: Output) -> Result<bool> {
        vram::print(run, output.format)
    }
}

//! `validate`: finds the largest batch that fits, trains whole epochs at it, and profiles it.

use clap::Arg;
use orchestrate_common::error::{Error, Result};
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::job::Job;
use orchestrate_core::plan::Plan;
use orchestrate_protocol::profile::Profiling;
use orchestrate_report::validate;
use orchestrate_store::StoredRun;

use super::ladder;
use crate::settings::{Options, Output, RunCommand, ranges};

/// An epoch of the worker's made-up data. Its usual size would take hours.
const MADE_UP_SAMPLES: &str = "16384";

pub struct Validate;

impl RunCommand for Validate {
    fn own_flags(&self) -> &[&str] {
        &[
            "max_batch",
            "epochs",
            "no_profile",
            "profile_shapes",
            "profile_memory",
            "profile_stacks",
        ]
    }

    fn help(&self, arg: Arg) -> Arg {
        match arg.get_id().as_str() {
            "workers" => arg
                .value_name("N")
                .help("Loader workers [default: a core each, up to 8]"),
            _ => ladder::help(arg),
        }
    }

    fn prepare(&self, flags: &Options, _options: &Options, job: &mut Job) -> Result<()> {
        let data = job.worker.get("data").map(String::as_str);
        if job.is_worker() && matches!(data, None | Some("generated" | "device")) {
            let samples = job.worker.entry("samples".into());
            samples.or_insert(MADE_UP_SAMPLES.into());
        }
        ladder::check(flags)
    }

    fn space(&self, options: &Options, hardware: &Hardware) -> Result<Space> {
        let batches = match options.ladder.max_batch {
            Some(limit) => batches_up_to(limit, options)?,
            None => ranges::batches(options, ranges::generous_batches(hardware))?,
        };
        let workers = options.workers.iter().flatten().copied().max();
        let usual = hardware.usable_cores.saturating_sub(1).min(8);
        ladder::space(options, batches, workers.unwrap_or(usual))
    }

    fn adapt_plan(&self, options: &Options, plan: &mut Plan) {
        let own = &options.ladder;
        ladder::set_steps(plan, 2);
        plan.epochs = own.epochs.unwrap_or(1);
        plan.profiling = (!own.no_profile).then_some(Profiling {
            shapes: own.profile_shapes,
            memory: own.profile_memory,
            stacks: own.profile_stacks,
            ..Profiling::default()
        });
    }

    fn print(&self, run: StoredRun, output: Output) -> Result<bool> {
        validate::print(run, output.format)
    }
}

fn batches_up_to(limit: u32, options: &Options) -> Result<Vec<u32>> {
    let mut batches = ranges::batches(options, ranges::doubling(1, limit))?;
    batches.retain(|&batch| batch < limit);
    if options
        .fixed_effective_batch()
        .is_none_or(|all| all % limit == 0)
    {
        batches.push(limit);
    }
    if batches.is_empty() {
        return Err(Error::input(
            format!(
                "no size in --batch both divides the effective batch and keeps to --max-batch {limit}"
            ),
            "leave out --batch to try the effective batch's divisors",
        ));
    }
    Ok(batches)
}

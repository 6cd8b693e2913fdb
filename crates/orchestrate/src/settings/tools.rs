//! The options that only `vram` and `validate` have, and what those two make of the shared ones.

use clap::{Arg, Args, value_parser};
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_core::plan::{Mode, Plan};
use orchestrate_core::profile::Profiling;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Format, Options, ranges};
use crate::error::{Error, Result};
use crate::launch::Job;

/// An epoch of the worker's made-up data under `validate`. Its usual size would take hours.
const MADE_UP_SAMPLES: u32 = 16_384;

const OF_VRAM: [&str; 1] = ["steps"];
const OF_VALIDATE: [&str; 6] = [
    "max_batch",
    "epochs",
    "no_profile",
    "profile_shapes",
    "profile_memory",
    "profile_stacks",
];
const OF_SEARCHES: [&str; 7] = [
    "warmup_steps",
    "measure_steps",
    "confirm",
    "soak",
    "tolerance",
    "baseline",
    "price_per_hour",
];

#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolOptions {
    /// Steps at each batch [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2..), hide = true)]
    pub steps: Option<u64>,
    /// The largest batch to try [default: suits the GPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide = true)]
    pub max_batch: Option<u32>,
    /// Whole epochs to train [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), hide = true)]
    pub epochs: Option<u32>,
    /// Leave out the profile
    #[arg(long, hide = true, conflicts_with_all = ["profile_shapes", "profile_memory", "profile_stacks"])]
    pub no_profile: bool,
    /// Tell operations apart by their inputs' shapes
    #[arg(long, hide = true)]
    pub profile_shapes: bool,
    /// Give the memory that each operation allocates
    #[arg(long, hide = true)]
    pub profile_memory: bool,
    /// Tell operations apart by the lines that call them
    #[arg(long, hide = true)]
    pub profile_stacks: bool,
}

fn applies(mode: Mode, id: &str) -> bool {
    match id {
        _ if OF_VRAM.contains(&id) => mode == Mode::Vram,
        _ if OF_VALIDATE.contains(&id) => mode == Mode::Validate,
        _ => mode.tool().is_none() || !OF_SEARCHES.contains(&id),
    }
}

/// Fits the help of a run's option to a tool.
pub fn help_for(mode: Mode) -> impl Fn(Arg) -> Arg {
    move |arg| {
        let id = arg.get_id().to_string();
        let arg = arg.hide(!applies(mode, &id));
        match (id.as_str(), mode) {
            ("batch", Mode::Vram) => {
                arg.help("Batch sizes: 1..512 doubles; also 48,96 [default: 1..512]")
            }
            ("workers", Mode::Vram) => arg.value_name("N").help("Loader workers [default: 0]"),
            ("workers", _) => arg
                .value_name("N")
                .help("Loader workers [default: a core each, up to 8]"),
            ("gpus" | "slurm", _) => arg.hide_short_help(true),
            ("format", _) => arg
                .help("What to print on stdout: table or json")
                .hide_possible_values(true),
            ("precision" | "seq_len", Mode::Vram) | ("model", _) => arg.hide_short_help(false),
            (
                "batch" | "axis" | "budget" | "timeout" | "max_vram" | "retry_failed" | "config",
                _,
            ) => arg.hide_short_help(true),
            _ => arg,
        }
    }
}

/// Refuses flags that the command would ignore. The config file serves every command, so it may hold them.
fn check_flags(mode: Mode, flags: &Options) -> Result<()> {
    let Ok(Value::Object(values)) = serde_json::to_value(flags) else {
        return Ok(());
    };
    let mut given = values
        .iter()
        .filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
    if let Some((id, _)) = given.find(|(id, _)| !applies(mode, id)) {
        let owner = [Mode::Vram, Mode::Validate]
            .into_iter()
            .find(|&mode| applies(mode, id))
            .and_then(Mode::tool);
        return Err(Error::input(
            format!(
                "--{} is an option of `orchestrate {}`",
                id.replace('_', "-"),
                owner.unwrap_or("grid")
            ),
            "leave it out; your command's own options go after the `--`",
        ));
    }
    if mode.tool().is_some() && flags.workers.as_ref().is_some_and(|list| list.len() > 1) {
        return Err(Error::input(
            "--workers takes one count here",
            "`orchestrate grid` compares several",
        ));
    }
    Ok(())
}

/// A tool's report is a table or JSON.
pub fn is_json(format: Format) -> Result<bool> {
    match [Format::Table, Format::Json].contains(&format) {
        true => Ok(format == Format::Json),
        false => Err(Error::input(
            "`vram` and `validate` have no report in that format",
            "use --format table or --format json",
        )),
    }
}

/// One worker count and one value of each axis, at rising batches.
pub fn space(mode: Mode, options: &Options, hardware: &Hardware) -> Result<Space> {
    let limit = options.tools.max_batch.filter(|_| mode == Mode::Validate);
    let usual = match limit {
        Some(limit) => ranges::doubling(1, limit),
        None if mode == Mode::Vram => ranges::doubling(1, 512),
        None => ranges::generous_batches(hardware),
    };
    let mut batch = ranges::batches(options, usual)?;
    if let Some(limit) = limit {
        batch.retain(|&batch| batch < limit);
        batch.extend(
            options
                .effective_batch
                .is_none_or(|all| all % limit == 0)
                .then_some(limit),
        );
        if batch.is_empty() {
            return Err(Error::input(
                format!(
                    "no size in --batch both divides the effective batch and keeps to --max-batch {limit}"
                ),
                "leave out --batch to try the effective batch's divisors",
            ));
        }
    }
    // A range in the config file is meant for grids.
    let listed = options.workers.iter().flatten().copied();
    let workers = match mode {
        Mode::Vram => listed.min().unwrap_or(0),
        _ => listed
            .max()
            .unwrap_or(hardware.usable_cores.saturating_sub(1).min(8)),
    };
    let space = Space {
        batch,
        workers: vec![workers],
        axes: options.axis.iter().cloned().collect(),
    };
    match space.axes.iter().find(|(_, values)| values.len() > 1) {
        Some((name, values)) => Err(Error::input(
            format!(
                "the axis `{name}` has several values, and only `grid` and `tune` compare them"
            ),
            format!("choose one, as in --axis {name}={}", values[0]),
        )),
        None => Ok(space),
    }
}

/// Makes a search's job and plan those of a tool, if the mode is one.
pub fn adapt(flags: &Options, options: &Options, job: &mut Job, plan: &mut Plan) -> Result<()> {
    check_flags(plan.mode, flags)?;
    if plan.mode.tool().is_none() {
        return Ok(());
    }
    is_json(options.format.unwrap_or_default())?;
    let ToolOptions {
        steps,
        epochs,
        no_profile,
        profile_shapes,
        profile_memory,
        profile_stacks,
        ..
    } = options.tools;
    let steps = steps.filter(|_| plan.mode == Mode::Vram).unwrap_or(2);
    (plan.warmup_steps, plan.measure_steps, plan.soak_seconds) = (Some(1), Some(steps - 1), None);
    if plan.mode == Mode::Validate {
        plan.epochs = epochs.unwrap_or(1);
        let profiling = Profiling {
            shapes: profile_shapes,
            memory: profile_memory,
            stacks: profile_stacks,
            ..Profiling::default()
        };
        plan.profiling = (!no_profile).then_some(profiling);
        if job.is_worker()
            && job
                .worker
                .get("data")
                .is_none_or(|data| data == "generated" || data == "device")
        {
            job.worker
                .entry("samples".into())
                .or_insert(MADE_UP_SAMPLES.to_string());
        }
    }
    Ok(())
}

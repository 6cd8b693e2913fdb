//! One trial, from the command line to the exit code. However it ends, it leaves a record.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::json;
use tch::nn::VarStore;

use crate::cli::Args;
use crate::data::{Loader, Order};
use crate::failure::{self, Failure};
use crate::job::{Job, Setup};
use crate::report::{Profiler, Record, RecordFile, Reporter};
use crate::settings::Settings;
use crate::torch::Backend;
use crate::torch::libraries::Libtorch;
use crate::train::{self, Trainer};

/// Runs the job that `build` makes as this process's trial, and exits. Call it first thing in `main`.
pub fn run(build: impl FnOnce(&Setup) -> Result<Job>) -> ! {
    let began = Instant::now();
    let args = Args::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        exit(error.use_stderr().into())
    });
    failure::quieten_panics();
    let file = RecordFile::open(&args.output_json).unwrap_or_else(|error| fail(&error));

    let mut reporter = Reporter::new(began, &args);
    let failure = failure::catch(|| attempt(&args, build, &mut reporter))
        .err()
        .map(Failure::from);
    let memory = reporter.finish(failure.is_none());
    let written = file.write(&Record::new(
        &args,
        reporter.tally(),
        memory,
        failure.as_ref(),
    ));
    match (failure, written) {
        (None, Ok(())) => exit(0),
        (Some(failure), _) | (None, Err(failure)) => fail(&failure),
    }
}

fn attempt(
    args: &Args,
    build: impl FnOnce(&Setup) -> Result<Job>,
    reporter: &mut Reporter,
) -> Result<()> {
    let settings = Settings::read(args.config_path.as_deref(), &args.set)?;
    let accumulate = settings.accumulate.or(variable("ORCHESTRATE_ACCUMULATE")?);
    let seed = variable::<i128>("ORCHESTRATE_SEED")?.unwrap_or(0) as u64;
    let libtorch = Libtorch::loaded()?;
    let backend = Backend::open(&settings, &libtorch)?;
    reporter.connect(backend)?;
    reporter.facts(json!({
        "batch_size": args.batch_size,
        "num_workers": args.num_workers,
        "prefetch": settings.prefetch,
        "device": if backend.is_cuda() { "cuda" } else { "cpu" },
        "precision": backend.precision,
        "versions": versions(&libtorch, backend),
    }))?;

    // The weights are the same in every trial. Only the order of the data follows the seed.
    tch::manual_seed(0);
    let vars = VarStore::new(backend.device());
    let batch_size = args.batch_size as usize;
    let job = build(&Setup {
        vars: vars.root(),
        settings: &settings,
        batch_size,
    })?;
    let order = Order::new(job.dataset.as_ref(), batch_size, seed)?;
    let params = train::parameters(&vars, &settings)?;
    reporter.facts(json!({
        "dataset_size": job.dataset.size(),
        "epoch_batches": order.epoch_batches(),
        "parameters": params.iter().map(tch::Tensor::numel).sum::<usize>(),
        "model_vram_mb": backend.memory().map(|memory| memory.allocated_mb),
    }))?;

    let loader = Loader::start(
        job.dataset,
        order,
        backend,
        args.num_workers,
        settings.prefetch,
    )?;
    let accumulate = accumulate.unwrap_or(NonZeroU16::MIN);
    let mut trainer = Trainer::new(backend, loader, job.loss, params, &settings, accumulate)?;
    let mut profiler = Profiler::if_asked(backend)?;
    let start = reporter.start_clock(backend)?;
    thread::scope(|scope| {
        let (queue, queued) = mpsc::channel();
        let observer = thread::Builder::new()
            .spawn_scoped(scope, || failure::catch(|| reporter.follow(start, queued)))
            .context("cannot start the reporting thread")?;
        let trained = failure::catch(move || {
            for queued in 0..args.warmup_steps.saturating_add(args.measure_steps) {
                if let Some(profiler) = &mut profiler {
                    profiler.at_step(queued)?;
                }
                if queue.send(trainer.step()?).is_err() {
                    break;
                }
            }
            Ok(())
        });
        // The observer is behind the trainer, so its failure happened first.
        observer.join().expect("its panics are caught").and(trained)
    })
}

fn versions(libtorch: &Libtorch, backend: Backend) -> serde_json::Value {
    let mut versions = json!({ "torch": libtorch.version });
    if backend.is_cuda() {
        let (cuda, cudnn) = (tch::utils::version_cudart(), tch::utils::version_cudnn());
        versions["cuda"] = format!("{}.{}", cuda / 1000, cuda % 1000 / 10).into();
        versions["cudnn"] =
            format!("{}.{}.{}", cudnn / 10000, cudnn / 100 % 100, cudnn % 100).into();
    }
    versions
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<Option<T>, Failure> {
    let Ok(text) = env::var(name) else {
        return Ok(None);
    };
    text.parse().map(Some).map_err(|_| {
        Failure::config(
            format!("{name} is `{text}`"),
            "set it to a whole number above 0, or unset it",
        )
    })
}

fn fail(failure: &Failure) -> ! {
    let _ = writeln!(io::stderr(), "error: {failure}\nhint: {}", failure.hint);
    exit(failure.cause.exit_code())
}

/// Skips libtorch's static destructors, which are slow and would race with loader threads that are mid-batch.
fn exit(code: i32) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: `_exit` only ends the process.
    unsafe { libc::_exit(code) }
}

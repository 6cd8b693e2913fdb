//! One trial, from the command line to the exit code. However it ends, it leaves a record.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroU16;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result};
use clap::Parser;
use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::{exit_code, variables};
use tch::nn::VarStore;

use crate::cli::Args;
use crate::data::{Loader, Order};
use crate::failure::{self, Failure};
use crate::job::Job;
use crate::report::{Profiler, RecordFile, Reporter};
use crate::settings::Settings;
use crate::setup::Setup;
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
    failure::silence_panics();
    let file = RecordFile::open(&args.output_json).unwrap_or_else(|error| fail(&error));

    let mut reporter = Reporter::new(began, &args);
    let failure = failure::catch(|| attempt(&args, build, &mut reporter))
        .err()
        .map(Failure::from);
    let written = file.write(&reporter.finish(&args, failure.as_ref()));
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
    let accumulate = settings.accumulate.or(variable(variables::ACCUMULATE)?);
    let seed = variable::<i128>(variables::SEED)?.unwrap_or(0) as u64;
    let libtorch = Libtorch::loaded()?;
    let backend = Backend::open(&settings, &libtorch)?;
    reporter.connect(backend)?;
    reporter.facts(&Facts {
        batch_size: Some(args.batch_size),
        num_workers: Some(args.num_workers.into()),
        prefetch: Some(settings.prefetch.get().into()),
        device: Some(if backend.is_cuda() { "cuda" } else { "cpu" }.into()),
        precision: Some(backend.precision.to_string()),
        versions: versions(&libtorch, backend),
        ..Facts::default()
    })?;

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
    reporter.facts(&Facts {
        dataset_size: Some(job.dataset.size() as u64),
        epoch_batches: Some(order.epoch_batches()),
        parameters: Some(params.iter().map(|param| param.numel() as u64).sum()),
        model_vram_mb: backend.allocated_mb(),
        ..Facts::default()
    })?;

    let loader = Loader::start(
        job.dataset,
        order,
        backend,
        args.num_workers,
        settings.prefetch,
    )?;
    let accumulate = accumulate.unwrap_or(NonZeroU16::MIN);
    let mut trainer = Trainer::new(backend, loader, job.loss, params, &settings, accumulate)?;
    let profiler = Profiler::if_asked(backend)?;
    let start = reporter.start_clock(backend)?;
    thread::scope(|scope| {
        let (queue, queued) = mpsc::channel();
        let observer = thread::Builder::new()
            .spawn_scoped(scope, || failure::catch(|| reporter.follow(start, queued)))
            .context("cannot start the reporting thread")?;
        let trained = failure::catch(move || {
            for queued in 0..args.warmup_steps.saturating_add(args.measure_steps) {
                if let Some(profiler) = &profiler {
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

fn versions(libtorch: &Libtorch, backend: Backend) -> BTreeMap<String, Option<String>> {
    let mut versions = BTreeMap::from([("torch".into(), Some(libtorch.version.clone()))]);
    if backend.is_cuda() {
        let (cuda, cudnn) = (tch::utils::version_cudart(), tch::utils::version_cudnn());
        let cuda = format!("{}.{}", cuda / 1000, cuda % 1000 / 10);
        let cudnn = format!("{}.{}.{}", cudnn / 10000, cudnn / 100 % 100, cudnn % 100);
        versions.extend([("cuda".into(), Some(cuda)), ("cudnn".into(), Some(cudnn))]);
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
    exit(exit_code::of(failure.cause.status()))
}

/// Skips libtorch's static destructors, which are slow and would race with loader threads that are mid-batch.
fn exit(code: u8) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: `_exit` only ends the process.
    unsafe { libc::_exit(code.into()) }
}

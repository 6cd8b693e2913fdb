//! `estimate`: memory without running anything.

mod args;
mod recipe;

use orchestrate_common::error::{Error, Result};
use orchestrate_common::secrets;
use orchestrate_core::estimate::Estimate;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::host;
use orchestrate_report::estimate::EstimateReport;
use orchestrate_report::page::Page;
use orchestrate_store::Folder;

use recipe::recipe;

pub use args::EstimateArgs;

const USUAL_BATCH: u32 = 32;

pub fn run(args: &EstimateArgs) -> Result<u8> {
    let here = host::hardware(&Gpus::open());
    let report = match &args.dir {
        Some(dir) => {
            let folder = Folder::existing(dir)?;
            let (manifest, results) = folder.read()?;
            let estimate =
                Estimate::of_run(&results, args.batch.as_deref(), &here).ok_or_else(|| {
                    Error::input(
                        format!(
                            "{} has memory figures for fewer than two batch sizes",
                            folder.shown()
                        ),
                        "measure some with `orchestrate vram`",
                    )
                })?;
            EstimateReport::new(
                Some(secrets::mask(&manifest.job.describe())),
                None,
                estimate,
            )
        }
        None => {
            let (recipe, settings) = recipe(args)?;
            let estimate = Estimate::of_recipe(
                &recipe,
                args.batch.as_deref().unwrap_or(&[USUAL_BATCH]),
                &here,
            );
            EstimateReport::new(None, Some(settings), estimate)
        }
    };
    report.print(args.printing.is_json()).map(|()| 0)
}

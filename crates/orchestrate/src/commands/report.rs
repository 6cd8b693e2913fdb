//! `report`: renders a folder without taking its lock, so it works while a run goes on.

use crate::error::Result;
use crate::render::{Document, tools};
use crate::settings::ReportArgs;
use crate::store::Folder;

pub fn run(args: &ReportArgs) -> Result<u8> {
    let folder = Folder::existing(args.dir.as_deref())?;
    let (mut manifest, results) = folder.read()?;
    args.judging.apply(&mut manifest.plan);
    if manifest.plan.mode.tool().is_some() {
        return tools::print_run(&folder, &manifest, &results, args.format);
    }
    let document = Document::new(&folder, &manifest, &results, true);
    document.print(args.format)?;
    Ok(document.exit_code())
}

//! `grid`: measures every cell.

use orchestrate_common::error::Result;
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_report::Format;
use orchestrate_store::StoredRun;

use super::ranking;
use crate::settings::{Occasion, Options, RunCommand, ranges};

pub struct Grid;

impl RunCommand for Grid {
    fn own_flags(&self) -> &[&str] {
        ranking::FLAGS
    }

    fn space(&self, options: &Options, _hardware: &Hardware) -> Result<Space> {
        ranges::space(options, ranges::doubling(8, 256), (0..=8).collect())
    }

    fn print(&self, run: StoredRun, format: Format, occasion: Occasion) -> Result<bool> {
        ranking::print(run, format, occasion)
    }
}

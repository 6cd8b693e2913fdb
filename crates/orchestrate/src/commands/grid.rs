//! `grid`: measures every cell.

use clap::Arg;
use orchestrate_common::error::Result;
use orchestrate_core::cell::Space;
use orchestrate_core::hardware::Hardware;
use orchestrate_store::StoredRun;

use super::ranking;
use crate::settings::{Options, Output, RunCommand, ranges};

pub struct Grid;

impl RunCommand for Grid {
    fn own_flags(&self) -> &[&str] {
        ranking::FLAGS
    }

    fn help(&self, arg: Arg) -> Arg {
        match arg.get_id().as_str() {
            "command" => arg.help(ranking::ABOUT_COMMAND),
            "batch" => {
                arg.help("Batch sizes: 8..256 doubles; also 48,96 and 32..128:32 [default: 8..256]")
            }
            "workers" => arg.help("Loader workers: 0..8 is every whole number [default: 0..8]"),
            _ => arg,
        }
    }

    fn space(&self, options: &Options, _hardware: &Hardware) -> Result<Space> {
        ranges::space(options, ranges::doubling(8, 256), (0..=8).collect())
    }

    fn print(&self, run: StoredRun, output: Output) -> Result<bool> {
        ranking::print(run, output)
    }
}

//! The formats of a result, and the way out to stdout.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use clap::ValueEnum;
use orchestrate_common::error::{OnFile, Result, is_out_of_room};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    #[value(alias = "markdown")]
    Md,
    Html,
}

pub fn write_json(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)
}

/// A reader that has gone away is no error: the results are in the folder.
pub fn to_stdout(
    write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if is_out_of_room(&error) => Err(error).on("write", Path::new("the report")),
        _ => Ok(()),
    }
}

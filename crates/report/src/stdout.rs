//! The formats of a result, and the way out to stdout.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use clap::ValueEnum;
use orchestrate_common::error::{Error, OnFile, Result, is_out_of_room};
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

/// A reader that has gone away is no error: the results are in the folder.
pub fn to_stdout(write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
    // As a file, since `Stdout` passes over a descriptor that cannot be written to.
    let written = io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .and_then(|stdout| {
            let mut out = BufWriter::new(File::from(stdout));
            write(&mut out)?;
            out.flush()
        });
    match written {
        Err(error) if is_out_of_room(&error) => Err(error).on("write", Path::new("the report")),
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::stopped(
            format!("could not write to stdout: {error}"),
            "send it elsewhere; `orchestrate report` prints a run again",
        )),
        _ => Ok(()),
    }
}

//! `completions`: a shell's completion script.

use clap::Command;
use clap_complete::Shell;
use orchestrate_common::error::Result;
use orchestrate_report::page;

pub fn run(shell: Shell, mut cli: Command) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "orchestrate", &mut script);
    page::print(&String::from_utf8_lossy(&script)).map(|()| 0)
}

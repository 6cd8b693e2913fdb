//! `completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::error::Result;
use crate::render::page;
use crate::settings::Cli;

pub fn run(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "orchestrate", &mut script);
    page::print(&String::from_utf8_lossy(&script)).map(|()| 0)
}

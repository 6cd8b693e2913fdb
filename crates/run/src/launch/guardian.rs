//! The small process that stands between the parent and each trial.
//!
//! A parent that was killed can clean up nothing, so the guardian does. It is a subreaper: no
//! descendant can escape it, not by `setsid` and not by being orphaned. When its standard input
//! closes, or the trial's first process exits, it kills them all, waits until they are gone, and
//! writes a [`CommandExit`] to its standard output. Its standard error is the trial's output.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use orchestrate_machine::process::Tree;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::terminal;

/// Not "orchestrate", so that `pkill -9 orchestrate` leaves it to do its work.
pub const NAME: &str = "trial-guardian";
/// The first argument of a guardian that starts the command after it.
pub const RUN: &str = "--guard";
/// The first argument of a guardian that already has a child, whose pid follows.
pub const ADOPT: &str = "--guard-child";

/// How the trial's first process ended.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum CommandExit {
    Exited(i32),
    Signalled(i32),
    /// The guardian killed it, as the parent asked.
    Ended,
    NotStarted(String),
}

pub fn main_if_asked(args: &[OsString]) -> Option<ExitCode> {
    let (role, rest) = args.get(1..)?.split_first()?;
    if role != RUN && role != ADOPT {
        return None;
    }
    let _ = prctl::set_name(c"trial-guardian");
    let _ = prctl::set_child_subreaper(true);
    // A scheduler signals every process of a job. The parent answers for us all.
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
    let child = if role == RUN {
        start(rest)
    } else {
        rest.first()?.to_str()?.parse().map_err(io::Error::other)
    };
    let exit = child.map_or_else(|error| CommandExit::NotStarted(error.to_string()), watch);
    sweep();
    let _ = io::stdout().write_all(&serde_json::to_vec(&exit).unwrap_or_default());
    Some(ExitCode::SUCCESS)
}

fn start(command: &[OsString]) -> io::Result<u32> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let output = io::stderr().as_fd().try_clone_to_owned()?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .process_group(0);
    if output.is_terminal() {
        terminal::hand_over(&mut command, output);
    }
    // SAFETY: prctl is safe to call between fork and exec.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(command.spawn()?.id())
}

fn watch(child: u32) -> CommandExit {
    // If memory runs out after all, the kernel should take the trial and nothing else.
    let _ = std::fs::write(format!("/proc/{child}/oom_score_adj"), "1000");
    static ASKED: AtomicBool = AtomicBool::new(false);
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        ASKED.store(true, Ordering::SeqCst);
        Tree::new(std::process::id()).kill();
    });
    let child = Pid::from_raw(child as i32);
    loop {
        match waitpid(None, None) {
            Ok(WaitStatus::Exited(pid, code)) if pid == child => return CommandExit::Exited(code),
            Ok(WaitStatus::Signaled(pid, Signal::SIGKILL, _))
                if pid == child && ASKED.load(Ordering::SeqCst) =>
            {
                return CommandExit::Ended;
            }
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => {
                return CommandExit::Signalled(signal as i32);
            }
            Err(Errno::ECHILD) => return CommandExit::Signalled(0),
            _ => {}
        }
    }
}

/// Kills and reaps until no child is left. Only a process that is stuck in the kernel outlasts this.
fn sweep() {
    let began = Instant::now();
    let mut tree = Tree::new(std::process::id());
    let mut next_kill = began;
    while began.elapsed() < Duration::from_secs(60) {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) if Instant::now() >= next_kill => {
                tree.kill();
                next_kill = Instant::now() + Duration::from_millis(10);
            }
            Ok(WaitStatus::StillAlive) => std::thread::sleep(Duration::from_millis(1)),
            _ => {}
        }
    }
}

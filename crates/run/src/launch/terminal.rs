//! Gives a trial a terminal of its own if we have one, so that it sees what it would when run by hand.
//! What it prints there goes to its log, and what it reads is always the end of the input.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{LocalFlags, OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcsetpgrp};
use terminal_size::{Height, Width, terminal_size};
use tokio::net::unix::pipe::Receiver;

const CTRL_D: u8 = 4;

/// Our end of it.
pub struct Terminal(File);

impl Terminal {
    /// With the trial's end. `None` if we have no terminal, or the machine gives no other.
    pub fn like_ours() -> Option<(Self, OwnedFd)> {
        if !(io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal())
        {
            return None;
        }
        let (Width(columns), Height(rows)) = terminal_size().unwrap_or((Width(80), Height(24)));
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let OpenptyResult { master, slave } = openpty(&size, None).ok()?;
        for end in [&master, &slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
        }
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).ok()?;
        // The log is to hold what the trial wrote, and nothing else.
        let mut modes = tcgetattr(&slave).ok()?;
        modes.output_flags.remove(OutputFlags::OPOST);
        modes.local_flags.remove(LocalFlags::ECHO);
        tcsetattr(&slave, SetArg::TCSANOW, &modes).ok()?;
        Some((Self(master.into()), slave))
    }

    pub fn output(&self) -> io::Result<Receiver> {
        Receiver::from_file_unchecked(self.0.try_clone()?)
    }

    /// Ends one read, now or when it comes. It fails only when plenty of these are waiting.
    pub fn end_input(&self) {
        let _ = (&self.0).write(&[CTRL_D]);
    }
}

/// In a guardian whose standard error is a terminal: has `command` read from it, and run in its foreground.
/// A forked trial does the same in `forkserver/serve.py`.
pub(super) fn hand_over(command: &mut Command, terminal: OwnedFd) {
    // SAFETY: this request takes a plain number.
    if unsafe { nix::libc::ioctl(nix::libc::STDERR_FILENO, nix::libc::TIOCSCTTY, 0) } == 0 {
        let come_forward = || {
            // Asking for this from the background would stop the process.
            let stop = SigSet::from(Signal::SIGTTOU);
            stop.thread_block()?;
            tcsetpgrp(io::stderr(), getpgrp())?;
            Ok(stop.thread_unblock()?)
        };
        // SAFETY: these calls are safe between fork and exec.
        unsafe { command.pre_exec(come_forward) };
    }
    command.stdin(terminal);
}

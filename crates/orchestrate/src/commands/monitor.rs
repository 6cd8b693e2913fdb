//! `monitor`: watches the machine until it is told to stop, or while one command runs.
//!
//! The command is no trial. It keeps our streams, environment and process group, and gets no probe.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use clap::Args;
use nix::libc::SI_KERNEL;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getsid};
use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::{say, secrets};
use orchestrate_core::parse;
use orchestrate_core::text::shell_line;
use orchestrate_machine::gpu::Gpus;
use orchestrate_machine::monitor::Monitor;
use orchestrate_report::monitor::{LiveView, MonitorReport, Watched};
use orchestrate_report::page::Page;
use orchestrate_run::signals::{Interruption, Signals};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::settings::Printing;

/// Seconds between samples.
const EVERY: f64 = 0.5;
const TICK: Duration = Duration::from_millis(20);

#[derive(Debug, Args)]
pub struct MonitorArgs {
    /// End after this long: 90s or 10m [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = parse::seconds, conflicts_with = "command")]
    pub duration: Option<f64>,
    /// Write the peaks here [default: stdout; stderr with a COMMAND]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub printing: Printing,
    /// A command to watch to its end; its streams and exit code pass through
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

pub fn run(args: &MonitorArgs) -> Result<u8> {
    let output = args
        .output
        .as_ref()
        .map(|path| {
            File::create(path)
                .on("create", path)
                .map(|file| (file, path))
        })
        .transpose()?;
    let gpus = Gpus::open();
    let mut monitor = Monitor::new(&gpus);
    let (command, code) = match args.command.split_first() {
        Some((program, arguments)) => {
            let watched = watch_command(program, arguments, &mut monitor)?;
            let code = watched.exit_code;
            (Some(watched), code)
        }
        None => (None, watch_machine(&gpus, args.duration, &mut monitor)?),
    };
    let (json, to_stderr) = (args.printing.is_json(), command.is_some());
    let report = MonitorReport::new(monitor.log, gpus.why_none(), command);
    let written = match output {
        Some((mut file, path)) => file
            .write_all(console::strip_ansi_codes(&report.text(json)).as_bytes())
            .on("write", path),
        None if to_stderr => {
            let _ = std::io::stderr()
                .write_all(console::strip_ansi_codes(&report.text(json)).as_bytes());
            Ok(())
        }
        None => report.print(json),
    };
    written.map(|()| code).map_err(|error| {
        if to_stderr {
            Error {
                exit_code: code,
                ..error
            }
        } else {
            error
        }
    })
}

fn watch_machine(gpus: &Gpus, duration: Option<f64>, monitor: &mut Monitor) -> Result<u8> {
    let signals = Signals::listen(duration)?;
    if let Some(why) = gpus.why_none() {
        say::note(&format!(
            "no GPU found ({why}), so only host memory is shown"
        ));
    }
    let mut view = LiveView::new(true);
    view.show(&monitor.log);
    let code = loop {
        match signals.interruption() {
            Some(Interruption::Budget) => break 0,
            Some(Interruption::Signal(number)) => break 128 + number,
            Some(Interruption::Pause) => signals.pause_if_asked(),
            None => sleep(TICK),
        }
        if monitor.is_older_than(EVERY) {
            monitor.sample();
            view.show(&monitor.log);
        }
    };
    monitor.sample();
    Ok(code)
}

fn watch_command(
    program: &OsString,
    arguments: &[OsString],
    monitor: &mut Monitor,
) -> Result<Watched> {
    monitor.follow_children();
    let mut child = Command::new(program)
        .args(arguments)
        .spawn()
        .map_err(|cause| Error {
            message: format!("could not start `{}`: {cause}", program.display()),
            hint: "check the command after the `--`".into(),
            exit_code: if cause.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            },
        })?;
    // Only now, so that the command inherits what `nohup` or the shell had us ignore.
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2])
            .map_err(|cause| Error::system("listen for signals", &cause))?;
    let leads_session = getsid(None) == Ok(getpid());
    let mut view = LiveView::new(false);
    let status = loop {
        if let Some(status) = child
            .try_wait()
            .map_err(|cause| Error::system("wait for the command", &cause))?
        {
            break status;
        }
        // The terminal signals the command too, and a second Ctrl-C may cut its saving short. A hangup
        // is the exception: it goes to the session's leader alone.
        let for_us_alone = signals
            .pending()
            .filter(|info| info.si_code != SI_KERNEL || info.si_signo == SIGHUP && leads_session);
        for signal in for_us_alone.filter_map(|info| Signal::try_from(info.si_signo).ok()) {
            let _ = kill(Pid::from_raw(child.id() as i32), signal);
        }
        sleep(TICK);
        // A young command is looked at more often, since it may be a short one.
        if monitor.is_older_than(EVERY.min(monitor.log.seconds)) {
            monitor.sample();
            view.show(&monitor.log);
        }
    };
    monitor.sample();
    let words: Vec<String> = [program]
        .into_iter()
        .chain(arguments)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    secrets::learn(&secrets::among(&words));
    Ok(Watched {
        line: secrets::mask(&shell_line(&words)),
        exit_code: status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
        peak: monitor.children_peak(),
    })
}

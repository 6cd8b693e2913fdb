//! Starts one trial of a job, under a guardian.

mod affinity;
mod check;
mod fork_server;
pub mod guardian;
mod invocation;
mod probe_orders;
pub mod python;
mod terminal;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, Result};
use orchestrate_common::secrets;
use orchestrate_core::cell::Space;
use orchestrate_core::job::Job;
use orchestrate_core::placeholders;
use orchestrate_protocol::variables;
use orchestrate_sandbox::Protector;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tracing::debug;

use crate::install::worker;
use fork_server::ForkServer;

pub use affinity::Affinity;
pub use invocation::Invocation;
pub use terminal::Terminal;

/// How a trial's process starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// As the real run would.
    Fresh,
    /// From an interpreter that has imported torch already. Where none can, the start is fresh.
    Forked,
}

/// A job that has been checked, and all that it takes to start it.
pub struct Launcher {
    pub job: Job,
    pub affinity: Affinity,
    worker: Option<worker::Worker>,
    /// Where the probe was unpacked.
    probe: Option<PathBuf>,
    fork_server: Option<ForkServer>,
}

/// A trial under way. Dropping it ends the trial.
pub struct Running {
    pub guardian_pid: u32,
    /// The guardian ends the trial when this closes.
    pub lifeline: Option<OwnedFd>,
    /// The guardian writes a [`guardian::CommandExit`] here.
    pub exit: Receiver,
    pub output: Receiver,
    /// Where the output comes through a terminal.
    pub terminal: Option<Terminal>,
    pub forked: bool,
    /// A forked guardian is the fork server's child, not ours.
    pub guardian: Option<Child>,
}

impl Launcher {
    /// Refuses a job that no trial could run as asked.
    pub fn new(job: Job, space: &Space) -> Result<Self> {
        let worker = if job.is_worker() {
            Some(worker::find()?.ok_or_else(|| {
                let missing = worker::missing();
                Error::input(
                    format!("no command was given, and {}", missing.message),
                    missing.hint,
                )
            })?)
        } else {
            check::check(&job, space)?;
            None
        };
        Ok(Self {
            job,
            affinity: Affinity::default(),
            worker,
            probe: None,
            fork_server: None,
        })
    }

    /// A launcher of the same job, whose trials keep to this part of the machine.
    pub fn at(&self, affinity: Affinity) -> Self {
        Self {
            job: self.job.clone(),
            affinity,
            worker: self.worker.clone(),
            probe: None,
            fork_server: None,
        }
    }

    /// The version of the worker's libtorch.
    pub fn libtorch(&self) -> Option<String> {
        self.worker.as_ref()?.libtorch.clone()
    }

    pub fn unpack_probe(&mut self, run_dir: &Path) -> Result<()> {
        self.probe = (!self.job.is_worker())
            .then(|| python::unpack(run_dir))
            .transpose()?;
        Ok(())
    }

    /// The probe's folder, if the interpreter that trains must have loaded it.
    pub fn required_probe(&self) -> Option<&Path> {
        if self.job.protect && !self.job.reports_itself() {
            self.probe.as_deref()
        } else {
            None
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.job.cwd);
        self.affinity.apply(&mut command);
        if let (Some(probe), Some(first)) = (&self.probe, self.job.command.first()) {
            command.envs(python::variables_for(first, probe));
        }
        command.envs(
            self.worker
                .iter()
                .filter_map(|worker| Some(("LD_LIBRARY_PATH", worker.library_path.as_ref()?))),
        );
        command
    }

    /// Begins importing a Python script's libraries, for later trials to be forked from.
    pub fn prepare_forks(&mut self, protector: Option<&Protector>) {
        if let Some((program, arguments)) = self
            .job
            .command
            .split_first()
            .filter(|(program, _)| python::is_python(program))
        {
            let arguments: Vec<String> = arguments
                .iter()
                .map(|word| placeholders::fill(word, secrets::reveal))
                .collect();
            let mut python = self.command(program);
            let guard = match protector {
                Some(protector) if protector.needs_guard() => "divert",
                Some(_) => "kernel",
                None => "off",
            };
            python.env(variables::GUARD, guard);
            self.fork_server = ForkServer::start(python, &arguments).ok();
        }
    }

    pub fn stop_forking(&mut self) {
        self.fork_server = None;
    }

    /// Waits until a trial can be forked. The error, given once, says why none can.
    pub async fn await_forks(&mut self) -> io::Result<()> {
        let Some(server) = &mut self.fork_server else {
            return Ok(());
        };
        server
            .ready()
            .await
            .inspect_err(|_| self.fork_server = None)
    }

    pub async fn start(&mut self, invocation: &Invocation, start: Start) -> Result<Running> {
        if start == Start::Forked && self.fork_server.is_some() {
            match self.start_as(invocation, Start::Forked).await {
                Ok(running) => return Ok(running),
                Err(error) => {
                    debug!("the fork failed ({error}), so trials start fresh from now on");
                    self.stop_forking();
                }
            }
        }
        self.start_as(invocation, Start::Fresh)
            .await
            .map_err(|cause| Error::system("start a trial", &cause))
    }

    async fn start_as(&mut self, invocation: &Invocation, start: Start) -> io::Result<Running> {
        let ((their_lifeline, lifeline), (exit, their_exit)) = (io::pipe()?, io::pipe()?);
        let (terminal, output, their_output) = match Terminal::like_ours() {
            Some((terminal, theirs)) => {
                let output = terminal.output()?;
                (Some(terminal), output, theirs)
            }
            None => {
                let (ours, theirs) = io::pipe()?;
                (None, Receiver::from_owned_fd(ours.into())?, theirs.into())
            }
        };
        let streams: [OwnedFd; 3] = [their_lifeline.into(), their_exit.into(), their_output];
        let (guardian_pid, guardian) = match (start, &mut self.fork_server) {
            (Start::Forked, Some(server)) => (server.fork(invocation, &streams).await?, None),
            _ => {
                // This path still leads to us if the binary is replaced during the night.
                let mut command = self.command("/proc/self/exe");
                let [stdin, stdout, stderr] = streams;
                command
                    .arg0(guardian::NAME)
                    .arg(guardian::RUN)
                    .args(&invocation.command)
                    .envs(&invocation.env);
                command.stdin(stdin).stdout(stdout).stderr(stderr);
                // In a session of its own, a trial hears neither Ctrl-C nor a closing terminal.
                // SAFETY: setsid is safe to call between fork and exec.
                unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
                invocation
                    .entrance
                    .admit(command.as_std_mut(), &self.job.cwd)?;
                let child = command.spawn()?;
                (child.id().unwrap_or_default(), Some(child))
            }
        };
        Ok(Running {
            guardian_pid,
            lifeline: Some(lifeline.into()),
            exit: Receiver::from_owned_fd(exit.into())?,
            output,
            terminal,
            forked: start == Start::Forked,
            guardian,
        })
    }
}

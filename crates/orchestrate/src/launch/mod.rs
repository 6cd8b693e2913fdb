//! Starts one trial of a job, under a guardian.

mod fork_server;
pub mod guardian;
mod invocation;
mod job;
pub mod placeholders;
pub mod python;
mod seat;
pub mod secrets;
pub mod sources;
pub mod worker;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use fork_server::ForkServer;
pub use invocation::{Invocation, loader_option};
pub use job::{Job, shell_line, variable};
use orchestrate_core::cell::Space;
use orchestrate_core::trial::{Cause, Facts, Outcome};
pub use seat::Seat;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};

use crate::error::{Error, Result};

/// `folder`, and then whatever the variable holds now.
fn prepended(variable: &str, folder: &Path) -> OsString {
    let mut value = folder.as_os_str().to_owned();
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        value.extend([":".as_ref(), rest.as_os_str()]);
    }
    value
}

/// A job that has been checked, and all that it takes to start it.
pub struct Launcher {
    pub job: Job,
    pub seat: Seat,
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
    pub farewell: Receiver,
    pub output: Receiver,
    pub forked: bool,
    /// A forked guardian is the fork server's child, not ours.
    pub guardian: Option<Child>,
}

impl Launcher {
    /// Refuses a job that no trial could run as asked.
    pub fn new(job: Job, space: &Space) -> Result<Self> {
        let worker = job.is_worker().then(worker::find).transpose()?;
        if !job.is_worker() {
            invocation::check(&job, space)?;
        }
        Ok(Self {
            job,
            seat: Seat::default(),
            worker,
            probe: None,
            fork_server: None,
        })
    }

    /// A launcher of the same job, whose trials keep to this seat.
    pub fn at(&self, seat: Seat) -> Self {
        Self {
            job: self.job.clone(),
            seat,
            worker: self.worker.clone(),
            probe: None,
            fork_server: None,
        }
    }

    pub fn unpack_probe(&mut self, run_dir: &Path) -> Result<()> {
        self.probe = (!self.job.is_worker())
            .then(|| python::unpack(run_dir))
            .transpose()?;
        Ok(())
    }

    /// The probe's folder, if every interpreter of a trial must have loaded it.
    pub fn required_probe(&self) -> Option<&Path> {
        self.probe.as_deref().filter(|_| self.job.protect)
    }

    /// In a script with no DataLoader the probe can set nothing, so values that the command does not take have no effect.
    pub fn account_for_missing_loader(&self, facts: &Facts, outcome: &mut Outcome) {
        if !self.job.lacks_loader(facts) {
            return;
        }
        outcome.really_ran(None, (!self.job.takes("workers")).then_some(0));
        if !self.job.takes("batch") && outcome.succeeded() {
            outcome.fail(
                Cause::BadConfig,
                "no DataLoader fed the training steps, so the batch size could not be set".into(),
            );
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.job.cwd);
        self.seat.apply(&mut command);
        if let Some(probe) = &self.probe {
            // Trials end by SIGKILL, which would lose whatever output is still buffered.
            command
                .env("PYTHONPATH", prepended("PYTHONPATH", probe))
                .env("PYTHONUNBUFFERED", "1");
        }
        command.envs(
            self.worker
                .iter()
                .filter_map(|worker| Some(("LD_LIBRARY_PATH", worker.library_path.as_ref()?))),
        );
        command
    }

    /// Begins importing a Python script's libraries, for later trials to be forked from.
    pub fn prepare_forks(&mut self) {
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
            python.envs((!self.job.protect).then_some(("ORCHESTRATE_UNPROTECTED", "1")));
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

    pub async fn start(&mut self, invocation: &Invocation, may_fork: bool) -> Result<Running> {
        if may_fork && self.fork_server.is_some() {
            match self.start_as(invocation, true).await {
                Ok(running) => return Ok(running),
                Err(_) => self.stop_forking(),
            }
        }
        self.start_as(invocation, false)
            .await
            .map_err(|cause| Error::system("start a trial", &cause))
    }

    async fn start_as(&mut self, invocation: &Invocation, forked: bool) -> io::Result<Running> {
        let ((their_lifeline, lifeline), (farewell, their_farewell), (output, their_output)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let streams: [OwnedFd; 3] = [
            their_lifeline.into(),
            their_farewell.into(),
            their_output.into(),
        ];
        let (guardian_pid, guardian) = match self.fork_server.as_mut().filter(|_| forked) {
            Some(server) => (
                server
                    .fork(&invocation.command[1..], &invocation.env, &streams)
                    .await?,
                None,
            ),
            None => {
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
                let child = command.spawn()?;
                (child.id().unwrap_or_default(), Some(child))
            }
        };
        let (farewell, output) = (
            Receiver::from_owned_fd(farewell.into())?,
            Receiver::from_owned_fd(output.into())?,
        );
        Ok(Running {
            guardian_pid,
            lifeline: Some(lifeline.into()),
            farewell,
            output,
            forked,
            guardian,
        })
    }
}

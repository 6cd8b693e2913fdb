//! Talks to the interpreter that has already imported torch, and forks a trial on request.
//! `python/probe/orchestrate_probe/forkserver` is the other end.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use orchestrate_sandbox::Door;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::{Invocation, guardian};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Reply {
    ready: bool,
    reason: Option<String>,
    pid: Option<u32>,
}

pub struct ForkServer {
    socket: BufReader<UnixStream>,
    is_ready: bool,
    _process: Child,
}

impl ForkServer {
    /// Returns at once. The imports go on in the background.
    pub fn start(mut python: Command, arguments: &[String]) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        python
            .args(["-m", "orchestrate_probe.forkserver"])
            .args(arguments);
        python
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        // SAFETY: setsid and prctl are safe to call between fork and exec.
        unsafe {
            python.pre_exec(|| {
                Ok(nix::unistd::setsid().and_then(|_| prctl::set_pdeathsig(Signal::SIGKILL))?)
            })
        };
        Ok(Self {
            _process: python.spawn()?,
            socket: BufReader::new(UnixStream::from_std(ours)?),
            is_ready: false,
        })
    }

    async fn reply(&mut self, patience: Duration) -> io::Result<Reply> {
        let mut line = String::new();
        tokio::time::timeout(patience, self.socket.read_line(&mut line)).await??;
        serde_json::from_str(&line).map_err(|_| io::Error::other("the importing interpreter ended"))
    }

    /// Waits for the imports. The error says why this job cannot be forked.
    pub async fn ready(&mut self) -> io::Result<()> {
        if !self.is_ready {
            let reply = self.reply(Duration::from_secs(600)).await?;
            self.is_ready = reply.ready;
            if !reply.ready {
                return Err(io::Error::other(reply.reason.unwrap_or_default()));
            }
        }
        Ok(())
    }

    /// Starts a trial under a guardian with these three standard streams, and returns the guardian's pid.
    pub async fn fork(
        &mut self,
        invocation: &Invocation,
        streams: &[OwnedFd; 3],
    ) -> io::Result<u32> {
        let guardian = [
            format!("/proc/{}/exe", std::process::id()),
            guardian::ADOPT.into(),
        ];
        let (arguments, env) = (&invocation.command[1..], &invocation.env);
        let (doors, keys): (Vec<Door>, Vec<i32>) = invocation
            .entrance
            .0
            .iter()
            .map(|(door, key)| (door, key.as_raw_fd()))
            .unzip();
        let request = format!(
            "{}\n",
            serde_json::json!({ "argv": arguments, "env": env, "guardian": guardian, "doors": doors })
        );
        let descriptors = [&streams.each_ref().map(AsRawFd::as_raw_fd)[..], &keys].concat();
        let socket = self.socket.get_mut();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        let sent = sendmsg::<()>(
            socket.as_raw_fd(),
            &[IoSlice::new(request.as_bytes())],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        socket.write_all(&request.as_bytes()[sent..]).await?;
        self.reply(Duration::from_secs(30))
            .await?
            .pid
            .ok_or_else(|| io::Error::other("the fork failed"))
    }
}

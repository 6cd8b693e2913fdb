//! How a process gets into a sandbox. The fork server's `entrance.py` takes the same steps.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl;
use nix::unistd::chdir;
use serde::Serialize;

/// What a descriptor stands for.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Door {
    UserNamespace,
    MountNamespace,
    Landlock,
}

/// The doors to go through, in order. With none, the kernel protects nothing.
#[derive(Clone, Debug, Default)]
pub struct Entrance(pub Vec<(Door, Arc<OwnedFd>)>);

impl Entrance {
    /// Makes the command start inside, in `cwd`, or not at all. All that it starts stays inside.
    pub fn admit(&self, command: &mut Command, cwd: &Path) -> io::Result<()> {
        let (doors, cwd) = (self.0.clone(), CString::new(cwd.as_os_str().as_bytes())?);
        let enter = move || {
            for (door, descriptor) in &doors {
                match door {
                    Door::UserNamespace => setns(descriptor, CloneFlags::CLONE_NEWUSER)?,
                    Door::MountNamespace => setns(descriptor, CloneFlags::CLONE_NEWNS)?,
                    Door::Landlock => restrict(descriptor)?,
                }
            }
            Ok(chdir(cwd.as_c_str())?)
        };
        // SAFETY: the closure only makes system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }

    /// Mounts `copy` over `file` for the processes inside, which nothing outside can see. Both paths are as
    /// those processes name them. It fails where they have no mount namespace of their own.
    pub fn cover(&self, file: &Path, copy: &Path) -> io::Result<()> {
        let mut doors = self.0.iter();
        if !doors.any(|(door, _)| matches!(door, Door::MountNamespace)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let name = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (file, copy, none) = (name(file)?, name(copy)?, None::<&str>);
        let bind = move || Ok(mount(Some(&*copy), &*file, none, MsFlags::MS_BIND, none)?);
        // Only a new process can go in. What it runs afterwards is of no account.
        let mut command = Command::new("/proc/self/exe");
        command.arg("--version").stdout(Stdio::null());
        self.admit(&mut command, Path::new("/"))?;
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(bind) };
        command.status().map(drop)
    }
}

fn restrict(ruleset: &OwnedFd) -> nix::Result<()> {
    prctl::set_no_new_privs()?;
    // SAFETY: the call takes two integers.
    let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
    Errno::result(result).map(drop)
}

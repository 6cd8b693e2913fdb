//! One writer for each folder. The lock is the kernel's, so a crash leaves nobody blocked.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_common::say;
use orchestrate_core::text;

use crate::names::LOCK;

#[derive(Debug)]
pub struct Lock {
    _file: File,
}

impl Lock {
    pub(super) fn take(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK);
        // On NFS, an exclusive lock needs a file that is open for writing.
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .on("open", &path)?;
        // A holder that has just been killed needs a moment to let go.
        let mut waits = 0..20;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if waits.next().is_some() => {
                    std::thread::sleep(Duration::from_millis(25))
                }
                Err(TryLockError::WouldBlock) => {
                    let holder = text::plain(&std::fs::read_to_string(&path).unwrap_or_default());
                    let hint = "wait for it or stop it, watch it with `orchestrate report`, or choose another folder with --out";
                    return Err(Error::input(
                        format!(
                            "{} is in use by another orchestrate: {holder}",
                            folder.display()
                        ),
                        hint,
                    ));
                }
                Err(TryLockError::Error(cause)) => {
                    say::warning(&format!(
                        "this file system has no locks ({cause}), so do not start a second run in the same folder"
                    ));
                    break;
                }
            }
        }
        let host = nix::unistd::gethostname().unwrap_or_default();
        let user = std::env::var("USER").map_or(String::new(), |user| format!(", user {user}"));
        let holder = format!(
            "pid {} on {}{user}, since {:.0}\n",
            std::process::id(),
            host.display(),
            jiff::Timestamp::now()
        );
        file.set_len(0)
            .and_then(|()| file.write_all(holder.as_bytes()))
            .on("write", &path)?;
        Ok(Self { _file: file })
    }
}

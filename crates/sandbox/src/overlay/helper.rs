//! The short-lived process that makes a namespace, and the parent's side of the talk with it.
//!
//! Only a process with one thread can make a user namespace, so this program starts itself again. The helper
//! unshares and answers. The parent maps the ids and sends the plan. The helper builds the view and answers.
//! The parent opens the namespaces, which then last as long as its descriptors or a process inside.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::plan::{Built, Plan};
use super::view;
use crate::entrance::{Door, Entrance};

const BUILD: &str = "--sandbox-build";
const REHEARSE: &str = "--sandbox-rehearse";
const AS_USER: &str = "user";
/// A mount whose server is gone never answers.
const PATIENCE: Duration = Duration::from_secs(30);

/// The step at which making a view failed.
#[derive(Debug)]
pub enum Failure {
    Namespace(io::Error),
    Mount(io::Error),
}

/// Any program that opens sandboxes calls this first in its `main`.
pub fn main_if_asked(args: &[OsString]) -> Option<ExitCode> {
    let result = match args {
        [_, role, how] if role == BUILD => serve(how == AS_USER),
        [_, role, folder] if role == REHEARSE => replace_folder(Path::new(folder)),
        _ => return None,
    };
    let code = result.map_or_else(|error| errno(&error), |()| 0);
    Some(ExitCode::from(code as u8))
}

fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(Errno::EINVAL as i32)
}

fn myself(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    // In a group of its own, it does not hear Ctrl-C.
    command.arg0("trial-sandbox").arg(role).process_group(0);
    command.stderr(Stdio::null());
    command
}

fn serve(as_user: bool) -> io::Result<()> {
    let mut flags = CloneFlags::CLONE_NEWNS;
    flags.set(CloneFlags::CLONE_NEWUSER, as_user);
    let unshared = unshare(flags);
    send(io::stdout(), &unshared.map_err(|errno| errno as i32))?;
    unshared?;
    let built = view::build(&receive(&mut io::stdin().lock())?);
    send(io::stdout(), &built.map_err(|error| errno(&error)))?;
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

pub fn build(plan: &Plan) -> Result<(Entrance, Built), Failure> {
    let as_user = plan.flavour.user_namespace;
    let start = || {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let helper = myself(BUILD)
            .arg(if as_user { AS_USER } else { "plain" })
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .spawn()?;
        Ok((helper, BufReader::new(ours)))
    };
    let (mut helper, mut talk) = start().map_err(Failure::Namespace)?;
    let process = Path::new("/proc").join(helper.id().to_string());
    let result = answer::<()>(&mut talk)
        .and_then(|()| if as_user { map_ids(&process) } else { Ok(()) })
        .map_err(Failure::Namespace)
        .and_then(|()| order(&mut talk, plan, &process).map_err(Failure::Mount));
    let _ = helper.kill();
    let _ = helper.wait();
    result
}

fn order(
    talk: &mut BufReader<UnixStream>,
    plan: &Plan,
    process: &Path,
) -> io::Result<(Entrance, Built)> {
    send(talk.get_ref(), plan)?;
    let built = answer(talk)?;
    let open = |name| File::open(process.join(name)).map(|file| Arc::new(file.into()));
    let mut doors = vec![(Door::MountNamespace, open("ns/mnt")?)];
    if plan.flavour.user_namespace {
        doors.insert(0, (Door::UserNamespace, open("ns/user")?));
    }
    Ok((Entrance(doors), built))
}

/// Every id keeps its number. Root may map all that it knows, and anyone else only their own.
fn map_ids(process: &Path) -> io::Result<()> {
    let maps = [
        ("uid_map", geteuid().as_raw()),
        ("gid_map", getegid().as_raw()),
    ];
    for (map, own) in maps {
        let known = fs::read_to_string(Path::new("/proc/self").join(map))?;
        let all: String = known
            .lines()
            .filter_map(|line| {
                let mut fields = line.split_whitespace();
                let (first, count) = (fields.next()?, fields.last()?);
                Some(format!("{first} {first} {count}\n"))
            })
            .collect();
        if fs::write(process.join(map), all).is_err() {
            let _ = fs::write(process.join("setgroups"), "deny");
            fs::write(process.join(map), format!("{own} {own} 1"))?;
        }
    }
    Ok(())
}

/// Has a process inside remove a folder and make it anew, which is where a poor overlay fails.
pub fn rehearse(entrance: &Entrance, folder: &Path) -> io::Result<()> {
    let mut command = myself(REHEARSE);
    entrance.admit(command.arg(folder), Path::new("/"))?;
    match command.status()?.code() {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(
            code.unwrap_or(Errno::EINTR as i32),
        )),
    }
}

fn replace_folder(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder)?;
    fs::create_dir(folder)?;
    // This fails if the old content shows again.
    fs::remove_dir(folder)
}

fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    writeln!(to, "{}", serde_json::to_string(message)?)
}

fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn answer<T: DeserializeOwned>(talk: &mut impl BufRead) -> io::Result<T> {
    receive::<Result<T, i32>>(talk)?.map_err(io::Error::from_raw_os_error)
}

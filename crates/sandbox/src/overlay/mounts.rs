//! Reads the mount table, and makes single mounts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::{FsFlags, statvfs};

const NONE: Option<&str> = None;

/// The type of the file system at each mount point.
pub struct Table(BTreeMap<PathBuf, String>);

impl Table {
    pub fn read() -> io::Result<Self> {
        fs::read("/proc/self/mounts").map(|text| Self::parse(&text))
    }

    fn parse(text: &[u8]) -> Self {
        let entry = |line: &[u8]| {
            let mut fields = line.split(|&byte| byte == b' ').skip(1);
            let point = unescape(fields.next()?);
            Some((point, String::from_utf8_lossy(fields.next()?).into_owned()))
        };
        Self(
            text.split(|&byte| byte == b'\n')
                .filter_map(entry)
                .collect(),
        )
    }

    pub fn kind(&self, point: &Path) -> &str {
        self.0.get(point).map_or("", String::as_str)
    }

    /// The mount points below `folder` that have no other between them and it.
    pub fn next_below(&self, folder: &Path) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = Vec::new();
        for point in self.0.keys() {
            let is_deeper = found.last().is_some_and(|last| point.starts_with(last));
            if point != folder && point.starts_with(folder) && !is_deeper {
                found.push(point.clone());
            }
        }
        found
    }
}

/// The kernel writes white space and backslashes as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |sum, digit| sum << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

pub fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|stat| stat.flags().contains(FsFlags::ST_RDONLY))
}

pub fn set_propagation(point: &Path, flags: MsFlags) -> io::Result<()> {
    Ok(mount(NONE, point, NONE, flags, NONE)?)
}

/// Shows `source`, and all that is mounted below it, at `target`.
pub fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    Ok(mount(Some(source), target, NONE, flags, NONE)?)
}

/// What is mounted below `source` stays as it is.
pub fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    bind(source, target)?;
    // A user namespace may not drop these. The two sets of flags give them the same bits.
    let locked = FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC;
    let kept = MsFlags::from_bits_truncate((statvfs(target)?.flags() & locked).bits());
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | kept;
    Ok(mount(NONE, target, NONE, flags, NONE)?)
}

/// `folders` are the lower, the upper and the work folder.
pub fn overlay(folders: [&Path; 3], target: &Path, options: &str) -> io::Result<()> {
    // They are named by descriptor, as a path may hold the commas and colons that separate options.
    let open = |path| {
        File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path)
    };
    let opened = [open(folders[0])?, open(folders[1])?, open(folders[2])?];
    let [lower, upper, work] = opened
        .each_ref()
        .map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
    let data = format!("lowerdir={lower},upperdir={upper},workdir={work},{options}");
    let kind = Some("overlay");
    Ok(mount(
        kind,
        target,
        kind,
        MsFlags::empty(),
        Some(data.as_str()),
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_nearest_mounts_below_a_folder() {
        let table = Table::parse(
            b"a / ext4 rw\nb /mnt/my\\040disk nfs rw\nc /mnt/a/b xfs rw\nd /mnt/a-z xfs rw\ne /mnt/a xfs rw\n",
        );
        let expected = ["/mnt/a", "/mnt/a-z", "/mnt/my disk"].map(PathBuf::from);
        assert_eq!(table.next_below(Path::new("/")), expected);
        assert_eq!(table.kind(&expected[2]), "nfs");
        assert!(table.next_below(Path::new("/mnt/a/b")).is_empty());
    }
}

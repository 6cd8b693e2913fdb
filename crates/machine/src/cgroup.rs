//! The memory limits and counters of this process's cgroup, in either version.

use std::path::{Path, PathBuf};

use crate::{MIB, field, read};

struct FileNames {
    limit: &'static str,
    usage: &'static str,
    cache: [&'static str; 2],
    events: &'static str,
}

const V1: FileNames = FileNames {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
    events: "memory.oom_control",
};
const V2: FileNames = FileNames {
    limit: "memory.max",
    usage: "memory.current",
    cache: ["inactive_file", "active_file"],
    events: "memory.events",
};

pub struct Cgroup {
    /// Our own folder and those above it. In a container, only the upper ones may exist.
    folders: Vec<PathBuf>,
    names: FileNames,
}

impl Cgroup {
    pub fn own() -> Option<Self> {
        Self::under(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup")?)
    }

    fn under(mount: &Path, membership: &str) -> Option<Self> {
        let path_for = |controller: &str| {
            membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers
                    .split(',')
                    .any(|name| name == controller)
                    .then(|| path.trim_start_matches('/'))
            })
        };
        let (root, path, names) = match path_for("memory") {
            Some(path) => (mount.join("memory"), path, V1),
            None => (mount.to_owned(), path_for("")?, V2),
        };
        let own = root.join(path);
        let inside = own.ancestors().take_while(|up| up.starts_with(&root));
        let folders = inside.map(Path::to_owned).collect();
        Some(Self { folders, names })
    }

    fn mb(folder: &Path, file: &str) -> Option<f64> {
        Some(read(folder.join(file))?.trim().parse::<f64>().ok()? / MIB)
    }

    pub fn limit_mb(&self) -> Option<f64> {
        self.folders
            .iter()
            .filter_map(|folder| Self::mb(folder, self.names.limit))
            .reduce(f64::min)
    }

    /// The page cache counts as free, since the kernel gives it up before it kills.
    pub fn free_mb(&self) -> Option<f64> {
        let free = |folder: &PathBuf| {
            let stat = read(folder.join("memory.stat")).unwrap_or_default();
            let cache = self.names.cache.map(|key| field(&stat, key).unwrap_or(0.0));
            let used = Self::mb(folder, self.names.usage)? - cache.iter().sum::<f64>() / MIB;
            Some(Self::mb(folder, self.names.limit)? - used)
        };
        self.folders.iter().filter_map(free).reduce(f64::min)
    }

    pub fn oom_kills(&self) -> Option<f64> {
        self.folders
            .iter()
            .find_map(|folder| field(&read(folder.join(self.names.events))?, "oom_kill"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn a_limit_further_up_binds_and_cache_is_free() {
        let root = mount(&[
            ("job/memory.max", "1073741824\n"),
            ("job/memory.current", "536870912\n"),
            ("job/memory.stat", "anon 1\ninactive_file 268435456\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.events", "oom 5\noom_kill 2\n"),
        ]);
        let cgroup = Cgroup::under(root.path(), "0::/job/step\n").unwrap();
        assert_eq!(
            (cgroup.limit_mb(), cgroup.free_mb(), cgroup.oom_kills()),
            (Some(1024.0), Some(768.0), Some(2.0))
        );
    }

    #[test]
    fn version_one_is_found_at_the_root_of_a_container() {
        let root = mount(&[
            ("memory/memory.limit_in_bytes", "2097152"),
            (
                "memory/memory.oom_control",
                "oom_kill_disable 0\noom_kill 7",
            ),
        ]);
        let cgroup = Cgroup::under(root.path(), "4:memory:/docker/abc\n0::/\n").unwrap();
        assert_eq!(
            (cgroup.limit_mb(), cgroup.oom_kills()),
            (Some(2.0), Some(7.0))
        );
    }
}

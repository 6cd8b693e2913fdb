//! The scripts and config files behind a command: those that it names, those that its shell
//! wrappers name, and the local modules that its Python imports.

mod references;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use orchestrate_common::files::digest;
use orchestrate_core::job::Job;
use orchestrate_protocol::variables;

pub use references::is_config;

const MAX_FILES: usize = 300;
/// A larger file is known by its size alone.
const MAX_BYTES: u64 = 4 * 1024 * 1024;

#[derive(Debug, Default)]
pub struct Sources {
    /// A digest for each path, which is relative to the job's folder where it lies within it.
    pub digests: BTreeMap<String, String>,
    /// The `ORCHESTRATE_…` variables that the command or its code names.
    pub variables: BTreeSet<String>,
}

impl Sources {
    pub fn of(job: &Job) -> Self {
        let mut sources = Self::default();
        sources.note_variables(&job.command.join(" "));
        let mut queue = references::of_job(job);
        let mut next = 0;
        while sources.digests.len() < MAX_FILES
            && let Some(path) = queue.get(next)
        {
            next += 1;
            let path: PathBuf = path.components().collect();
            let name = path
                .strip_prefix(&job.cwd)
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned();
            let Some(size) = path
                .metadata()
                .ok()
                .filter(|meta| meta.is_file() && !sources.digests.contains_key(&name))
                .map(|meta| meta.len())
            else {
                continue;
            };
            let bytes = if size <= MAX_BYTES {
                std::fs::read(&path).unwrap_or_default()
            } else {
                size.to_string().into_bytes()
            };
            sources.digests.insert(name, digest(&bytes));
            let Ok(text) = str::from_utf8(&bytes) else {
                continue;
            };
            sources.note_variables(text);
            queue.extend(references::of_file(&path, text, &job.cwd));
        }
        sources
    }

    fn note_variables(&mut self, text: &str) {
        let name_at = |(at, _): (usize, &str)| {
            text[at..]
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
                .map(str::to_owned)
        };
        self.variables
            .extend(text.match_indices(variables::PREFIX).filter_map(name_at));
    }
}

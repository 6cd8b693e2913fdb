//! The files by which the submitter and the jobs of one array talk: `slurm/N/` in the run folder.
//! The submitter writes the order before it submits. A job writes only its own log and receipt.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use orchestrate_common::error::{Error, OnFile, Result};
use orchestrate_core::cell::Cell;
use orchestrate_core::hardware::Hardware;
use orchestrate_store::{Folder, Manifest, write_json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::options::RunOptions;

const ORDER: &str = "order.json";
const WITHDRAWN: &str = "withdrawn";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Describe the node that a job with these flags gets.
    Survey {
        flags: Vec<String>,
    },
    Trials(Box<Work>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Work {
    pub manifest: Manifest,
    pub options: RunOptions,
    /// The cells of each job. With none, there is one job, and it runs alone whatever the search asks for.
    #[serde(rename = "hands")]
    pub cells_by_job: Vec<Vec<Cell>>,
}

/// How a job ended. One that was killed leaves none.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    Surveyed(Box<Hardware>),
    Done,
    /// Slurm may yet start it again.
    Interrupted,
    /// Its node is not like the run's others, so it measured nothing.
    Unlike {
        node: String,
        has: String,
    },
    Failed(Error),
}

#[derive(Clone, Debug)]
pub struct Round {
    pub path: PathBuf,
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl Order {
    pub fn jobs(&self) -> usize {
        match self {
            Self::Survey { .. } => 1,
            Self::Trials(work) => work.cells_by_job.len().max(1),
        }
    }

    /// Leaves out half of the jobs. False if there is only one.
    pub fn halve(&mut self) -> bool {
        let jobs = self.jobs();
        if let Self::Trials(work) = self {
            work.cells_by_job.truncate(jobs.div_ceil(2));
        }
        self.jobs() < jobs
    }
}

impl Round {
    fn numbered(folder: &Folder, number: u32) -> Self {
        Self {
            path: folder.path.join("slurm").join(number.to_string()),
        }
    }

    fn numbers(folder: &Folder) -> Vec<u32> {
        let entries = fs::read_dir(folder.path.join("slurm"))
            .into_iter()
            .flatten()
            .flatten();
        let mut numbers: Vec<u32> = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn latest_first(folder: &Folder) -> impl Iterator<Item = Self> {
        Self::numbers(folder)
            .into_iter()
            .rev()
            .map(|number| Self::numbered(folder, number))
    }

    pub fn create(folder: &Folder, order: &Order) -> Result<Self> {
        let round = Self::numbered(
            folder,
            Self::numbers(folder).last().map_or(1, |last| last + 1),
        );
        fs::create_dir_all(&round.path).on("create", &round.path)?;
        write_json(&round.path.join(ORDER), order).map(|()| round)
    }

    pub fn folder(&self) -> Folder {
        Folder {
            path: self
                .path
                .ancestors()
                .nth(2)
                .unwrap_or(&self.path)
                .to_owned(),
        }
    }

    pub fn order(&self) -> Result<Order> {
        let path = self.path.join(ORDER);
        read(&path).ok_or_else(|| {
            Error::input(
                format!("{} cannot be read", path.display()),
                "keep the run folder on a file system that the compute nodes share",
            )
        })
    }

    pub fn log(&self, task: impl std::fmt::Display) -> PathBuf {
        self.path.join(format!("{task}.log"))
    }

    /// NFS remembers for a while that a file was missing, so none is opened until a listing shows it.
    fn listing(&self) -> BTreeSet<String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name().into_string());
        names.flatten().collect()
    }

    /// Those that are in, of the tasks that are `wanted`.
    pub fn receipts(&self, wanted: impl Fn(usize) -> bool) -> Vec<(usize, Receipt)> {
        let receipt = |name: &String| {
            let task = name.strip_suffix(".json")?.parse().ok();
            Some((task.filter(|&it| wanted(it))?, read(&self.path.join(name))?))
        };
        self.listing().iter().filter_map(receipt).collect()
    }

    /// Whether any job has begun.
    pub fn has_begun(&self) -> bool {
        self.listing().iter().any(|name| name.ends_with(".log"))
    }

    /// Tells jobs that may yet turn up that the round has been given up.
    pub fn withdraw(&self) -> Result<()> {
        write_json(&self.path.join(WITHDRAWN), &())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.listing().contains(WITHDRAWN)
    }

    /// For a round that has no jobs, and never will.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    pub fn save_receipt(&self, task: usize, receipt: &Receipt) -> Result<()> {
        write_json(&self.path.join(format!("{task}.json")), receipt)
    }
}

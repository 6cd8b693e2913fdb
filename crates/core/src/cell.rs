//! A cell is one value for each axis. A space is every cell that a run may try.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Values of the axes beyond batch and workers, by name.
pub type Axes = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub batch_size: u32,
    pub num_workers: u32,
    #[serde(default, skip_serializing_if = "Axes::is_empty")]
    pub axes: Axes,
}

impl Cell {
    pub fn new(batch_size: u32, num_workers: u32) -> Self {
        Self {
            batch_size,
            num_workers,
            axes: Axes::new(),
        }
    }

    pub fn with_batch(&self, batch_size: u32) -> Self {
        Self {
            batch_size,
            ..self.clone()
        }
    }

    pub fn with_workers(&self, num_workers: u32) -> Self {
        Self {
            num_workers,
            ..self.clone()
        }
    }
}

/// The extra axes as `name=value` pairs.
pub fn describe_axes(axes: &Axes) -> String {
    axes.iter()
        .map(|(name, value)| format!("{name}={value}"))
        .join(", ")
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "batch {}, {}",
            self.batch_size,
            crate::text::count(self.num_workers, "worker")
        )?;
        if !self.axes.is_empty() {
            write!(f, ", {}", describe_axes(&self.axes))?;
        }
        Ok(())
    }
}

/// The values of each axis. `batch` and `workers` are sorted, distinct and not empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Space {
    pub batch: Vec<u32>,
    pub workers: Vec<u32>,
    #[serde(default)]
    pub axes: BTreeMap<String, Vec<String>>,
}

impl Space {
    pub fn size(&self) -> usize {
        let plane = self.batch.len().saturating_mul(self.workers.len());
        self.axes
            .values()
            .fold(plane, |size, values| size.saturating_mul(values.len()))
    }

    /// Every combination of the extra axes: one for each batch × workers plane.
    pub fn planes(&self) -> Vec<Axes> {
        self.axes
            .iter()
            .fold(vec![Axes::new()], |planes, (name, values)| {
                let extend = |plane: &Axes, value: &String| {
                    let mut plane = plane.clone();
                    plane.insert(name.clone(), value.clone());
                    plane
                };
                planes
                    .iter()
                    .flat_map(|plane| values.iter().map(move |value| extend(plane, value)))
                    .collect()
            })
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell> + '_ {
        self.planes().into_iter().flat_map(move |axes| {
            let plane = self
                .batch
                .iter()
                .flat_map(|&b| self.workers.iter().map(move |&w| (b, w)));
            plane.map(move |(batch_size, num_workers)| Cell {
                batch_size,
                num_workers,
                axes: axes.clone(),
            })
        })
    }

    pub fn contains(&self, cell: &Cell) -> bool {
        self.batch.binary_search(&cell.batch_size).is_ok()
            && self.workers.binary_search(&cell.num_workers).is_ok()
            && self.axes.len() == cell.axes.len()
            && cell
                .axes
                .iter()
                .all(|(name, value)| self.axes.get(name).is_some_and(|all| all.contains(value)))
    }
}

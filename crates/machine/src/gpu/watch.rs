//! Follows one GPU through one trial, and tells the trial's part from its neighbours'.

use std::collections::BTreeSet;

use orchestrate_core::hardware::Gpu;
use orchestrate_core::outcome::VramSource;
use orchestrate_core::sampled::GpuUse;
use orchestrate_core::text;

use super::{Process, Reading};

/// Less than this many MiB is the driver's bookkeeping.
const TRIFLE_MB: f64 = 64.0;

#[derive(Debug)]
pub struct Watch {
    pub gpu: Gpu,
    before: Reading,
    /// The peak of the trial's own processes, once NVML has shown them with a size.
    own_mb: Option<f64>,
    growth_mb: f64,
    /// Processes that came during the trial and are not known as its own.
    newcomers: BTreeSet<u32>,
    /// Those of them that are visible from here, and so cannot be ours under a host's pid.
    has_local_newcomer: bool,
    others_mb: f64,
    busy_neighbour: Option<u32>,
    samples: u32,
    throttled: u32,
}

impl Watch {
    pub fn new(gpu: Gpu, before: Reading) -> Self {
        Self {
            gpu,
            before,
            own_mb: None,
            growth_mb: 0.0,
            newcomers: BTreeSet::new(),
            has_local_newcomer: false,
            others_mb: 0.0,
            busy_neighbour: None,
            samples: 0,
            throttled: 0,
        }
    }

    fn was_there_before(&self, pid: u32) -> bool {
        self.before
            .processes
            .iter()
            .any(|process| process.pid == pid)
    }

    pub fn has_old_neighbour(&self) -> bool {
        !self.before.processes.is_empty()
    }

    /// Takes a reading, and returns the trial's memory in it.
    pub fn see(
        &mut self,
        now: &Reading,
        busy_pids: &[u32],
        is_training: bool,
        is_ours: impl Fn(u32) -> bool,
    ) -> Option<f64> {
        let (ours, others): (Vec<&Process>, Vec<&Process>) = now
            .processes
            .iter()
            .partition(|process| is_ours(process.pid));
        let total = |processes: &[&Process]| {
            processes
                .iter()
                .filter_map(|process| process.mb)
                .reduce(|a, b| a + b)
        };
        let own = total(&ours);
        let growth = now
            .used_mb
            .zip(self.before.used_mb)
            .map(|(now, before)| now - before);
        self.own_mb = if own > self.own_mb { own } else { self.own_mb };
        self.growth_mb = self.growth_mb.max(growth.unwrap_or(0.0));
        self.others_mb = self.others_mb.max(total(&others).unwrap_or(0.0));
        for process in others {
            if !self.was_there_before(process.pid) && self.newcomers.insert(process.pid) {
                // Some sandboxes put all of their processes down to pid 1.
                self.has_local_newcomer |=
                    process.pid > 1 && crate::process::name(process.pid).is_some();
            }
        }
        self.busy_neighbour = self.busy_neighbour.or(busy_pids
            .iter()
            .copied()
            .find(|&pid| self.was_there_before(pid)));
        self.samples += u32::from(is_training);
        self.throttled += u32::from(is_training && now.throttled);
        own.or(growth.filter(|_| self.device_wide_mb().is_some()))
    }

    pub fn holds_our_processes(&self) -> bool {
        self.own_mb.is_some()
    }

    /// The device's growth, where it can only be put down to the trial.
    pub fn device_wide_mb(&self) -> Option<f64> {
        (self.own_mb.is_none() && !self.has_local_newcomer && self.growth_mb > TRIFLE_MB)
            .then_some(self.growth_mb)
    }

    /// Whether the trial has given back what it took.
    pub fn is_released(&self, now: &Reading, is_ours: impl Fn(u32) -> bool) -> bool {
        let listed = now.processes.iter().any(|process| is_ours(process.pid));
        let took = self.own_mb.is_some() || self.device_wide_mb().is_some();
        let has_company =
            self.own_mb.is_some() && now.processes.iter().any(|process| !is_ours(process.pid));
        let left = now
            .used_mb
            .zip(self.before.used_mb)
            .is_some_and(|(now, before)| now > before + TRIFLE_MB);
        !(listed || took && left && !has_company)
    }

    pub fn gpu_use(&self) -> GpuUse {
        let peak = self
            .own_mb
            .map(|mb| (mb, VramSource::Process))
            .or(self.device_wide_mb().map(|mb| (mb, VramSource::Device)));
        let can_tell = self.own_mb.is_some() || self.has_local_newcomer;
        let was_shared = self.before.neighbours(&self.gpu).is_some();
        let slowed_by = if let Some(pid) = self
            .newcomers
            .first()
            .filter(|_| can_tell)
            .or(self.busy_neighbour.as_ref())
        {
            Some(format!("another process, pid {pid}, used the GPU"))
        } else if was_shared && self.before.is_busy() {
            Some("another process was using the GPU".into())
        } else {
            (self.throttled > 0 && 5 * self.throttled >= self.samples)
                .then(|| "the GPU was throttled by heat or its power supply".into())
        };
        let held_before = self
            .before
            .processes
            .iter()
            .filter_map(|process| process.mb)
            .reduce(|a, b| a + b);
        let held_before = held_before
            .or(self.before.used_mb)
            .filter(|_| was_shared)
            .unwrap_or(0.0);
        let held = held_before.max(if can_tell { self.others_mb } else { 0.0 });
        let crowded = held > (0.01 * self.gpu.total_mb.unwrap_or(0.0)).max(TRIFLE_MB);
        GpuUse {
            uuid: self.gpu.uuid.clone(),
            total_mb: self.gpu.total_mb,
            peak,
            slowed_by,
            crowded_by: crowded
                .then(|| format!("other processes held {} of the GPU", text::memory(held))),
        }
    }
}

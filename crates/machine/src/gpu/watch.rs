//! Follows one GPU through one trial, and tells the trial's part from its neighbours'.

use std::collections::BTreeSet;

use orchestrate_core::hardware::Gpu;
use orchestrate_core::outcome::VramSource;
use orchestrate_core::sampled::GpuUse;
use orchestrate_core::stats::higher;
use orchestrate_core::text;

use super::{Gpus, Process, Reading};

/// Less than this many MiB is the driver's bookkeeping.
const NEGLIGIBLE_MB: f64 = 64.0;
/// So many full readings in a row are no passing peak, such as cuDNN's search makes.
const FULL_READINGS: u32 = 4;

#[derive(Debug, Default)]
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
    full_in_a_row: u32,
}

/// `None` if NVML gives no size for any of them.
fn total_mb<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Option<f64> {
    let sizes = processes.into_iter().filter_map(|process| process.mb);
    sizes.reduce(|a, b| a + b)
}

impl Watch {
    pub fn new(gpu: Gpu, before: Reading) -> Self {
        Self {
            gpu,
            before,
            ..Self::default()
        }
    }

    /// One for each visible GPU, starting now.
    pub fn all(gpus: &Gpus) -> Vec<Self> {
        let watch = |gpu: &Gpu| Self::new(gpu.clone(), gpus.read(gpu));
        gpus.visible().iter().map(watch).collect()
    }

    fn was_there_before(&self, pid: u32) -> bool {
        self.before.jobs().any(|old| old.pid == pid)
    }

    /// How far the whole device's memory is above where it began.
    fn growth_at(&self, now: &Reading) -> Option<f64> {
        Some(now.used_mb? - self.before.used_mb?)
    }

    pub fn had_processes_before(&self) -> bool {
        !self.before.processes.is_empty()
    }

    /// Takes a reading, and returns the trial's memory in it.
    pub fn record(
        &mut self,
        now: &Reading,
        busy_pids: &[u32],
        is_training: bool,
        is_ours: impl Fn(u32) -> bool,
    ) -> Option<f64> {
        let ours = now.processes.iter().filter(|it| is_ours(it.pid));
        let others: Vec<&Process> = now.jobs().filter(|it| !is_ours(it.pid)).collect();
        let (own, growth) = (total_mb(ours), self.growth_at(now));
        self.own_mb = higher(self.own_mb, own);
        self.growth_mb = self.growth_mb.max(growth.unwrap_or(0.0));
        self.others_mb = self.others_mb.max(total_mb(others.clone()).unwrap_or(0.0));
        for process in others {
            let is_new = self.before.processes.iter().all(|it| it.pid != process.pid);
            if is_new && self.newcomers.insert(process.pid) {
                // Some sandboxes put all of their processes down to pid 1.
                self.has_local_newcomer |=
                    process.pid > 1 && crate::process::name(process.pid).is_some();
            }
        }
        let busy = busy_pids.iter().find(|&&pid| self.was_there_before(pid));
        self.busy_neighbour = self.busy_neighbour.or(busy.copied());
        self.samples += u32::from(is_training);
        self.throttled += u32::from(is_training && now.throttled);
        self.full_in_a_row = (self.full_in_a_row + 1) * u32::from(now.is_full);
        if self.device_wide_mb().is_some() {
            growth
        } else {
            own
        }
    }

    /// Whether the trial has filled a GPU that raises no error for that.
    pub fn has_spilled(&self) -> bool {
        self.before.can_spill && !self.before.is_full && self.full_in_a_row >= FULL_READINGS
    }

    pub fn holds_our_processes(&self) -> bool {
        self.own_mb.is_some()
    }

    /// The device's growth, where it can only be put down to the trial.
    pub fn device_wide_mb(&self) -> Option<f64> {
        (self.own_mb.is_none() && !self.has_local_newcomer && self.growth_mb > NEGLIGIBLE_MB)
            .then_some(self.growth_mb)
    }

    /// Whether the trial has given back what it took.
    pub fn is_released(&self, now: &Reading, is_ours: impl Fn(u32) -> bool) -> bool {
        let listed = now.processes.iter().any(|process| is_ours(process.pid));
        let took = self.own_mb.is_some() || self.device_wide_mb().is_some();
        let has_company =
            self.own_mb.is_some() && now.processes.iter().any(|process| !is_ours(process.pid));
        let left = self.growth_at(now).is_some_and(|mb| mb > NEGLIGIBLE_MB);
        !(listed || took && left && !has_company)
    }

    pub fn gpu_use(&self) -> GpuUse {
        let peak = self
            .own_mb
            .map(|mb| (mb, VramSource::Process))
            .or(self.device_wide_mb().map(|mb| (mb, VramSource::Device)));
        let can_tell = self.own_mb.is_some() || self.has_local_newcomer;
        let was_shared = self.before.neighbours(&self.gpu).is_some();
        let newcomer = self.newcomers.first().copied().filter(|_| can_tell);
        let slowed_by = if let Some(pid) = newcomer.or(self.busy_neighbour) {
            Some(format!("another process, pid {pid}, used the GPU"))
        } else {
            (was_shared && self.before.is_busy())
                .then(|| "another process was using the GPU".into())
        };
        let held_before = match total_mb(self.before.jobs()).or(self.before.held_mb()) {
            Some(mb) if was_shared => mb,
            _ => 0.0,
        };
        let held = held_before.max(if can_tell { self.others_mb } else { 0.0 });
        let crowded = held > (0.01 * self.gpu.total_mb.unwrap_or(0.0)).max(NEGLIGIBLE_MB);
        GpuUse {
            uuid: self.gpu.uuid.clone(),
            total_mb: self.gpu.total_mb,
            peak,
            slowed_by,
            throttled: self.throttled > 0 && 5 * self.throttled >= self.samples,
            can_spill: self.before.can_spill,
            crowded_by: crowded
                .then(|| format!("other processes held {} of the GPU", text::memory(held))),
        }
    }
}

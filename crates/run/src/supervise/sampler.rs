//! Samples what a trial uses of the machine: its processes' CPU, memory and reads, and its GPUs.

use std::time::{Duration, Instant};

use orchestrate_core::failure::RamLimit;
use orchestrate_core::observer::ObserverState;
use orchestrate_core::sampled::{GpuUse, Sample, Sampled};
use orchestrate_core::stats::{higher, mean};
use orchestrate_machine::gpu::{Gpus, Watch};
use orchestrate_machine::monitor::Monitor;
use orchestrate_machine::process::{Tree, Usage};

/// Seconds between samples, unless memory is near its limit.
const USUAL_PAUSE: f64 = 0.25;
/// A check's peak lasts for one step.
const CHECKING_PAUSE: f64 = 0.04;
/// About the fastest that a process fills memory, in MiB a second.
const FASTEST_GROWTH: f64 = 4000.0;
/// Past this many samples, every other one is dropped.
const MAX_SAMPLES: usize = 2048;

pub struct Sampler<'a> {
    gpus: &'a Gpus,
    watches: Vec<Watch>,
    machine: Option<Monitor<'a>>,
    pub tree: Tree,
    began: Instant,
    ram_limit: RamLimit,
    samples: Vec<Sample>,
    next_at: f64,
    ram_mb: f64,
    peak_ram_mb: f64,
    other_ram_mb: f64,
    /// When the trial was last seen to be doing something.
    active_at: f64,
    /// The reference for the next look at that.
    checked: (f64, Usage),
    /// (seconds, joules) when measuring began, and when it ended.
    energy: Vec<(f64, f64)>,
    asked_energy: bool,
}

impl<'a> Sampler<'a> {
    /// Takes the readings from just before a trial starts. `whole_machine` also follows all memory, whoever's it is.
    pub async fn new(gpus: &'a Gpus, ram_limit: RamLimit, whole_machine: bool) -> Self {
        let mut watches = Vec::new();
        for (index, gpu) in gpus.visible().iter().enumerate() {
            let mut reading = gpus.read(gpu);
            // Utilisation looks back by up to a second, so it may still show our last trial.
            for _ in 0..12 {
                if index > 0 || !reading.is_busy() || reading.neighbours(gpu).is_none() {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
                reading = gpus.read(gpu);
            }
            watches.push(Watch::new(gpu.clone(), reading));
        }
        Self {
            gpus,
            watches,
            machine: whole_machine.then(|| Monitor::new(gpus)),
            tree: Tree::new(0),
            began: Instant::now(),
            ram_limit,
            samples: Vec::new(),
            next_at: 0.0,
            ram_mb: 0.0,
            peak_ram_mb: 0.0,
            other_ram_mb: 0.0,
            active_at: 0.0,
            checked: Default::default(),
            energy: Vec::new(),
            asked_energy: false,
        }
    }

    pub fn follow(&mut self, guardian_pid: u32) {
        self.tree = Tree::new(guardian_pid);
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn is_due(&self) -> bool {
        self.now() >= self.next_at
    }

    /// The GPUs that the trial runs on: where NVML shows its processes, or else the one that has
    /// filled the most, or else the first.
    fn own_watches(&self) -> Vec<&Watch> {
        let shown: Vec<&Watch> = self
            .watches
            .iter()
            .filter(|watch| watch.holds_our_processes())
            .collect();
        let grown = || {
            let growth = |watch: &&Watch| watch.device_wide_mb().map(|mb| mb as u64);
            let grown = self.watches.iter().filter(|it| growth(it).is_some());
            grown.max_by_key(growth)
        };
        if shown.is_empty() {
            grown().or(self.watches.first()).into_iter().collect()
        } else {
            shown
        }
    }

    pub fn sample(&mut self, state: ObserverState) {
        self.machine.iter_mut().for_each(Monitor::sample);
        self.tree.refresh();
        if state.is_checking {
            // A check holds the queue full for less time than may pass between two counts.
            self.tree.recount_queue();
        }
        let (at, usage) = (self.now(), self.tree.usage(self.ram_limit.mb()));
        self.ram_mb = usage.ram_mb;
        let peak = match state.is_aside {
            true => &mut self.other_ram_mb,
            false => &mut self.peak_ram_mb,
        };
        *peak = peak.max(usage.ram_mb);
        // The checks are no part of the cell's averages, and have their own time limit.
        if state.is_checking {
            self.end_energy();
            (self.active_at, self.next_at) = (at, at + CHECKING_PAUSE);
            return;
        }
        let (mut vram_mb, mut utils) = (None, Vec::new());
        for watch in &mut self.watches {
            let reading = self.gpus.read(&watch.gpu);
            let busy = if watch.had_processes_before() && self.samples.len() % 4 == 3 {
                self.gpus.busy_pids(&watch.gpu)
            } else {
                Vec::new()
            };
            let held = watch.record(&reading, &busy, state.steps > 0, |pid| {
                self.tree.includes(pid)
            });
            vram_mb = higher(vram_mb, held);
            utils.push((watch.gpu.uuid.clone(), reading.utilization));
        }
        let own = self.own_watches();
        let gpu_util = mean(
            utils
                .iter()
                .filter(|(uuid, _)| own.iter().any(|watch| watch.gpu.uuid == *uuid))
                .filter_map(|(_, util)| *util),
        );
        if state.is_measuring && !std::mem::replace(&mut self.asked_energy, true) {
            self.read_energy();
        }

        let (since, before) = self.checked;
        if at - since >= 0.5 {
            let computed = usage.cpu_seconds - before.cpu_seconds > 0.05 * (at - since);
            let read =
                usage.read_bytes + usage.storage_bytes - before.read_bytes - before.storage_bytes
                    > 32_768.0;
            self.checked = (at, usage);
            if computed || read {
                self.active_at = at;
            }
        }
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
        self.samples.push(Sample {
            at,
            steps: state.steps,
            cpu_seconds: usage.cpu_seconds,
            read_bytes: usage.read_bytes,
            storage_bytes: usage.storage_bytes,
            ram_mb: usage.ram_mb,
            vram_mb,
            gpu_util,
        });
        // A young trial is looked at more often, since it may be a short one.
        self.next_at = at
            + ((self.ram_limit.mb() - usage.ram_mb) / FASTEST_GROWTH)
                .min(at / 2.0)
                .min(USUAL_PAUSE);
    }

    fn read_energy(&mut self) {
        let joules: Option<f64> = self
            .own_watches()
            .iter()
            .map(|watch| self.gpus.joules(&watch.gpu))
            .sum();
        self.energy
            .extend(joules.map(|joules| (self.now(), joules)));
    }

    /// The last look at a trial that is about to be ended.
    pub fn last_sample(&mut self, state: ObserverState) {
        self.sample(state);
        self.end_energy();
    }

    fn end_energy(&mut self) {
        match self.energy[..] {
            [(at, _)] if self.now() - at > 0.5 => self.read_energy(),
            [_] => self.energy.clear(),
            _ => {}
        }
    }

    /// The trial's host memory, if that is over its limit.
    pub fn excess_ram_mb(&self) -> Option<f64> {
        Some(self.ram_mb).filter(|&mb| mb > self.ram_limit.mb())
    }

    pub fn has_spilled(&self) -> bool {
        self.own_watches().into_iter().any(Watch::has_spilled)
    }

    /// Seconds since the trial last computed or read anything.
    pub fn idle_seconds(&self) -> f64 {
        self.now() - self.active_at
    }

    /// Waits until the driver has taken back the trial's memory. False if it did not in time.
    async fn await_release(&self) -> bool {
        for _ in 0..1000 {
            if self.own_watches().iter().all(|watch| {
                watch.is_released(&self.gpus.read(&watch.gpu), |pid| self.tree.includes(pid))
            }) {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        false
    }

    /// All that was sampled, once the trial has gone and the driver has taken back its memory.
    pub async fn finish(self) -> Sampled {
        let gpus: Vec<GpuUse> = self.own_watches().into_iter().map(Watch::gpu_use).collect();
        let watts = match self.energy[..] {
            [(from, before), (to, after)] if after > before => Some((after - before) / (to - from)),
            _ => None,
        };
        let vram_still_held = !self.await_release().await;
        let uuid = gpus.first().map(|gpu| gpu.uuid.as_str());
        Sampled {
            footprint: self.machine.map(|machine| machine.footprint(uuid)),
            throttled_again: gpus.iter().any(|gpu| gpu.throttled) && self.gpus.throttled_again(),
            samples: self.samples,
            peak_ram_mb: self.peak_ram_mb,
            other_ram_mb: self.other_ram_mb,
            ram_limit: Some(self.ram_limit),
            gpus,
            watts,
            vram_still_held,
        }
    }
}

//! Samples what a trial uses of the machine: its processes' CPU, memory and reads, and its GPUs.

use std::time::{Duration, Instant};

use orchestrate_core::measure::{Meter, growth_per_minute};
use orchestrate_core::stats::mean;
use orchestrate_core::tools::Footprint;
use orchestrate_core::trial::{Cause, Outcome, Purpose, Trial, VramSource};
use orchestrate_machine::gpu::{Gpus, Watch};
use orchestrate_machine::monitor::Monitor;
use orchestrate_machine::process::{Tree, Usage};

/// Seconds between samples, unless memory is near its limit.
const USUAL_PAUSE: f64 = 0.25;
/// About the fastest that a process fills memory, in MiB a second.
const FASTEST_GROWTH: f64 = 4000.0;
/// Past this many samples, every other one is dropped.
const MAX_SAMPLES: usize = 2048;

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: f64,
    /// How many steps had been seen by then.
    steps: u64,
    usage: Usage,
    vram_mb: Option<f64>,
    gpu_util: Option<f64>,
}

pub struct Sampler<'a> {
    gpus: &'a Gpus,
    watches: Vec<Watch>,
    machine: Option<Monitor<'a>>,
    pub tree: Tree,
    began: Instant,
    ram_limit_mb: f64,
    samples: Vec<Sample>,
    next_at: f64,
    peak_ram_mb: f64,
    /// When the trial was last seen to be doing something.
    active_at: f64,
    /// The reference for the next look at that.
    checked: (f64, Usage),
    /// (seconds, joules) when measuring began, and when it ended.
    energy: Vec<(f64, f64)>,
    asked_energy: bool,
}

/// The readings from just before a trial starts.
pub struct Survey<'a> {
    gpus: &'a Gpus,
    watches: Vec<Watch>,
    /// The whole machine's memory, which only a trial of whole epochs reports.
    machine: Option<Monitor<'a>>,
}

pub async fn survey(gpus: &Gpus, purpose: Purpose) -> Survey<'_> {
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
    Survey {
        gpus,
        watches,
        machine: (purpose == Purpose::Epochs).then(|| Monitor::new(gpus)),
    }
}

impl<'a> Sampler<'a> {
    pub fn new(survey: Survey<'a>, guardian_pid: u32, ram_limit_mb: f64) -> Self {
        let Survey {
            gpus,
            watches,
            machine,
        } = survey;
        Self {
            gpus,
            watches,
            machine,
            tree: Tree::new(guardian_pid),
            began: Instant::now(),
            ram_limit_mb,
            samples: Vec::new(),
            next_at: 0.0,
            peak_ram_mb: 0.0,
            active_at: 0.0,
            checked: Default::default(),
            energy: Vec::new(),
            asked_energy: false,
        }
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn is_due(&self) -> bool {
        self.now() >= self.next_at
    }

    /// The GPUs that the trial runs on: where NVML shows its processes, or else the first.
    fn own_watches(&self) -> Vec<&Watch> {
        let shown: Vec<&Watch> = self
            .watches
            .iter()
            .filter(|watch| watch.holds_our_processes())
            .collect();
        let grown = || {
            self.watches
                .iter()
                .find(|watch| watch.device_wide_mb().is_some())
        };
        if shown.is_empty() {
            grown().or(self.watches.first()).into_iter().collect()
        } else {
            shown
        }
    }

    pub fn sample(&mut self, meter: &Meter) {
        self.machine.iter_mut().for_each(Monitor::sample);
        self.tree.refresh();
        let (at, usage) = (self.now(), self.tree.usage(self.ram_limit_mb));
        let (mut vram_mb, mut utils) = (None, Vec::new());
        for watch in &mut self.watches {
            let reading = self.gpus.read(&watch.gpu);
            let busy = if watch.has_old_neighbour() && self.samples.len() % 4 == 3 {
                self.gpus.busy_pids(&watch.gpu)
            } else {
                Vec::new()
            };
            let held = watch.see(&reading, &busy, meter.steps() > 0, |pid| {
                self.tree.has_held(pid)
            });
            vram_mb = if held > vram_mb { held } else { vram_mb };
            utils.push((watch.gpu.uuid.clone(), reading.utilization));
        }
        let own = self.own_watches();
        let gpu_util = mean(
            utils
                .iter()
                .filter(|(uuid, _)| own.iter().any(|watch| watch.gpu.uuid == *uuid))
                .filter_map(|(_, util)| *util),
        );
        if meter.is_measuring() && !std::mem::replace(&mut self.asked_energy, true) {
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
        self.peak_ram_mb = self.peak_ram_mb.max(usage.ram_mb);
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
        self.samples.push(Sample {
            at,
            steps: meter.steps(),
            usage,
            vram_mb,
            gpu_util,
        });
        // A young trial is looked at more often, since it may be a short one.
        self.next_at = at
            + ((self.ram_limit_mb - usage.ram_mb) / FASTEST_GROWTH)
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
    pub fn last_sample(&mut self, meter: &Meter) {
        self.sample(meter);
        if self
            .energy
            .first()
            .is_some_and(|(at, _)| self.now() - at > 0.5)
        {
            self.read_energy();
        }
    }

    /// The trial's host memory, if that is over its limit.
    pub fn excess_ram_mb(&self) -> Option<f64> {
        self.samples
            .last()
            .map(|sample| sample.usage.ram_mb)
            .filter(|&mb| mb > self.ram_limit_mb)
    }

    /// Seconds since the trial last computed or read anything.
    pub fn idle_seconds(&self) -> f64 {
        self.now() - self.active_at
    }

    /// Waits until the driver has taken back the trial's memory. False if it did not in time.
    pub async fn await_release(&self) -> bool {
        for _ in 0..1000 {
            if self.own_watches().iter().all(|watch| {
                watch.is_released(&self.gpus.read(&watch.gpu), |pid| self.tree.has_held(pid))
            }) {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        false
    }

    /// The whole machine's memory before the trial, at its peak, and now that the trial has gone.
    pub fn footprint(self, gpu_uuid: Option<&str>) -> Option<Footprint> {
        self.machine.map(|machine| machine.footprint(gpu_uuid))
    }

    /// Adds what was sampled to what the trial reported.
    pub fn fill(&self, trial: &mut Trial) {
        let out = &mut trial.outcome;
        out.peak_ram_mb = Some(self.peak_ram_mb.round()).filter(|&mb| mb > 0.0);
        let measured: Vec<&Sample> = self
            .samples
            .iter()
            .filter(|sample| out.warmup_steps.is_some_and(|warmup| sample.steps > warmup))
            .collect();
        if let [first, .., last] = measured[..] {
            fill_from_host(out, first, last);
            // A loader's memory takes a while to level off, so a short trial shows nothing.
            let ram: Vec<(f64, f64)> = measured
                .iter()
                .map(|sample| (sample.at, sample.usage.ram_mb))
                .collect();
            out.ram_growth_mb_per_min =
                growth_per_minute(&ram).filter(|_| last.at - first.at >= 20.0);
        }
        if trial.facts.device.as_deref() != Some("cpu") {
            trial.gpu_uuid = self
                .own_watches()
                .first()
                .map(|watch| watch.gpu.uuid.clone());
            self.fill_from_gpus(out, &measured);
        }
    }

    fn fill_from_gpus(&self, out: &mut Outcome, measured: &[&Sample]) {
        for watch in self.own_watches() {
            let findings = watch.findings();
            out.total_vram_mb = out.total_vram_mb.or(watch.gpu.total_mb);
            let (mb, source) = findings.peak.unzip();
            out.saw_vram(mb, source.unwrap_or(VramSource::Process));
            let disturbed = match out.cause {
                None => findings.slowed_by,
                Some(Cause::GpuOom) => findings.crowded_by,
                Some(_) => None,
            };
            out.disturbed = out.disturbed.take().or(disturbed);
        }
        out.avg_gpu_util =
            mean(measured.iter().filter_map(|sample| sample.gpu_util)).or(out.avg_gpu_util);
        let vram: Vec<(f64, f64)> = measured
            .iter()
            .filter_map(|sample| Some((sample.at, sample.vram_mb?)))
            .collect();
        out.vram_growth_mb_per_min = out.vram_growth_mb_per_min.or(growth_per_minute(&vram));
        if let [(from, before), (to, after)] = self.energy[..] {
            let watts = Some((after - before) / (to - from))
                .filter(|&watts| watts > 0.0 && out.peak_vram_mb.is_some());
            out.samples_per_joule = out.ips.zip(watts).map(|(ips, watts)| ips / watts);
        }
    }
}

fn fill_from_host(out: &mut Outcome, first: &Sample, last: &Sample) {
    // The kernel counts CPU time in hundredths of a second.
    let Some(seconds) = Some(last.at - first.at).filter(|&seconds| seconds >= 0.1) else {
        return;
    };
    let rate = |of: fn(&Usage) -> f64| (of(&last.usage) - of(&first.usage)).max(0.0) / seconds;
    out.avg_cpu_pct = Some(100.0 * rate(|usage| usage.cpu_seconds));
    if let Some(ips) = out.ips.filter(|_| last.usage.read_bytes > 0.0) {
        out.read_bytes_per_sample = Some((rate(|usage| usage.read_bytes) / ips).round());
        out.storage_bytes_per_sample = Some((rate(|usage| usage.storage_bytes) / ips).round());
    }
}

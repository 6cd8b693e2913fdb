//! A simulated training job on a host whose speed wanders. Its formulas are not the model's.

use std::collections::VecDeque;

use fastrand::Rng;
use orchestrate_core::model::Setting;

pub const TOTAL_MB: f64 = 80_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    GpuBound,
    LoaderBound,
    /// Tiny kernels and cheap samples, with short epochs.
    LaunchBound,
    /// Some batches are far slower than their neighbours, and each new one is slow to start.
    Cliffs,
    /// Fewer cores than the workers that may be tried.
    Crowded,
}

pub const KINDS: [Kind; 5] = [
    Kind::GpuBound,
    Kind::LoaderBound,
    Kind::LaunchBound,
    Kind::Cliffs,
    Kind::Crowded,
];

#[derive(Clone, Debug)]
pub struct Job {
    /// No step is shorter than it takes to launch its kernels.
    pub launch_seconds: f64,
    pub gpu_fixed_seconds: f64,
    pub gpu_rate: f64,
    pub worker_rate: f64,
    /// For each sample, and for a batch as such.
    pub handover_seconds: f64,
    pub batch_handover_seconds: f64,
    /// Busy workers slow the training thread. They slow each other beyond half of these, and badly beyond all.
    pub cores: f64,
    /// Steps of batches in this range take this many times longer.
    pub cliff: Option<(u32, u32, f64)>,
    pub new_shape_seconds: f64,
    pub mb_per_sample: f64,
    /// The memory at which it really dies, which may be less than the GPU has.
    pub cap_mb: f64,
    pub reports_memory: bool,
    pub samples: u64,
    pub worker_start_seconds: f64,
    /// Standard deviations, as shares: between steps, and of the host's speed.
    pub jitter: f64,
    pub wander: f64,
    pub own: Setting,
}

pub fn normal(rng: &mut Rng) -> f64 {
    (0..4).map(|_| rng.f64() - 0.5).sum::<f64>() * 3f64.sqrt()
}

/// The host's slowness, which forgets its past in some seconds and carries over between processes.
pub struct Host {
    pub rng: Rng,
    pub clock: f64,
    state: f64,
}

impl Host {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let state = normal(&mut rng);
        Self {
            rng,
            clock: 0.0,
            state,
        }
    }

    pub fn pass(&mut self, seconds: f64) {
        let kept = (-seconds / 6.0).exp();
        self.state = kept * self.state + (1.0 - kept * kept).sqrt() * normal(&mut self.rng);
        self.clock += seconds;
    }
}

/// The seconds that a step waited, and that its batch took in a worker.
pub struct Timing {
    pub wait: f64,
    pub load: f64,
}

impl Job {
    /// Close to ResNet-50 on JPEG files, without noise.
    pub fn quiet() -> Self {
        Self {
            launch_seconds: 0.03,
            gpu_fixed_seconds: 0.003,
            gpu_rate: 4000.0,
            worker_rate: 200.0,
            handover_seconds: 0.0,
            batch_handover_seconds: 0.0,
            cores: 17.0,
            cliff: None,
            new_shape_seconds: 0.2,
            mb_per_sample: 50.0,
            cap_mb: TOTAL_MB,
            reports_memory: true,
            samples: 1_000_000_000,
            worker_start_seconds: 0.04,
            jitter: 0.0,
            wander: 0.0,
            own: Setting::new(32, 2),
        }
    }

    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let gpu_rate = between(300.0, 20_000.0);
        let usual = Self {
            launch_seconds: between(0.005, 0.04),
            gpu_fixed_seconds: between(0.0005, 0.01),
            gpu_rate,
            worker_rate: gpu_rate / between(0.3, 8.0),
            handover_seconds: between(0.001, 0.03) / gpu_rate,
            mb_per_sample: between(5e4, 5e5) / gpu_rate,
            cap_mb: (TOTAL_MB * between(0.5, 5.0)).min(TOTAL_MB),
            samples: (gpu_rate * between(100.0, 3000.0)) as u64,
            jitter: between(0.02, 0.15),
            wander: between(0.01, 0.1),
            own: Setting::new(1 << between(3.0, 7.0) as u32, between(0.5, 9.0) as u32),
            ..Self::quiet()
        };
        let cliff_at = 1 << between(5.0, 10.0) as u32;
        match kind {
            Kind::GpuBound => usual,
            Kind::LoaderBound => Self {
                worker_rate: gpu_rate / between(12.0, 40.0),
                ..usual
            },
            Kind::LaunchBound => Self {
                launch_seconds: between(0.001, 0.005),
                gpu_fixed_seconds: 0.0002,
                gpu_rate: between(2e5, 5e6),
                worker_rate: between(5e3, 1e5),
                handover_seconds: between(2e-7, 2e-6),
                mb_per_sample: 0.1,
                samples: between(5e4, 5e6) as u64,
                ..usual
            },
            Kind::Cliffs => Self {
                cliff: Some((
                    cliff_at,
                    cliff_at * if between(1.0, 4.0) < 2.0 { 1 } else { 1024 },
                    between(1.15, 2.0),
                )),
                new_shape_seconds: between(0.3, 4.0),
                ..usual
            },
            Kind::Crowded => Self {
                cores: between(4.0, 12.0),
                worker_rate: gpu_rate / between(3.0, 30.0),
                ..usual
            },
        }
    }

    pub fn memory_mb(&self, batch: u32) -> f64 {
        1000.0 + self.mb_per_sample * f64::from(batch)
    }

    /// Seconds for the step, for taking the batch over, and for a worker to load it.
    fn costs(&self, setting: Setting, slowness: f64) -> (f64, f64, f64) {
        let (batch, workers) = (f64::from(setting.batch), f64::from(setting.workers));
        let cliff = match self.cliff {
            Some((from, to, factor)) if (from..=to).contains(&setting.batch) => factor,
            _ => 1.0,
        };
        let gpu = cliff * (self.gpu_fixed_seconds + batch / self.gpu_rate);
        let (mut step, mut load, mut busy) = (0.0, 0.0, workers);
        for _ in 0..12 {
            let used: f64 = (busy + 1.0) / self.cores;
            let crowding = (1.0 + 0.8 * (used.min(1.0) - 0.5).max(0.0)) * used.max(1.0).powf(1.2);
            step = gpu.max(self.launch_seconds * slowness * (1.0 + used));
            load = batch / self.worker_rate * slowness * crowding;
            busy = f64::midpoint(busy, workers.min(load / gpu.max(self.launch_seconds)));
        }
        let handover = self.batch_handover_seconds + batch * self.handover_seconds;
        (step, handover * slowness, load)
    }

    fn seconds(&self, setting: Setting, slowness: f64) -> f64 {
        let (step, handover, load) = self.costs(setting, slowness);
        match setting.workers {
            0 => step + load,
            workers => (step + handover).max(load / f64::from(workers)),
        }
    }

    /// What each epoch loses to starting its workers and filling their queue.
    fn restart_seconds(&self, setting: Setting) -> f64 {
        let (step, _, load) = self.costs(setting, 1.0);
        let workers = f64::from(setting.workers);
        workers * self.worker_start_seconds + load.min(workers * step)
    }

    /// Over a long run.
    pub fn true_rate(&self, setting: Setting) -> f64 {
        let quantiles = [-1.53, -0.89, -0.49, -0.16, 0.16, 0.49, 0.89, 1.53];
        let rate =
            |z: f64| f64::from(setting.batch) / self.seconds(setting, (self.wander * z).exp());
        let steady = quantiles.map(rate).iter().sum::<f64>() / 8.0;
        let samples = self.samples as f64;
        samples / (samples / steady + self.restart_seconds(setting))
    }

    pub fn epoch_batches(&self, batch: u32) -> u64 {
        (self.samples / u64::from(batch)).max(1)
    }

    pub fn replayed_step(&self, batch: u32, host: &mut Host) -> Timing {
        let step = self
            .costs(Setting::new(batch, 0), (self.wander * host.state).exp())
            .0;
        let seconds = step * (1.0 + self.jitter / 4.0 * normal(&mut host.rng));
        host.pass(seconds);
        Timing {
            wait: 0.0,
            load: 0.0,
        }
    }
}

/// Workers that fill a queue in turn, from empty, and the training thread that drains it.
pub struct Pipeline<'a> {
    job: &'a Job,
    setting: Setting,
    /// When each worker is free, and for each batch under way when it is ready and how long it took.
    free_at: Vec<f64>,
    queue: VecDeque<(f64, f64)>,
    sent: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(job: &'a Job, setting: Setting) -> Self {
        Self {
            job,
            setting,
            free_at: vec![0.0; setting.workers as usize],
            queue: VecDeque::new(),
            sent: 0,
        }
    }

    pub fn ready(&self, host: &Host) -> usize {
        self.queue
            .iter()
            .filter(|(at, _)| *at <= host.clock)
            .count()
    }

    fn send(&mut self, now: f64, load: f64, host: &mut Host) {
        while self.queue.len() < 2 * self.free_at.len() {
            let took = load * (1.0 + self.job.jitter * normal(&mut host.rng));
            let worker = self.sent % self.free_at.len();
            self.free_at[worker] = self.free_at[worker].max(now) + took;
            self.queue.push_back((self.free_at[worker], took));
            self.sent += 1;
        }
    }

    pub fn step(&mut self, host: &mut Host) -> Timing {
        let slowness = (self.job.wander * host.state).exp();
        let (step, handover, load) = self.job.costs(self.setting, slowness);
        self.send(host.clock, load, host);
        let (wait, took) = match self.queue.pop_front() {
            Some((ready, took)) => ((ready - host.clock).max(handover), took),
            None => (load, load),
        };
        self.send(host.clock + wait, load, host);
        let seconds = wait + step * (1.0 + self.job.jitter / 4.0 * normal(&mut host.rng));
        host.pass(seconds);
        Timing { wait, load: took }
    }
}

//! What `monitor` shows: the machine as it is now, and its peaks at the end.

use console::{Term, style};
use indicatif::{ProgressBar, ProgressStyle};
use orchestrate_common::say;
use orchestrate_core::memory::Pressure;
use orchestrate_core::outcome::VramSource;
use orchestrate_core::text;
use orchestrate_machine::monitor::{Gauge, MachineLog, PeakMemory, ProcessLog};
use serde::Serialize;

use crate::figures::size;
use crate::message::{Message, note, warning};
use crate::page::{Page, title};
use crate::{figures, page};

const BAR: usize = 20;
/// For each GPU.
const MOST_PROCESSES: usize = 4;

#[derive(Serialize)]
pub struct Watched {
    pub line: String,
    pub exit_code: u8,
    #[serde(flatten)]
    pub peak: PeakMemory,
}

#[derive(Serialize)]
pub struct MonitorReport {
    #[serde(flatten)]
    log: MachineLog,
    command: Option<Watched>,
    findings: Vec<Message>,
}

fn gauges(log: &MachineLog) -> impl Iterator<Item = (String, &Gauge)> {
    let gpus = log
        .gpus
        .iter()
        .enumerate()
        .map(|(index, gpu)| (format!("GPU {index}"), &gpu.memory));
    gpus.chain([("Host".into(), &log.host)])
}

fn alarm(name: &str, gauge: &Gauge) -> Option<Message> {
    let (code, words) = figures::pressure(gauge.pressure);
    let peak = figures::percent(gauge.peak_pct);
    (gauge.pressure > Pressure::Low)
        .then(|| warning(code, format!("{name} memory reached {peak}: {words}.")))
}

fn process_line(process: &ProcessLog, mb: Option<f64>) -> String {
    format!(
        "    {} (pid {}): {}",
        process.name.as_deref().unwrap_or("a process"),
        process.pid,
        size(mb)
    )
}

impl MonitorReport {
    pub fn new(log: MachineLog, why_no_gpu: Option<&str>, command: Option<Watched>) -> Self {
        let mut findings: Vec<Message> = gauges(&log)
            .filter_map(|(name, gauge)| alarm(&name, gauge))
            .collect();
        findings.extend(why_no_gpu.map(|why| note("no_gpu", format!("No GPU found ({why})."))));
        if command
            .as_ref()
            .is_some_and(|command| command.peak.vram_source == Some(VramSource::Device))
        {
            findings.push(note("vram_device_wide", "The command's GPU memory is the growth of the whole GPU's: NVML cannot tell processes apart here."));
        }
        Self {
            log,
            command,
            findings,
        }
    }
}

impl Page for MonitorReport {
    fn blocks(&self) -> Vec<Vec<String>> {
        let peak = |gauge: &Gauge| {
            format!(
                "{} of {} ({})",
                size(gauge.peak_mb),
                size(gauge.total_mb),
                figures::percent(gauge.peak_pct)
            )
        };
        let mut lines = vec![title(&format!(
            "Peaks over {}",
            text::duration(self.log.seconds)
        ))];
        for (index, gpu) in self.log.gpus.iter().enumerate() {
            let [most, mean] = [gpu.peak_gpu_util, gpu.avg_gpu_util].map(figures::percent);
            lines.push(format!(
                "GPU {index} ({}): {}; utilisation {most}, and {mean} on average",
                text::plain(&gpu.name),
                peak(&gpu.memory)
            ));
            let mut processes: Vec<&ProcessLog> = gpu.processes.iter().collect();
            processes.sort_by(|a, b| {
                b.peak_mb
                    .unwrap_or(0.0)
                    .total_cmp(&a.peak_mb.unwrap_or(0.0))
            });
            lines.extend(
                processes
                    .into_iter()
                    .take(MOST_PROCESSES)
                    .map(|process| process_line(process, process.peak_mb)),
            );
        }
        lines.push(format!("Host: {}", peak(&self.log.host)));
        if let Some(Watched {
            exit_code, peak, ..
        }) = &self.command
        {
            let took = [(peak.peak_vram_mb, "GPU"), (peak.peak_ram_mb, "host")].into_iter();
            let took: String = took
                .filter_map(|(mb, kind)| Some(format!(", {} of {kind} memory", text::memory(mb?))))
                .collect();
            lines.push(page::wrap(
                &format!("The command: exit code {exit_code}{took}"),
                "",
            ));
        }
        vec![lines]
    }

    fn findings(&self) -> &[Message] {
        &self.findings
    }
}

/// On stderr: redrawn in place on a terminal, and otherwise a line for each GPU and sample.
pub struct LiveView {
    /// Without it only warnings are shown, since the terminal is a command's.
    screen: Option<ProgressBar>,
    warned: Vec<Pressure>,
}

impl LiveView {
    pub fn new(has_screen: bool) -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("the template is fixed");
        Self {
            screen: has_screen.then(|| say::pin(ProgressBar::no_length().with_style(style))),
            warned: Vec::new(),
        }
    }

    pub fn show(&mut self, log: &MachineLog) {
        self.warned.resize(log.gpus.len() + 1, Pressure::Low);
        for ((name, gauge), warned) in gauges(log).zip(&mut self.warned) {
            if gauge.pressure > *warned
                && let Some(alarm) = alarm(&name, gauge)
            {
                *warned = gauge.pressure;
                alarm.say();
            }
        }
        let Some(screen) = &self.screen else { return };
        let mut lines = Vec::new();
        for (index, (name, gauge)) in gauges(log).enumerate() {
            let gpu = log.gpus.get(index);
            let busy = gpu.map_or(String::new(), |gpu| {
                format!(", {} busy", figures::percent(gpu.gpu_util))
            });
            lines.push(format!("{name:5} {}{busy}", level(gauge)));
            let present = gpu
                .iter()
                .flat_map(|gpu| &gpu.processes)
                .filter(|process| process.present);
            lines.extend(
                present
                    .take(MOST_PROCESSES)
                    .map(|process| process_line(process, process.used_mb)),
            );
        }
        if screen.is_hidden() {
            let stamped: Vec<String> = lines
                .iter()
                .map(|line| format!("{:7.1} s  {line}", log.seconds))
                .collect();
            let _ = Term::stderr().write_line(&stamped.join("\n"));
        } else {
            screen.set_message(lines.join("\n") + "\nCtrl-C gives the peaks.");
        }
    }
}

fn level(gauge: &Gauge) -> String {
    let percent = gauge.percent().unwrap_or(0.0);
    let filled = ((percent / 100.0 * BAR as f64).round() as usize).min(BAR);
    let bar = style("━".repeat(filled)).for_stderr();
    let bar = match Pressure::of(percent) {
        Pressure::Low => bar.green(),
        Pressure::High => bar.yellow(),
        Pressure::Critical => bar.red(),
    };
    let (used, total) = (size(gauge.used_mb), size(gauge.total_mb));
    format!(
        "{bar}{} {used} of {total} ({})",
        "─".repeat(BAR - filled),
        figures::percent(gauge.percent())
    )
}

impl Drop for LiveView {
    fn drop(&mut self) {
        self.screen.iter().for_each(ProgressBar::finish_and_clear);
    }
}

//! The top of the page: the answer, as a terminal gives it, and the best setting's figures.

use maud::{Markup, html};
use orchestrate_core::rank::{Report, Row, Verdict};
use orchestrate_core::text;

use crate::answer::Answer;
use crate::document::Document;
use crate::{figures, sanitize, verdict};

fn key_figures(report: &Report, best: &Row) -> Markup {
    let it = &best.outcome;
    let share = it.memory.vram_pct.map_or(String::new(), |percent| {
        format!(", {percent:.0}% of the GPU")
    });
    let vram = it
        .memory
        .peak_vram_mb
        .map(|mb| (text::memory(mb), format!("VRAM{share}")));
    let gain = report
        .gain
        .as_ref()
        .filter(|_| report.verdict == Some(Verdict::Switch));
    let speedup = gain.and_then(|gain| gain.speedup);
    let tiles = [
        speedup.map(|ratio| {
            (
                format!("{}×", figures::times(ratio)),
                "as fast as now".into(),
            )
        }),
        it.tokens_per_second()
            .map(|rate| (text::figure(rate), "tokens/s".into())),
        it.padding_share()
            .map(|share| (figures::share(Some(share)), "padding".into())),
        it.ips().map(|ips| {
            (
                text::figure(ips),
                format!("samples/s {}", figures::margin(it).unwrap_or_default()),
            )
        }),
        vram.or_else(|| {
            it.memory
                .peak_ram_mb
                .map(|mb| (text::memory(mb), "host RAM".into()))
        }),
        it.reader_ratio()
            .map(|ratio| (figures::share(Some(ratio)), "waiting for data".into())),
        it.usage
            .avg_gpu_util
            .map(|percent| (figures::percent(Some(percent)), "GPU utilisation".into())),
        it.speed()
            .and_then(|speed| speed.samples_per_joule)
            .map(|samples| (text::figure(samples), "samples per joule".into())),
    ];
    html! {
        @if let Some(best) = verdict::passed_over(report) { p.aside { "At " (sanitize::line(&best.to_string())) ":" } }
        ul.figures { @for (value, name) in tiles.iter().flatten() { li { b { (value) } " " (name) } } }
    }
}

fn machine(report: &Report) -> String {
    let hardware = &report.hardware;
    if hardware.gpus.is_empty() {
        hardware.cpu_model()
    } else {
        hardware.gpu_model()
    }
}

/// The edit, with a diff's lines in their colours. The words about a diff are not part of what is copied.
fn edit(paste: &str) -> Markup {
    let paste = sanitize::whole(&paste.replace("\r\n", "\n"));
    let Some((how, diff)) = paste.split_once('\n').filter(|_| paste.contains("\n@@ ")) else {
        return html! { pre.paste { (paste) } };
    };
    let is = |line: &str, sign: &str| line.starts_with(sign) && !line.starts_with(&sign.repeat(3));
    html! {
        p.aside { "Make " (how.replace('`', "")) ":" }
        pre.paste { @for line in diff.lines() { span.old[is(line, "-")].new[is(line, "+")] { (line) } "\n" } }
    }
}

pub fn header(document: &Document, answer: &Answer) -> Markup {
    let report = &document.report;
    html! {
        header #recommendation {
            p.eyebrow { "Measured on " (sanitize::line(&machine(report))) }
            h1 { (sanitize::line(&answer.headline.action)) }
            @if let Some(paste) = answer.edit { (edit(paste)) }
            @if let Some(code) = &answer.additions { (edit(code)) }
            @if let Some(best) = &report.best { (key_figures(report, best)) }
            dl.parts { @for part in &answer.parts {
                dt { (part.label) }
                dd { @for line in &part.lines { p { (sanitize::line(line)) } } }
            } }
            @for it in &document.notes() { (super::finding(it)) }
        }
    }
}

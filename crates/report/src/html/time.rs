//! Where a step's time goes, and the loader's.

use maud::{Markup, html};
use orchestrate_core::diagnosis::{Diagnosis, Share};
use orchestrate_core::rank::Report;
use orchestrate_core::text::figure;

use crate::diagnosis::{parts, percent};
use crate::sanitize;

const MOST_BARS: usize = 8;
/// For waiting for data, copying, the GPU and the host.
const COLOURS: [&str; 4] = ["series1", "series3", "series0", "series2"];

fn width(share: f64) -> String {
    format!("width: {:.1}%", 100.0 * share)
}

fn bars(title: &str, shares: &[Share], colour: &str) -> Markup {
    html! {
        @if !shares.is_empty() {
            h3 { (title) }
            ul.bars.(colour) { @for it in shares.iter().take(MOST_BARS) {
                li { code { (sanitize::line(&it.name)) } b { (percent(it.share)) } span { i style=(width(it.share)) {} } }
            } }
        }
    }
}

pub fn section(report: &Report) -> Markup {
    let Some(
        it @ Diagnosis {
            step: Some(step), ..
        },
    ) = &report.diagnosis
    else {
        return html! {};
    };
    let all = parts(step).into_iter().zip(COLOURS);
    let known: Vec<_> = all
        .filter_map(|((name, share), colour)| Some((name, share?, colour)))
        .collect();
    html! {
        section #time {
            h2 {
                "Where a step's time goes"
                @if let Some(ips) = it.ceiling_ips { small { (figure(ips)) " samples/s if loading took no time" } }
            }
            div.split aria-hidden="true" { @for (name, share, colour) in &known {
                i.(colour) style=(width(*share)) title=(name) {}
            } }
            ul.legend { @for (name, share, colour) in &known { li.(colour) { i.swatch {} b { (percent(*share)) } " " (name) } } }
            (bars("The loader's time", &it.costs, COLOURS[0]))
            (bars("Where the loop waits for the GPU, as a share of a step", &it.stalls, COLOURS[2]))
            @if !it.warnings.is_empty() { h3 { "The job's warnings about speed" } }
            @for line in &it.warnings { pre { (sanitize::line(line)) } }
        }
    }
}

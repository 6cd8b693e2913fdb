//! The report of `estimate`.

use std::collections::BTreeMap;

use orchestrate_core::cell::describe_axes;
use orchestrate_core::estimate::{Estimate, Finding, Prediction, Tightness};
use orchestrate_core::memory::Figure;
use orchestrate_core::text;
use serde::Serialize;

use crate::figures::{list, mib, or_dash};
use crate::message::{Message, note, warning};
use crate::page::{Page, columns, title};
use crate::{figures, page};

#[derive(Serialize)]
pub struct EstimateReport {
    /// Of the stored run.
    job: Option<String>,
    /// Of the described model, defaults included.
    settings: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    estimate: Estimate,
    findings: Vec<Message>,
}

impl EstimateReport {
    pub fn new(
        job: Option<String>,
        settings: Option<BTreeMap<String, String>>,
        estimate: Estimate,
    ) -> Self {
        let findings = Message::sorted(estimate.findings.iter().map(|it| message(it, &estimate)));
        Self {
            job,
            settings,
            estimate,
            findings,
        }
    }
}

fn message(finding: &Finding, estimate: &Estimate) -> Message {
    match finding {
        Finding::Tight(tightness, batch, percent) => {
            let room = estimate.room.as_ref().map_or("", |room| &room.name);
            let takes = format!("Batch {batch} takes {percent:.0}% of {room}");
            match *tightness {
                Tightness::OverTotal => {
                    warning("does_not_fit", format!("{takes}: it does not fit."))
                }
                Tightness::OverFree(mb) => warning(
                    "not_free",
                    format!(
                        "{takes}: more than the {} that is free now.",
                        text::memory(mb)
                    ),
                ),
                Tightness::Pressure(pressure) => {
                    let (code, words) = figures::pressure(pressure);
                    warning(code, format!("{takes}: {words}."))
                }
            }
        }
        Finding::AssumedShape(shape) => {
            let (layers, width, tokens) = (
                text::count(shape.layers, "layer"),
                shape.width,
                shape.seq_len,
            );
            note(
                "assumed_shape",
                format!(
                    "A count says nothing of activations. These are a transformer's, with {layers} of width {width} on {tokens} tokens. `orchestrate vram` measures yours."
                ),
            )
        }
        Finding::RanOutAt(batch) => warning(
            "ran_out",
            format!("In that run, batch {batch} ran out of GPU memory."),
        ),
        Finding::FarFromMeasured(batch) => warning(
            "far_from_measured",
            format!(
                "The largest measured batch is {batch}, so errors grow. Measure a nearer one with `orchestrate vram`."
            ),
        ),
        Finding::ForAxes(axes) => note("axes", format!("These are for {}.", describe_axes(axes))),
        Finding::NoContext => note(
            "no_context",
            "The run has no figure from NVML, so the CUDA context comes on top: up to about 0.8 GiB.",
        ),
    }
}

type Column = (&'static str, fn(&Prediction) -> Option<f64>);

const PARTS: [Column; 8] = [
    ("weights", |p| Some(p.breakdown?.weights_mb)),
    ("gradients", |p| Some(p.breakdown?.gradients_mb)),
    ("optimizer", |p| Some(p.breakdown?.optimizer_mb)),
    ("batches", |p| Some(p.breakdown?.batches_mb)),
    ("activations", |p| Some(p.breakdown?.activations_mb)),
    ("overhead", |p| Some(p.breakdown?.overhead_mb)),
    ("allocated", |p| p.allocated_mb),
    ("reserved", |p| {
        if p.breakdown.is_none() {
            p.reserved_mb
        } else {
            None
        }
    }),
];

impl Page for EstimateReport {
    fn blocks(&self) -> Vec<Vec<String>> {
        let Estimate {
            figure,
            parameters,
            measured_batches,
            predictions,
            room,
            largest_batch,
            ..
        } = &self.estimate;
        let mut lead = vec![title(&format!(
            "Estimated peak {}, in MiB",
            figures::kind_of_memory(*figure)
        ))];
        lead.extend(
            self.job
                .clone()
                .or(self.settings.as_ref().map(describe_axes))
                .map(|job| page::wrap(&job, "  ")),
        );
        lead.extend(parameters.map(|count| format!("  Parameters: {}", text::whole(count as f64))));
        lead.extend(
            (!measured_batches.is_empty())
                .then(|| page::wrap(&list(measured_batches), "  From the measured batches ")),
        );

        let parts: Vec<&Column> = PARTS
            .iter()
            .filter(|(_, of)| predictions.iter().any(|p| of(p).is_some()))
            .collect();
        let mut rows: Vec<Vec<String>> = vec![
            ["batch"]
                .into_iter()
                .chain(parts.iter().map(|(name, _)| *name))
                .chain(["total", "here"])
                .map(String::from)
                .collect(),
        ];
        for prediction in predictions {
            let here = prediction.room_pct.map(|percent| format!("{percent:.0}%"));
            let figures = parts
                .iter()
                .map(|(_, of)| mib(of(prediction)))
                .chain([mib(Some(prediction.peak_mb)), or_dash(here)]);
            rows.push(
                [prediction.batch_size.to_string()]
                    .into_iter()
                    .chain(figures)
                    .collect(),
            );
        }

        let mut fits = Vec::new();
        let alike = predictions.chunk_by(|a, b| a.gpus_that_fit == b.gpus_that_fit);
        for last in alike.filter_map(<[Prediction]>::last) {
            if *figure == Figure::HostRam {
                break;
            }
            let gpus = if last.gpus_that_fit.is_empty() {
                "no common GPU".into()
            } else {
                last.gpus_that_fit.join(", ")
            };
            fits.push(page::wrap(
                &format!("Batch {} stays under 90% of: {gpus}", last.batch_size),
                "",
            ));
        }
        fits.push(title(&match room {
            None => "There is no GPU here to hold it against.".into(),
            Some(room) => {
                let fitting = predictions
                    .iter()
                    .filter(|prediction| prediction.fits == Some(true))
                    .count();
                let verdict = match fitting {
                    0 => "It does not fit",
                    _ if fitting == predictions.len() => "It fits",
                    _ => "The smaller batches fit",
                };
                let largest = largest_batch.map_or(String::new(), |batch| {
                    format!(" Up to batch {batch} stays under 90%.")
                });
                format!(
                    "{verdict} here, on {} ({}).{largest}",
                    room.name,
                    text::memory(room.total_mb)
                )
            }
        }));
        vec![lead, columns(&rows, "  "), fits]
    }

    fn findings(&self) -> &[Message] {
        &self.findings
    }
}

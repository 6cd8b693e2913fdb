//! The report of `estimate`.

use std::collections::BTreeMap;

use orchestrate_core::cell::describe_axes;
use orchestrate_core::estimate::{Estimate, Prediction};
use orchestrate_core::finding::Finding;
use orchestrate_core::text;
use orchestrate_core::tools::Figure;
use serde::Serialize;

use super::{ToolReport, list, mib, or_dash, title};
use crate::render::page;
use crate::render::table::columns;

#[derive(Serialize)]
pub struct EstimateReport {
    /// Of the stored run.
    pub job: Option<String>,
    /// Of the described model, defaults included.
    pub settings: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    pub estimate: Estimate,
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
        p.reserved_mb.filter(|_| p.breakdown.is_none())
    }),
];

impl ToolReport for EstimateReport {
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
        let mut lead = vec![title(&format!("Estimated peak {}, in MiB", figure.name()))];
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
        let alike = predictions
            .chunk_by(|a, b| a.gpus_that_fit == b.gpus_that_fit)
            .filter(|_| *figure != Figure::HostRam);
        for last in alike.filter_map(<[Prediction]>::last) {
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

    fn findings(&self) -> &[Finding] {
        &self.estimate.findings
    }
}

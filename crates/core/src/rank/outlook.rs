//! What a report shows beside its measured cells: the scout's turns, and the model's predictions.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::cell::Cell;
use crate::fitted::Fitted;
use crate::model::Setting;
use crate::plan::Plan;
use crate::results::Results;
use crate::scout::{Brief, compare};
use crate::stats::{largest, mean};

/// The model's figures for a cell. Nothing in it was measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Prediction {
    #[serde(flatten)]
    pub setting: Setting,
    pub ips: f64,
    pub ips_low: f64,
    pub ips_high: f64,
    pub peak_vram_mb: Option<f64>,
}

/// A setting that took real turns in the scout.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Scouted {
    #[serde(flatten)]
    pub setting: Setting,
    pub turns: usize,
    /// The mean of its turns, less what the ends of epochs would cost.
    pub ips: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub padding_share: Option<f64>,
    pub reader_ratio: f64,
    pub peak_vram_mb: Option<f64>,
    /// Its rate over the best cell's, from turns that ran next to each other, and the 95% interval.
    pub of_best: Option<f64>,
    pub of_best_low: Option<f64>,
    pub of_best_high: Option<f64>,
}

/// The cells that should fit, up to one doubling from the batches whose steps were seen.
pub fn predictions(
    fitted: &Fitted,
    results: &Results,
    plan: &Plan,
    best: &Cell,
) -> Vec<Prediction> {
    let model = &fitted.model;
    let (bottom, top) = model.step.span();
    let is_known = |batch: &&u32| {
        (bottom / 2..=top.saturating_mul(2)).contains(*batch)
            && model.fits(**batch, fitted.limit_mb)
            && results.ruled_out_by(&best.with_batch(**batch)).is_none()
    };
    let row = |&batch: &u32| {
        plan.space
            .workers
            .iter()
            .map(move |&count| Setting::new(batch, count))
    };
    let predict = |setting: Setting| {
        let (ips, reach) = (
            model.rate(setting) * fitted.ranks,
            (2.0 * model.doubt(setting.batch)).exp(),
        );
        Prediction {
            setting,
            ips,
            ips_low: ips / reach,
            ips_high: ips * reach,
            peak_vram_mb: model.memory.mb(model.filled(setting.batch)),
        }
    };
    let settings = fitted.batches.iter().filter(is_known).flat_map(row);
    let useful = results.useful_workers().unwrap_or(u32::MAX);
    let settings = settings.filter(|it| it.workers <= useful);
    settings.map(predict).collect()
}

/// Fastest first.
pub fn scouted(brief: &Brief, best: Option<Setting>) -> Vec<Scouted> {
    let Some(model) = brief.model() else {
        return Vec::new();
    };
    let log = &brief.log;
    let summary = |setting: Setting| {
        let readings = || log.turns_of(setting).map(|turn| turn.reading);
        let ratio = best.and_then(|best| compare(log, &model, setting, best));
        let ips = mean(readings().map(|it| it.rate()))? * model.epoch_share(setting) * log.ranks();
        Some(Scouted {
            setting,
            turns: readings().count(),
            ips,
            tokens_per_second: log.job.sample_tokens.map(|tokens| ips * tokens),
            padding_share: mean(log.turns_of(setting).filter_map(|it| it.padding_share)),
            reader_ratio: mean(readings().map(|it| it.waiting_share()))?,
            peak_vram_mb: largest(readings().filter_map(|it| it.vram_mb)),
            of_best: ratio.map(|it| it.log.exp()),
            of_best_low: ratio.map(|it| (it.log - it.margin).exp()),
            of_best_high: ratio.map(|it| it.high().exp()),
        })
    };
    let mut settings: BTreeSet<Setting> = log.real_turns().map(|turn| turn.order.setting).collect();
    // Further workers count samples twice, or stood idle.
    settings.retain(|it| log.job.useful_workers.is_none_or(|most| it.workers <= most));
    let mut all: Vec<Scouted> = settings.into_iter().filter_map(summary).collect();
    let rank = |it: &Scouted| it.of_best.unwrap_or(it.ips);
    all.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    all
}

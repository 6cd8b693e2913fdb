//! The grid of a `tune` that scouted: each setting's speed as a share of the best one's.
//!
//! Shares come from turns that ran next to each other, so they hold while the machine's speed wanders.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use orchestrate_core::model::Setting;
use orchestrate_core::rank::Report;
use orchestrate_core::scouting::setting_of;
use orchestrate_core::stats::largest;
use orchestrate_core::text;
use orchestrate_protocol::status::Status;

use crate::matrix::{keep_near, label};
use crate::{figures, outlook, verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Best,
    Yours,
    RuledOut,
}

impl Mark {
    pub fn sign(self) -> char {
        match self {
            Self::Best => '*',
            Self::Yours => '<',
            Self::RuledOut => '!',
        }
    }
}

pub struct Spot {
    /// `None` where the setting failed.
    pub share: Option<f64>,
    pub words: String,
    pub mark: Option<Mark>,
    vram_mb: Option<f64>,
}

impl Spot {
    pub fn sign(&self) -> char {
        self.mark.map_or(' ', Mark::sign)
    }
}

pub struct Compared<'a> {
    report: &'a Report,
    pub batches: Vec<u32>,
    pub workers: Vec<u32>,
    spots: BTreeMap<Setting, Spot>,
    /// What the shares are of: the best setting, or without one the fastest.
    centre: Setting,
    yours: Option<Setting>,
    is_cropped: bool,
}

impl<'a> Compared<'a> {
    /// `None` unless settings took turns in a scout.
    pub fn of(report: &'a Report) -> Option<Self> {
        let fastest = report.scouted.first()?;
        let best = outlook::scouted_best(report);
        let measured = best
            .and(report.best.as_ref())
            .and_then(|it| it.outcome.ips());
        let whole = measured.unwrap_or(fastest.ips);
        let yours = verdict::yours(report).map(setting_of);
        let wall = report.setbacks.iter().filter_map(|it| it.wall).min();
        let limit_mb = report.curves.as_ref().and_then(|curves| curves.limit_mb);
        let mark = |setting: Setting, fits: bool| match Some(setting) {
            it if it == best => Some(Mark::Best),
            it if it == yours => Some(Mark::Yours),
            _ if !fits || wall.is_some_and(|wall| setting.batch >= wall) => Some(Mark::RuledOut),
            _ => None,
        };

        let mut spots = BTreeMap::new();
        for it in &report.scouted {
            let share = Some(it.of_best.unwrap_or(it.ips / whole));
            let is_over = it
                .peak_vram_mb
                .zip(limit_mb)
                .is_some_and(|(mb, limit)| mb > limit);
            let spot = Spot {
                share,
                words: figures::share(share),
                mark: mark(it.setting, !is_over),
                vram_mb: it.peak_vram_mb,
            };
            spots.insert(it.setting, spot);
        }
        // What a setting showed in a process of its own counts for more, but for its share.
        let ran = report
            .trials
            .iter()
            .filter(|row| row.outcome.status() != Status::Skipped && !outlook::is_switched(report));
        for row in ran {
            let (outcome, setting) = (&row.outcome, setting_of(&row.outcome.cell()));
            let scouted = spots.get(&setting).and_then(|it| it.share);
            let share = outcome.ips().map(|ips| scouted.unwrap_or(ips / whole));
            let spot = Spot {
                share,
                words: share.map_or(label(outcome), |_| figures::share(share)),
                mark: mark(setting, row.within_limits).filter(|_| share.is_some()),
                vram_mb: share.and(outcome.memory.peak_vram_mb),
            };
            spots.insert(setting, spot);
        }
        let values = |of: fn(&Setting) -> u32| spots.keys().map(of).sorted().dedup().collect();
        Some(Self {
            report,
            batches: values(|it| it.batch),
            workers: values(|it| it.workers),
            spots,
            centre: best.unwrap_or(fastest.setting),
            yours,
            is_cropped: false,
        })
    }

    /// Keeps the part around the best setting, the user's own and the fastest that is safe.
    pub fn crop(&mut self, rows: usize, columns: usize) {
        self.is_cropped = self.batches.len() > rows || self.workers.len() > columns;
        let safe = self
            .spots
            .iter()
            .filter(|(_, it)| it.mark != Some(Mark::RuledOut));
        let shares = safe.filter_map(|(&setting, it)| Some((setting, it.share?)));
        let fastest = shares.max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0);
        let (centre, kept) = (self.centre, [self.yours, fastest]);
        let kept = |of: fn(&Setting) -> u32| kept.iter().flatten().map(of).collect_vec();
        keep_near(&mut self.batches, centre.batch, &kept(|it| it.batch), rows);
        let has_spot = |workers: &u32| {
            let at = |&batch: &u32| self.spots.contains_key(&Setting::new(batch, *workers));
            self.batches.iter().any(at)
        };
        self.workers.retain(has_spot);
        keep_near(
            &mut self.workers,
            centre.workers,
            &kept(|it| it.workers),
            columns,
        );
    }

    pub fn title(&self) -> String {
        let whole = match outlook::scouted_best(self.report) {
            Some(_) => "the best",
            None => "the fastest",
        };
        let part = if self.is_cropped { ", around it" } else { "" };
        let plane = outlook::plane(self.report);
        format!("Speed by batch and workers{plane}, as a share of {whole}{part}")
    }

    pub fn get(&self, batch: u32, workers: u32) -> Option<&Spot> {
        self.spots.get(&Setting::new(batch, workers))
    }

    pub fn shows_vram(&self) -> bool {
        self.spots.values().any(|it| it.vram_mb.is_some())
    }

    /// The most that a setting of the batch took.
    pub fn vram(&self, batch: u32) -> String {
        let row = self.spots.iter().filter(|(at, _)| at.batch == batch);
        figures::or_dash(largest(row.filter_map(|(_, it)| it.vram_mb)).map(text::memory))
    }

    /// The signs that are shown, and what each means.
    pub fn legend(&self) -> Vec<(char, &'static str)> {
        let places = self.batches.iter().cartesian_product(&self.workers);
        let shown = places
            .map(|(&batch, &workers)| self.get(batch, workers))
            .collect_vec();
        let marks: BTreeSet<Mark> = shown.iter().flatten().filter_map(|it| it.mark).collect();
        let is_outrun = |it: &&Spot| it.share > Some(1.005) && it.mark != Some(Mark::RuledOut);
        let most = 1.0 + self.report.plan.tolerance;
        let is_beaten = self
            .report
            .scouted
            .iter()
            .any(|it| it.of_best_low > Some(most));
        let meaning = |mark: Mark| match mark {
            Mark::Best if !is_beaten && shown.iter().flatten().any(is_outrun) => {
                "best (those above 100% tie with it, or are within the noise)"
            }
            Mark::Best => "best",
            Mark::Yours => "yours",
            Mark::RuledOut => "not safe",
        };
        let gaps = shown
            .iter()
            .any(Option::is_none)
            .then_some(('·', "not tried"));
        let signs = marks.into_iter().map(|mark| (mark.sign(), meaning(mark)));
        signs.chain(gaps).collect()
    }
}

//! Shows two runs side by side, in every format.

mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use console::style;
use itertools::Itertools;
use orchestrate_common::error::Result;
use orchestrate_common::secrets;
use orchestrate_core::compare::{Comparison, Pair, Standards};
use orchestrate_core::identity::{Aspect, Identity};
use orchestrate_core::rank::Report;
use orchestrate_core::text;
use orchestrate_core::trial::FORMAT_VERSION;
use serde::Serialize;
use serde_json::json;

use crate::document::AdvisedRow;
use crate::message::Message;
use crate::sanitize::SecretAxes;
use crate::sheet::{Section, Sheet};
use crate::stdout::to_stdout;
use crate::table;
use crate::{Format, csv, html, identity, markdown, page, sanitize};

const MOST_TERMINAL_ROWS: usize = 12;

/// One of the two runs.
pub struct Side {
    pub run_dir: PathBuf,
    pub identity: Identity,
    pub report: Report,
}

impl Side {
    /// All that could explain a change, by name.
    fn traits(&self) -> BTreeMap<String, String> {
        let plan = &self.report.plan;
        let list = |values: &[u32]| values.iter().join(",");
        // The hardware is among the surroundings.
        let job =
            self.identity.aspects.iter().filter(|(aspect, _)| {
                !matches!(aspect, Aspect::Gpu | Aspect::GpuCount | Aspect::Cpu)
            });
        let job = job.map(|(aspect, value)| (identity::name(*aspect).to_owned(), value.clone()));
        let files = self
            .identity
            .files
            .iter()
            .filter(|(path, _)| !self.identity.outputs.contains(*path));
        let ranges = [
            ("--batch".into(), list(&plan.space.batch)),
            ("--workers".into(), list(&plan.space.workers)),
            ("--max-vram".into(), plan.max_vram.to_string()),
        ];
        job.chain(files.map(|(path, digest)| (format!("contents of {path}"), digest.clone())))
            .chain(ranges)
            .chain(
                plan.space
                    .axes
                    .iter()
                    .map(|(name, values)| (format!("--axis {name}"), values.join(","))),
            )
            .chain(table::surroundings(&self.report))
            .collect()
    }
}

#[derive(Serialize)]
struct Summary<'a> {
    run_dir: &'a PathBuf,
    best: Option<AdvisedRow<'a>>,
    cells_missing: usize,
}

#[derive(Serialize)]
struct Difference {
    name: String,
    a: Option<String>,
    b: Option<String>,
}

impl Difference {
    fn masked(self) -> Self {
        let [a, b] = [self.a, self.b].map(|value| Some(secrets::mask(&value?)));
        Self { a, b, ..self }
    }
}

/// As JSON, it is the output of `compare --format json`.
#[derive(Serialize)]
pub struct SideBySide<'a> {
    format_version: u32,
    a: Summary<'a>,
    b: Summary<'a>,
    differences: Vec<Difference>,
    findings: Vec<Message>,
    #[serde(skip)]
    secret_axes: SecretAxes<'a>,
    #[serde(flatten)]
    pub comparison: Comparison<'a>,
}

impl<'a> SideBySide<'a> {
    pub fn new(a: &'a Side, b: &'a Side, standards: Standards) -> Self {
        let summary = |Side {
                           run_dir, report, ..
                       }: &'a Side| Summary {
            run_dir,
            best: report.best.as_ref().map(AdvisedRow::new),
            cells_missing: report.cells_missing,
        };
        let (of_a, of_b) = (a.traits(), b.traits());
        let names: BTreeSet<&String> = of_a.keys().chain(of_b.keys()).collect();
        let differences = names
            .into_iter()
            .map(|name| Difference {
                name: name.clone(),
                a: of_a.get(name).cloned(),
                b: of_b.get(name).cloned(),
            })
            .filter(|difference| difference.a != difference.b)
            .map(Difference::masked)
            .collect();
        let comparison = Comparison::of(&a.report, &b.report, standards);
        let findings = words::findings(&a.report, &b.report, &comparison);
        Self {
            format_version: FORMAT_VERSION,
            a: summary(a),
            b: summary(b),
            differences,
            findings,
            secret_axes: SecretAxes::of(&[&a.report.plan, &b.report.plan]),
            comparison,
        }
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let printed = to_stdout(|out| match format {
            Format::Table => out.write_all(self.terminal().as_bytes()),
            Format::Json => self.secret_axes.write_json(out, self),
            Format::Csv => self.csv(out),
            Format::Md => out.write_all(self.sheet(markdown::MOST_ROWS).markdown().as_bytes()),
            Format::Html => out.write_all(self.sheet(html::MOST_ROWS).html().as_bytes()),
        });
        self.findings.iter().for_each(Message::say);
        printed
    }

    fn terminal(&self) -> String {
        let mut lines = vec![style(words::title(self)).bold().to_string()];
        lines.extend(
            words::lead(self)
                .iter()
                .map(|words| format!("  {}", sanitize::line(words))),
        );
        let cells = words::cells(&self.comparison, MOST_TERMINAL_ROWS);
        if !cells.rows.is_empty() {
            let mut rows = vec![
                cells
                    .columns
                    .iter()
                    .map(|column| column.title.clone())
                    .collect(),
            ];
            rows.extend(
                cells
                    .rows
                    .iter()
                    .map(|(_, row)| row.iter().map(|it| sanitize::line(&it.words)).collect()),
            );
            lines.extend(
                [String::new()]
                    .into_iter()
                    .chain(page::columns(&rows, "  "))
                    .chain(cells.omission()),
            );
        }
        lines.push(format!("\n{}", words::differences_title(self)));
        for Difference { name, a, b } in self.differences.iter().take(MOST_TERMINAL_ROWS) {
            let [a, b] = [a, b].map(|value| sanitize::line(value.as_deref().unwrap_or("none")));
            lines.push(format!("  {}: {a} -> {b}", sanitize::line(name)));
        }
        let more = self.differences.len().saturating_sub(MOST_TERMINAL_ROWS);
        lines.extend((more > 0).then(|| {
            format!(
                "  and {}; --format json has them",
                text::count(more, "other")
            )
        }));
        lines.join("\n") + "\n"
    }

    fn csv(&self, out: impl Write) -> io::Result<()> {
        let figures = "verdict change change_low change_high assumed status_a status_b ips_a ips_b peak_vram_mb_a peak_vram_mb_b";
        let cells = &self.comparison.cells;
        let mut keys = vec!["batch_size".to_owned(), "num_workers".to_owned()];
        keys.extend(csv::axis_keys(
            cells.iter().flat_map(|pair| pair.cell.axes.keys()),
        ));
        keys.extend(figures.split(' ').map(str::to_owned));
        let object = |Pair {
                          cell,
                          verdict,
                          change,
                          a,
                          b,
                      }: &Pair| {
            Ok(json!({
                "batch_size": cell.batch_size, "num_workers": cell.num_workers, "axes": cell.axes,
                "verdict": verdict, "change": change.map(|it| it.share), "assumed": change.map(|it| it.assumed),
                "change_low": change.map(|it| it.low), "change_high": change.map(|it| it.high),
                "status_a": a.status(), "status_b": b.status(), "ips_a": a.ips(), "ips_b": b.ips(),
                "peak_vram_mb_a": a.memory.peak_vram_mb, "peak_vram_mb_b": b.memory.peak_vram_mb,
            }))
        };
        csv::write_objects(out, &keys, cells.iter().map(object))
    }

    fn sheet(&self, most_rows: usize) -> Sheet<'_> {
        let cells = words::cells(&self.comparison, most_rows);
        let differences = words::differences(self);
        Sheet {
            title: words::title(self).to_string(),
            lead: words::lead(self),
            findings: &self.findings,
            sections: vec![
                Section::new("cells", "Settings in both runs", cells),
                Section::new("differences", words::differences_title(self), differences),
            ],
        }
    }
}

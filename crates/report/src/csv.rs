//! CSV with one line for each cell, and the keys of `--format json`. No field is a spreadsheet formula.

use std::collections::BTreeSet;
use std::io::{self, Write};

use itertools::Itertools;
use orchestrate_core::rank::Report;
use serde_json::Value;

use crate::document::AdvisedRow;
use crate::sanitize;

/// These come first, then the further axes, then every other key by name.
const LEADING: [&str; 8] = [
    "batch_size",
    "num_workers",
    "status",
    "best",
    "ips",
    "ips_low",
    "ips_high",
    "peak_vram_mb",
];
const AXIS: &str = "axis_";

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(words) => {
            let words = sanitize::line(words);
            let is_formula = words.trim_start().starts_with(['=', '+', '-', '@'])
                && !words.parse::<f64>().is_ok_and(f64::is_finite);
            if is_formula {
                format!("'{words}")
            } else {
                words
            }
        }
        Value::Array(items) => items.iter().map(field).join(" "),
        Value::Object(_) => sanitize::line(&value.to_string()),
        _ => value.to_string(),
    }
}

/// Writes the named keys of each object.
pub fn write_objects(
    out: impl Write,
    keys: &[String],
    objects: impl Iterator<Item = serde_json::Result<Value>>,
) -> io::Result<()> {
    // Keeps the kind of an I/O error, by which a full disk is told from a closed pipe.
    let unwrap = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer
        .write_record(keys.iter().map(|key| sanitize::line(key)))
        .map_err(unwrap)?;
    for object in objects {
        let object = object?;
        let value = |key: &String| {
            key.strip_prefix(AXIS)
                .map_or(&object[key], |name| &object["axes"][name])
        };
        writer
            .write_record(keys.iter().map(|key| field(value(key))))
            .map_err(unwrap)?;
    }
    writer.flush()
}

/// The columns for the axes with these names.
pub fn axis_keys<'a>(names: impl Iterator<Item = &'a String>) -> impl Iterator<Item = String> {
    names
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(|name| format!("{AXIS}{name}"))
}

pub fn write(out: impl Write, report: &Report) -> io::Result<()> {
    let mut keys = LEADING.map(str::to_owned).to_vec();
    keys.extend(axis_keys(
        report.trials.iter().flat_map(|row| row.outcome.axes.keys()),
    ));
    if let Value::Object(first) = serde_json::to_value(report.trials.first().map(AdvisedRow::new))?
    {
        keys.extend(
            first
                .into_iter()
                .map(|it| it.0)
                .filter(|key| key != "axes" && key != "remedy" && !LEADING.contains(&&**key)),
        );
    }
    let best = report.best.as_ref().map(|best| best.outcome.cell());
    let objects = report.trials.iter().map(|row| {
        let mut object = serde_json::to_value(AdvisedRow::new(row))?;
        object["best"] = (Some(row.outcome.cell()) == best).into();
        Ok(object)
    });
    write_objects(out, &keys, objects)
}

//! Lists and ranges of axis values.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::cell::Cell;

/// The most values on one axis.
pub const MAX_VALUES: usize = 20_000;
const MAX_BATCH: u32 = 1 << 30;
const MAX_WORKERS: u32 = 4096;

/// Batch sizes. A range with no step doubles, and includes both ends.
pub fn batch_list(text: &str) -> Result<Vec<u32>, String> {
    let values = list(text, MAX_BATCH, |n| n.saturating_mul(2).max(1))?;
    if values[0] == 0 {
        return Err("a batch size must be at least 1; try 8..256".into());
    }
    Ok(values)
}

/// Worker counts. A range with no step takes every whole number.
pub fn workers_list(text: &str) -> Result<Vec<u32>, String> {
    list(text, MAX_WORKERS, |n| n + 1)
}

/// `BATCH,WORKERS`.
pub fn cell(text: &str) -> Result<Cell, String> {
    match items(text).collect::<Vec<_>>()[..] {
        [batch, workers] if number(batch, MAX_BATCH)? > 0 => Ok(Cell::new(
            number(batch, MAX_BATCH)?,
            number(workers, MAX_WORKERS)?,
        )),
        _ => Err("give a batch size and a worker count, such as 32,2".into()),
    }
}

/// `NAME=A,B,C`. The values keep their order, and a range of whole numbers is spelled out.
pub fn axis(text: &str) -> Result<(String, Vec<String>), String> {
    const FORM: &str = "write NAME=VALUE,VALUE, such as prefetch=2,4";
    const TAKEN: [&str; 9] = [
        "batch",
        "batch_size",
        "workers",
        "num_workers",
        "output",
        "scratch",
        "accumulate",
        "warmup_steps",
        "measure_steps",
    ];
    let (name, rest) = text.split_once('=').ok_or(FORM)?;
    let name = name.trim().replace('-', "_");
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(format!(
            "an axis is named in letters, digits and `_`; {FORM}"
        ));
    }
    if TAKEN.contains(&name.as_str()) {
        return Err(format!(
            "`{name}` is built in; use its own option, such as --batch or --workers"
        ));
    }
    let mut values = Vec::new();
    let mut seen = BTreeSet::new();
    for item in rest
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
    {
        let spelled = match list(item, MAX_BATCH, |n| n + 1) {
            Ok(numbers) if item.contains("..") => numbers.iter().map(u32::to_string).collect(),
            _ => vec![item.to_owned()],
        };
        values.extend(
            spelled
                .into_iter()
                .filter(|value| seen.insert(value.clone())),
        );
    }
    if values.is_empty() {
        return Err(format!("the axis `{name}` has no values; {FORM}"));
    }
    Ok((name, values))
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ",;[]\"'\u{feff}".contains(c))
        .filter(|item| !item.is_empty())
}

fn list(text: &str, most: u32, next: fn(u32) -> u32) -> Result<Vec<u32>, String> {
    // Spaces separate values, so close up those around the signs of a range first.
    let mut text = text.split_whitespace().join(" ");
    for sign in ["..=", "...", "…", "–", "—"] {
        text = text.replace(sign, "..");
    }
    for (loose, tight) in [
        (" - ", ".."),
        (" ..", ".."),
        (".. ", ".."),
        (" :", ":"),
        (": ", ":"),
    ] {
        text = text.replace(loose, tight);
    }
    let mut values = BTreeSet::new();
    for item in items(&text) {
        let (from, to, step) = range(item, most)?;
        let mut value = from;
        while value < to && values.len() <= MAX_VALUES {
            values.insert(value);
            value = step.map_or_else(|| next(value), |step| value.saturating_add(step));
        }
        // A fixed step keeps to its grid.
        if step.is_none() || value == to {
            values.insert(to);
        }
        if values.len() > MAX_VALUES {
            return Err(format!(
                "more than {MAX_VALUES} values; use a larger step, as in 32..1024:32"
            ));
        }
    }
    if values.is_empty() {
        return Err(
            "the list is empty; write a range such as 8..256, or values such as 48,96".into(),
        );
    }
    Ok(values.into_iter().collect())
}

fn range(item: &str, most: u32) -> Result<(u32, u32, Option<u32>), String> {
    let (ends, step) = item
        .split_once(':')
        .map_or((item, None), |(ends, step)| (ends, Some(step)));
    let dash = || ends.split_once('-').filter(|(from, _)| !from.is_empty());
    let Some((from, to)) = ends.split_once("..").or_else(dash) else {
        if step.is_some() {
            return Err(format!(
                "`{item}` has a step but no range; write FROM..TO:STEP, as in 32..128:32"
            ));
        }
        let value = number(ends, most)?;
        return Ok((value, value, None));
    };
    if from.is_empty() || to.is_empty() {
        return Err(format!("the range `{item}` needs both ends, as in 8..256"));
    }
    let (from, to) = (number(from, most)?, number(to, most)?);
    if from > to {
        return Err(format!(
            "the range `{item}` runs backwards; write {to}..{from}"
        ));
    }
    match step.map(|step| number(step, u32::MAX)).transpose()? {
        Some(0) => Err(format!("the step in `{item}` is 0; it must be at least 1")),
        step => Ok((from, to, step)),
    }
}

fn number(text: &str, most: u32) -> Result<u32, String> {
    let digits = text.replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|b| b.is_ascii_digit()) {
        return Err(format!(
            "`{text}` is not a whole number of 0 or more; write 8..256, 48,96 or 32..128:32"
        ));
    }
    if digits.len() == 3 && digits.starts_with('0') {
        return Err(format!(
            "`{text}` looks like the end of a number with a thousands separator; write 1024, not 1,024"
        ));
    }
    digits
        .parse()
        .ok()
        .filter(|&n| n <= most)
        .ok_or_else(|| format!("{text} is above the limit of {most}"))
}

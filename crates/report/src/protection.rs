//! What is said about the protection of the user's files.

use std::path::Path;

use orchestrate_common::files::shorten;
use orchestrate_core::rank::Report;
use orchestrate_core::text;
use orchestrate_protocol::protection::{Offer, Protection, Refusal};

/// A list of paths takes about a line.
const LIST_WIDTH: usize = 90;

/// The start of the list, and how long the rest is.
fn some_of(mut paths: Vec<String>) -> String {
    paths.dedup();
    let fits = |&count: &usize| {
        paths
            .iter()
            .take(count)
            .map(|it| it.len() + 2)
            .sum::<usize>()
            <= LIST_WIDTH
    };
    let shown = (1..=4).rfind(fits).unwrap_or(1);
    match paths.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => format!(
            "{} and {} more (--format json lists them)",
            first.join(", "),
            rest.len()
        ),
        _ => paths.join(", "),
    }
}

pub fn diverted(report: &Report) -> Option<String> {
    let paths = report.diverted.iter();
    let paths = some_of(paths.map(|it| shorten(Path::new(&it.path))).collect());
    (!paths.is_empty()).then(|| match report.protection {
        Some(Protection::Overlay) => {
            format!("Your files are untouched. The job's changes to these were diverted: {paths}.")
        }
        Some(Protection::Landlock) => format!(
            "Python's changes to these were diverted: {paths}. Other programs' writes were refused, except in caches, /dev/shm and temporary folders."
        ),
        Some(Protection::Python) | None => format!(
            "Python's changes to these were diverted: {paths}. Those of other programs were not covered."
        ),
    })
}

/// For `doctor`.
pub fn summary(level: Protection) -> &'static str {
    match level {
        Protection::Overlay => "overlay: every program's changes to files are diverted",
        Protection::Landlock => "Landlock: Python's changes are diverted, and others' refused",
        Protection::Python => "Python only: other programs change real files",
    }
}

/// One line on what is not covered, if anything. `wrapper` is the shell script that the command starts with.
pub fn gap(offer: &Offer, wrapper: Option<&str>) -> Option<String> {
    let cause = match offer.refused.as_ref()? {
        Refusal::Namespace(_) => "mount namespaces".into(),
        Refusal::Overlay(error) => format!("overlay mounts ({error})"),
    };
    let others = match wrapper {
        Some(wrapper) => format!("the shell commands in {wrapper}, other programs and native code"),
        None => "shell commands, other programs and native code".into(),
    };
    let fate = match offer.level {
        Protection::Landlock => {
            "get \"Permission denied\", except in caches, /dev/shm and temporary folders, which are not covered"
        }
        _ => "are not covered, and can overwrite or delete your real files",
    };
    Some(format!(
        "This machine refuses {cause}, so only Python's changes to files are diverted: {others} {fate}."
    ))
}

/// For a failed trial whose output shows an error that the protection may have caused.
pub fn obstacle(level: Protection, output: &str) -> Option<String> {
    let errors: &[&str] = match level {
        Protection::Python => &[],
        Protection::Landlock => &["Permission denied"],
        Protection::Overlay => &[
            "Value too large for defined data type",
            "Invalid cross-device link",
            "Read-only file system",
            "Device or resource busy",
        ],
    };
    let error = errors.iter().find(|error| output.contains(**error))?;
    Some(format!(
        "the job's \"{error}\" may come from the protection of your files. Have the command write to {{scratch}} ($ORCHESTRATE_SCRATCH), or pass --no-protect to let it change real files."
    ))
}

pub fn slow_start(seconds: f64, built: &[&Path]) -> String {
    format!(
        "the script ran for {} before any step, and in that time wrote {}. Your files are protected, so each start writes that anew. If it is a cache, run the script once by itself first.",
        text::duration(seconds),
        some_of(built.iter().map(|path| shorten(path)).collect())
    )
}

pub fn copied_in_vain(path: &Path) -> String {
    format!(
        "the script opens {} for writing, which must be copied for each start; open it read-only if you can",
        path.display()
    )
}

//! Refuses a command that cannot be run, or that some value of the space would never reach.

use orchestrate_common::error::{Error, Result};
use orchestrate_common::secrets;
use orchestrate_core::cell::Space;
use orchestrate_core::job::{Job, loader_option};
use orchestrate_core::placeholders;

use super::probe_orders::loader_value;
use super::python;

pub(super) fn check(job: &Job, space: &Space) -> Result<()> {
    if !job.cwd.is_dir() {
        return Err(Error::input(
            format!("the job's folder {} is gone", job.cwd.display()),
            "give the whole command again, with --out, from where the job is now",
        ));
    }
    let known = || {
        placeholders::BUILT_IN
            .into_iter()
            .chain(space.axes.keys().map(String::as_str))
    };
    // A word with spaces may be program text, with braces of its own.
    for name in job
        .command
        .iter()
        .filter(|word| !word.contains(char::is_whitespace))
        .flat_map(|word| placeholders::names(word))
    {
        let slip = known().find(|known| {
            strsim::damerau_levenshtein(&name.to_lowercase(), known) <= 1 && name.len() > 3
        });
        if let Some(meant) = slip
            && known().all(|known| known != name)
        {
            return Err(Error::input(
                format!("the command has an unknown placeholder, {{{name}}}"),
                format!("did you mean {{{meant}}}?"),
            ));
        }
    }
    for name in job
        .command
        .iter()
        .flat_map(|word| placeholders::names(word))
    {
        if let Some(needed) = name.strip_prefix("env:")
            && secrets::reveal(&name).is_none()
        {
            return Err(Error::input(
                format!("the command needs the variable {needed}, whose value is not stored"),
                format!("export {needed} again"),
            ));
        }
    }
    for (name, values) in space.axes.iter().filter(|(name, _)| !job.takes(name)) {
        let Some(option) = loader_option(name) else {
            let hint = format!(
                "put {{{name}}} in the command; only prefetch, pin_memory and persistent_workers can be set without"
            );
            return Err(Error::input(
                format!("nothing in the command takes the axis `{name}`"),
                hint,
            ));
        };
        if let Some(value) = values
            .iter()
            .find(|value| loader_value(option, value).is_none())
        {
            let hint = "prefetch takes whole numbers from 1; pin_memory and persistent_workers take true and false";
            return Err(Error::input(
                format!("`{value}` is no value for the DataLoader's {option}"),
                hint,
            ));
        }
    }
    if job.protect {
        python::check_command(job)
    } else {
        Ok(())
    }
}

//! Makes the edited copies of the user's files that one trial is to see. The files themselves are only read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use orchestrate_common::secrets;
use orchestrate_core::edit::{ChangedLine, Edit, splice};
use orchestrate_protocol::knobs::Place;
use orchestrate_sandbox::Sandbox;
use tracing::debug;

/// By a line's number and checksum, its ranges and their new text.
type Splices = BTreeMap<(usize, u32), Vec<(Range<usize>, String)>>;

/// The copy of each file for which no mount stands in, so that the probe has to.
pub type Copies = BTreeMap<String, PathBuf>;

/// Notes the changed lines in the edit. If a line is no longer the one that the probe saw, the edit is
/// dropped, so that the trial looks for the knobs again.
pub fn prepare(edit: &mut Option<Edit>, scratch: &Path, sandbox: Option<&Sandbox>) -> Copies {
    let made = edit.as_mut().map(|edit| make(edit, scratch, sandbox));
    if let Some(Err(error)) = &made {
        debug!("the probe sets the values, as the edit cannot be made: {error}");
        *edit = None;
    }
    made.and_then(Result::ok).unwrap_or_default()
}

fn make(edit: &mut Edit, scratch: &Path, sandbox: Option<&Sandbox>) -> io::Result<Copies> {
    let mut files: BTreeMap<String, Splices> = BTreeMap::new();
    for value in edit.changed() {
        if let Place::File {
            path,
            line,
            start,
            end,
            checksum,
            ..
        } = &value.knob.place
        {
            let file = files.entry(path.clone()).or_default();
            let line = file.entry((*line, *checksum)).or_default();
            line.push((*start..*end, value.text()));
        }
    }
    let mut names = BTreeMap::new();
    for (number, (path, splices)) in files.into_iter().enumerate() {
        let name = format!("edited-{number}");
        let content = edited(&path, splices, &mut edit.lines)?;
        write_copy(&scratch.join(&name), &content, fs::metadata(&path)?.mode())?;
        names.insert(path, name);
    }
    let mut copies = Copies::new();
    for (path, name) in names {
        let copy = sandbox.map_or(scratch, |it| &it.scratch).join(name);
        match sandbox.map(|it| it.entrance.cover(Path::new(&path), &copy)) {
            Some(Ok(())) => debug!("the trial sees an edited copy of {path}, by a mount"),
            _ => {
                debug!("the trial's Python sees an edited copy of {path}, through the probe");
                copies.insert(path, copy);
            }
        }
    }
    Ok(copies)
}

fn edited(path: &str, splices: Splices, changed: &mut Vec<ChangedLine>) -> io::Result<Vec<u8>> {
    let content = fs::read(path)?;
    let lines = content.split_inclusive(|&byte| byte == b'\n');
    let mut lines: Vec<Vec<u8>> = lines.map(Vec::from).collect();
    for ((number, checksum), parts) in splices {
        let line = lines.get_mut(number.wrapping_sub(1));
        let line = line
            .filter(|it| crc32fast::hash(it.strip_suffix(b"\n").unwrap_or(it)) == checksum)
            .ok_or_else(|| io::Error::other(format!("line {number} of {path} has changed")))?;
        let old = String::from_utf8_lossy(line).into_owned();
        *line = splice(line, parts);
        changed.push(ChangedLine {
            path: path.into(),
            line: number,
            has_secret: secrets::mask(&old) != old,
            old: secrets::mask(&old),
            new: secrets::mask(&String::from_utf8_lossy(line)),
        });
    }
    Ok(lines.concat())
}

/// Python trusts bytecode whose source has the same size and second, so each content gets a time of its own.
fn write_copy(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?;
    file.write_all(content)?;
    let seconds = (1 << 30) + u64::from(crc32fast::hash(content) >> 4);
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

//! Reads the record that a trial has left.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use orchestrate_common::files::decode;
use orchestrate_protocol::record::{MAX_BYTES, Record, RecordFault};

/// `None` if the trial wrote none.
pub fn read(path: &Path) -> Option<Result<Record, RecordFault>> {
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path).ok()?.take(MAX_BYTES as u64 + 1);
    file.read_to_end(&mut bytes).ok()?;
    if bytes.len() > MAX_BYTES {
        return Some(Err(RecordFault::TooLarge));
    }
    let text = decode(&bytes);
    Some(Record::parse(text.as_deref().map_or(&bytes, str::as_bytes)))
}

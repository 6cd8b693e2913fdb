//! Writes the trial's record. A reader never sees half of one.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use orchestrate_protocol::record::WrittenRecord;
use tempfile::NamedTempFile;

use crate::failure::Failure;

/// A place that was writable before any compute was spent.
pub struct RecordFile(PathBuf);

impl RecordFile {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let file = Self(path.to_owned());
        if path.is_dir() {
            return Err(file.unwritable(io::ErrorKind::IsADirectory.into()));
        }
        // The trial may be killed, so the draft is not kept.
        file.draft().map_err(|error| file.unwritable(error))?;
        Ok(file)
    }

    pub fn write(&self, record: &WrittenRecord) -> Result<(), Failure> {
        let write = || {
            let text = serde_json::to_string_pretty(record)? + "\n";
            let Some(mut draft) = self.draft()? else {
                return fs::write(&self.0, text);
            };
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0)?;
            Ok(())
        };
        write().map_err(|error| self.unwritable(error))
    }

    /// A new file to rename into place. None for a link, pipe or device, which a rename would replace.
    fn draft(&self) -> io::Result<Option<NamedTempFile>> {
        if self
            .0
            .symlink_metadata()
            .is_ok_and(|found| !found.is_file())
        {
            return Ok(None);
        }
        let folder = Path::new(".").join(self.0.parent().unwrap_or(Path::new("")));
        fs::create_dir_all(&folder)?;
        let umask_decides = Permissions::from_mode(0o666);
        tempfile::Builder::new()
            .permissions(umask_decides)
            .tempfile_in(folder)
            .map(Some)
    }

    fn unwritable(&self, error: io::Error) -> Failure {
        Failure::config(
            format!("cannot write the record to {}: {error}", self.0.display()),
            "give -o a file in a folder that can be written",
        )
    }
}

//! The file to which a report or a timeline is written after a test run.

use std::fs::File;
use std::io::Write;
use std::path::Path;

/// The file is created before the run, so that a bad path does not waste a whole run.
pub struct OutputFile {
    file: File,
    /// How an error message about this file begins.
    error_prefix: String,
}

impl OutputFile {
    /// `what` names the content in error messages.
    pub fn create(what: &str, path: &Path) -> Result<OutputFile, String> {
        let error_prefix = format!("cannot write the {what} to {path:?}");
        let file = File::create(path).map_err(|error| format!("{error_prefix}: {error}"))?;
        Ok(OutputFile { file, error_prefix })
    }

    pub fn write(mut self, text: &str) -> Result<(), String> {
        self.file.write_all(text.as_bytes()).map_err(|error| format!("{}: {error}", self.error_prefix))
    }
}

//! Compares a test's actual findings with its expected findings, and builds the test's failure message.
//! The message points to the test's *timeline*, an HTML page that shows its lock events and findings.

use std::path::{Path, PathBuf};

use sha1::{Digest, Sha1};

use crate::{Finding, FindingKind};

/// A failure message lists at most this many problems. The timeline page has them all.
const MAX_LISTED: usize = 10;

/// How much of a test's name goes into its timeline's file name. File systems allow 255 bytes.
const MAX_NAME_CHARS: usize = 120;

/// A finding that a test causes on purpose.
pub(super) struct Expectation {
    pub kind: FindingKind,
    /// The lock that the finding must involve, or `None` for any lock.
    pub key: Option<String>,
}

impl Expectation {
    pub fn is_met_by(&self, finding: &Finding) -> bool {
        finding.kind == self.kind && self.key.as_ref().is_none_or(|key| finding.locks.contains(key))
    }

    /// Returns the message for an expected finding that did not occur.
    pub fn unmet(&self) -> String {
        let place = self.key.as_ref().map(|key| format!(" on {key:?}")).unwrap_or_default();
        format!("The test expects the finding {}{place}, and there is none.", self.kind.name())
    }
}

pub(super) fn describe(finding: &Finding) -> String {
    format!("{}: {}\nFix: {}", finding.kind.name(), finding.text, finding.remedy)
}

/// Writes a failed test's timeline page to a file, and returns the failure message, which lists the problems
/// and the file's path. The file goes in `default_folder`, unless `LEASEHOLD_TIMELINES` names another folder.
pub(super) fn report_failure(
    mut problems: Vec<String>,
    timeline: &str,
    default_folder: &str,
    test_name: &str,
) -> String {
    if problems.len() > MAX_LISTED {
        let rest = problems.split_off(MAX_LISTED);
        problems.push(format!("The timeline has {} more.", rest.len()));
    }
    let folder =
        std::env::var_os("LEASEHOLD_TIMELINES").map_or_else(|| PathBuf::from(default_folder), PathBuf::from);
    let path = folder.join(file_name(test_name));
    problems.push(match write(&folder, &path, timeline) {
        Ok(()) => format!("Timeline: {}", path.display()),
        Err(error) => format!("The timeline could not be written to {}: {error}", path.display()),
    });
    problems.join("\n")
}

fn write(folder: &Path, path: &Path, page: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    std::fs::write(path, page)
}

/// Returns a file name that every file system accepts. A digest keeps the names distinct when test names
/// differ only in the characters that are dropped.
fn file_name(test_name: &str) -> String {
    let words: Vec<_> = test_name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|it| !it.is_empty())
        .collect();
    let name = words.join("-");
    let end_of_name = &name[name.len().saturating_sub(MAX_NAME_CHARS)..];
    let [a, b, c, ..] = <[u8; 20]>::from(Sha1::digest(test_name));
    format!("{end_of_name}-{a:02x}{b:02x}{c:02x}.html")
}

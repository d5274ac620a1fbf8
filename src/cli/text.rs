//! Formats the command line's output. Lock names and labels come from clients, so they are escaped to keep
//! them from controlling the terminal.

use std::fmt::Write as _;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use super::Exit;

/// Formats a duration, as in `1m 5s`. A duration of a second or more is rounded down to whole seconds.
pub fn in_whole_seconds(span: Duration) -> String {
    let span = if span.as_secs() == 0 { span } else { Duration::from_secs(span.as_secs()) };
    humantime::format_duration(span).to_string()
}

/// Escapes control characters and invisible ones, and leaves quotes as they are.
pub fn escaped(text: &str) -> String {
    text.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'")
}

/// Escapes everything outside printable ASCII, since JSON allows some characters that control a terminal.
pub fn ascii_json(json: &str) -> String {
    json.encode_utf16().fold(String::new(), |mut ascii, unit| {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").expect("a String takes any text"),
        }
        ascii
    })
}

/// Converts the result of printing to an exit status. A pipe that its reader has closed, as `head` does, is
/// not treated as a failure.
pub fn exit_after(printed: io::Result<()>) -> Exit {
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

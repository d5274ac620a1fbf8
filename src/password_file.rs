//! Parses a password file. The library's client and the `leasehold` binary both compile this file.

/// The passwords in a file's text, one for each line that is not blank. Fails if there is no password.
///
/// A space before or after a password could be deliberate or a mistake, so it is refused.
pub(crate) fn passwords(text: &str) -> Result<Vec<String>, &'static str> {
    // Some editors begin a file with a byte order mark.
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let passwords: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();
    if passwords.is_empty() {
        Err("it is empty")
    } else if passwords.iter().any(|line| *line != line.trim()) {
        Err("it starts or ends with a space; remove that")
    } else if passwords.iter().any(|line| line.contains(char::is_control)) {
        Err("it has a control character; save it as plain UTF-8 text")
    } else {
        Ok(passwords.into_iter().map(String::from).collect())
    }
}

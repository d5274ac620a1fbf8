//! Parses a script's *shebang*, the optional first line that declares flags. An example is
//! `#!lua flags=no-writes,allow-oom`.

use crate::resp::{Error, Outcome, inline};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flags {
    /// The script may only read.
    pub no_writes: bool,
    /// The script may write even when the data is past the memory limit.
    pub allow_oom: bool,
}

/// Splits a script into its flags, if it has a shebang, and its Lua source. The source keeps the shebang's
/// line break, so that line numbers do not change.
pub(super) fn split(body: &[u8]) -> Outcome<(Option<Flags>, &[u8])> {
    if !body.starts_with(b"#!") {
        return Ok((None, body));
    }
    let end = memchr::memchr(b'\n', body).ok_or(Error::new("ERR Invalid script shebang"))?;
    let (line, source) = body.split_at(end);
    let words = inline::split(line).ok_or(Error::new("ERR Invalid engine in script shebang"))?;
    let mut words = words.iter().map(Vec::as_slice);
    if let Some(engine) = words.next().filter(|engine| engine != b"#!lua") {
        return Err(Error::quoting("ERR Unexpected engine in script shebang: ", engine, ""));
    }
    let mut flags = Flags::default();
    for option in words {
        let Some(names) = option.strip_prefix(b"flags=") else {
            return Err(Error::quoting("ERR Unknown lua shebang option: ", option, ""));
        };
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            match name {
                b"no-writes" => flags.no_writes = true,
                b"allow-oom" => flags.allow_oom = true,
                // These flags concern replicas and clusters. They are accepted and ignored.
                b"allow-stale" | b"no-cluster" | b"allow-cross-slot-keys" => {}
                _ => return Err(Error::quoting("ERR Unexpected flag in script shebang: ", name, "")),
            }
        }
    }
    Ok((Some(flags), source))
}

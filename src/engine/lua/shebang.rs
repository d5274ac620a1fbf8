//! The first line of a script that declares flags: `#!lua flags=no-writes,allow-oom`.

use crate::resp::{Error, Outcome};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flags {
    pub no_writes: bool,
    pub allow_oom: bool,
    pub no_cluster: bool,
}

/// A script's flags, if it has a shebang, and its source. The line break stays, to keep line numbers.
pub(super) fn split(body: &[u8]) -> Outcome<(Option<Flags>, &[u8])> {
    if !body.starts_with(b"#!") {
        return Ok((None, body));
    }
    let end = memchr::memchr(b'\n', body).ok_or(Error::new("ERR Invalid script shebang"))?;
    let (line, source) = body.split_at(end);
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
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
                b"no-cluster" => flags.no_cluster = true,
                b"allow-stale" | b"allow-cross-slot-keys" => {}
                _ => return Err(Error::quoting("ERR Unexpected flag in script shebang: ", name, "")),
            }
        }
    }
    Ok((Some(flags), source))
}

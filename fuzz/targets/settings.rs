//! A `redis-server` configuration file reads the same with a byte order mark and CRLF line ends.
//!
//! The parser is part of the binary and not of the library, so its files are compiled into this target.

#![no_main]
#![allow(dead_code, reason = "the binary uses the rest of these files")]

#[path = "../../src/cli/redis_server/directives.rs"]
mod directives;
#[path = "../../src/resp/inline.rs"]
mod inline;
#[path = "../../src/resp/memory_size.rs"]
mod memory_size;

/// The binary's error type, without the crates that it needs there.
mod cli {
    pub mod status {
        pub struct UsageError(pub String);
    }
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn settings(text: &[u8]) -> Option<Vec<(String, Vec<Vec<u8>>)>> {
    let directives = directives::parse_file("redis.conf", text).ok()?;
    Some(directives.into_iter().map(|directive| (directive.name, directive.values)).collect())
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let lines: Vec<_> =
        text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).split(|&byte| byte == b'\n').collect();
    let settings_read = settings(text);
    assert_eq!(settings(&[BYTE_ORDER_MARK, &lines.join(&b"\r\n"[..])].concat()), settings_read);
    for value in settings_read.into_iter().flatten().flat_map(|(_, values)| values) {
        let _any_size_or_none = memory_size::parse(&String::from_utf8_lossy(&value));
    }
});

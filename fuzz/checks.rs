//! What each fuzz target checks. This file is a module of the library, because it needs private items. It is
//! built only for fuzzing and for the tests, which replay the inputs in `fuzz/seeds`.
//!
//! Each target's comment says what its input is, and what must be true for any input.

mod harness;

use self::harness::{CONNECTIONS, Harness};
use crate::clock::Clock;
use crate::engine::glob;
use crate::journal::forgery;
use crate::resp::{Outcome, Reader, inline, take_frame};
use crate::{history, sandbox};

/// About 35 years. Advancing the clock this far fires the timers that an input has left behind.
const DECADES_MS: u64 = 1 << 40;

/// A byte that sets the size of a piece, then a client's requests. They parse the same whole and in pieces.
pub fn requests(input: &[u8]) {
    fn read<'a>(
        mut pieces: impl Iterator<Item = &'a [u8]>,
        authenticated: bool,
    ) -> (Vec<Vec<Vec<u8>>>, Outcome) {
        let (mut reader, mut requests) = (Reader::default(), Vec::new());
        let outcome = pieces.try_for_each(|piece| {
            reader.buffer.extend_from_slice(piece);
            while reader.has_request(authenticated)? {
                requests.push(reader.with_request(|args| args.rest(0).map(<[u8]>::to_vec).collect()));
                reader.consume();
            }
            Ok(())
        });
        (requests, outcome)
    }
    let Some((&size, wire)) = input.split_first() else { return };
    for authenticated in [true, false] {
        let whole = read([wire].into_iter(), authenticated);
        assert_eq!(read(wire.chunks(usize::from(size % 16) + 1), authenticated), whole);
        assert!(whole.0.iter().all(|request| !request.is_empty()));
    }
}

/// A pattern, then a line break, then a text. Stars, escapes and prefixes keep their meaning.
pub fn globs(input: &[u8]) {
    // A longer input could exceed the matcher's limit on steps. An empty text is skipped, because it has
    // rules of its own, as in Redis.
    let (pattern, text @ [_, ..]) = split_line(&input[..input.len().min(512)]) else { return };
    let escaped: Vec<u8> = text.iter().flat_map(|&byte| [b'\\', byte]).collect();
    assert!(glob::matches(&escaped, text));
    assert_eq!(
        glob::matches(&[&escaped, pattern].concat(), &[text, text].concat()),
        glob::matches(pattern, text)
    );
    let matches_a_suffix = (0..=text.len()).any(|at| glob::matches(pattern, &text[at..]));
    assert_eq!(glob::matches(&[b"*", pattern].concat(), text), matches_a_suffix);
}

/// A pattern or format, then a line break, then data, for every parser in the Lua libraries. Whatever a
/// library can decode, it can encode and then decode again.
pub fn libraries(input: &[u8]) {
    const SCRIPT: &str = "
        local form, data = ARGV[1], ARGV[2]
        local found, first, last = pcall(string.find, data, form)
        assert(not (found and first) or first >= 1 and last <= #data and first <= last + 1, 'broken')
        local replaced, same = pcall(string.gsub, data, form, '%0')
        assert(not replaced or same == data, 'broken')
        pcall(string.gsub, data, '(.)()', form)
        pcall(function() for _ in data:gmatch(form) do end end)
        pcall(struct.size, form)
        pcall(function() struct.pack(form, struct.unpack(form, data)) end)
        local encoded, json = pcall(function() return cjson.encode(cjson.decode(data)) end)
        assert(not encoded or pcall(cjson.decode, json), 'broken')
        local packed, bytes = pcall(function() return cmsgpack.pack({cmsgpack.unpack(data)}) end)
        assert(not packed or select(2, pcall(cmsgpack.unpack, bytes)) ~= 'Missing bytes in input.', 'broken')
        assert(cjson.decode(cjson.encode(data)) == data and cmsgpack.unpack(cmsgpack.pack(data)) == data, 'broken')
        return 1";
    let (form, data) = split_line(input);
    let reply = Harness::new().call(0, &[b"EVAL", SCRIPT.as_bytes(), b"0", form, data]);
    assert!(reply == b":1\r\n" || reply.starts_with(b"-ERR Script exceeded"), "{}", reply.escape_ascii());
}

/// Lua source. Whatever it does, it gets a reply, and the next script finds Lua's environment unchanged.
pub fn scripts(input: &[u8]) {
    const NEXT: &[u8] = b"return {#KEYS, ('a'):rep(2), cjson.encode({1/8}), redis.call('ping'), redis.pcall('get').err ~= nil}";
    let mut harness = Harness::new();
    let eval = [b"EVAL", input, b"1", b"key", b"1"];
    assert!(!harness.call(0, &eval).is_empty());
    // The server optimizes a script before its second run. That run's reply must also parse as RESP3, which
    // is how an in-process caller reads it.
    harness.call(0, &[b"HELLO", b"3"]);
    assert!(take_frame(&mut &harness.call(0, &eval)[..]).is_some());
    assert_eq!(
        harness.call(1, &[b"EVAL", NEXT, b"0"]),
        b"*5\r\n:0\r\n$2\r\naa\r\n$7\r\n[0.125]\r\n+PONG\r\n:1\r\n"
    );
}

/// Lines, each of which does what its first byte says:
///
/// - `0` to `2` send the rest of the line, as an inline command, on the connection with that number.
/// - `x` reopens the connection that the next byte selects.
/// - `s` makes the server a sandbox.
/// - Any other byte advances the clock by the byte's value in milliseconds.
///
/// At the end, every report on the locks is requested. Nothing may panic.
pub fn commands(input: &[u8]) {
    let mut harness = Harness::new();
    let (tasks, _never_done) = tokio::sync::mpsc::unbounded_channel();
    let (outages, _requested) = tokio::sync::mpsc::unbounded_channel();
    for line in input.split(|&byte| byte == b'\n') {
        match *line {
            [who @ b'0'..=b'2', ref text @ ..] => {
                let words = inline::split(text).unwrap_or_default();
                let args: Vec<_> = words.iter().map(Vec::as_slice).collect();
                if !args.is_empty() {
                    harness.call(usize::from(who - b'0'), &args);
                }
            }
            [b'x', who, ..] => harness.reconnect(usize::from(who) % CONNECTIONS),
            [b's', ..] => sandbox::install(&mut harness.engine, Clock::new(), tasks.clone(), outages.clone()),
            [ms, ..] => harness.advance(ms.into()),
            [] => {}
        }
    }
    harness.reconnect(0);
    for report in REPORTS {
        harness.call(0, &report.split(' ').map(str::as_bytes).collect::<Vec<_>>());
    }
    harness.advance(DECADES_MS);
    (0..CONNECTIONS).for_each(|who| harness.reconnect(who));
}

const REPORTS: [&str; 6] = [
    "LOCK.LIST 0",
    "LOCK.DEADLOCKS",
    "LOCK.HISTORY * TIMELINE",
    "SANDBOX.HISTORY",
    "SANDBOX.FINDINGS ALL",
    "SANDBOX.TIMELINE",
];

/// A line of the history's file. If it can be read, it can be written, read again and drawn.
pub fn history(input: &[u8]) {
    let Some(incident) = history::json::read(input) else { return };
    let line = history::json::write(&incident);
    assert_eq!(history::json::read(line.as_bytes()).map(|again| history::json::write(&again)), Some(line));
    let mut harness = Harness::new();
    harness.engine.store_mut().incidents.as_mut().unwrap().record(incident);
    assert!(harness.call(0, &[b"LOCK.HISTORY", b"*", b"TIMELINE"]).starts_with(b"$"));
}

/// The bytes of a HyperLogLog, which any client can write with `SET`. If they can be merged, the merged
/// copy can be counted.
pub fn hyperloglogs(input: &[u8]) {
    let mut harness = Harness::new();
    harness.call(0, &[b"SET", b"given", input]);
    harness.call(0, &[b"PFCOUNT", b"given"]);
    if harness.call(0, &[b"PFMERGE", b"copy", b"given"]) == b"+OK\r\n" {
        assert!(harness.call(0, &[b"PFCOUNT", b"copy"]).starts_with(b":"));
    }
    for element in input.chunks(64) {
        harness.call(0, &[b"PFADD", b"given", element]);
    }
}

/// A URL, which is only parsed. No error quotes its password, for which `PW` stands in the input.
#[cfg(feature = "client")]
pub fn urls(input: &[u8]) {
    // The password is random, so that the fuzzer cannot also put it in another part of the URL.
    let password = format!("{:x}", fastrand::u128(1 << 120..));
    let url = String::from_utf8_lossy(input).replace(":PW@", &format!(":{password}@"));
    if let Err(error) = crate::client::check_url(&url) {
        assert!(!error.to_string().contains(&password), "{error}");
    }
}

/// Instructions from which [`forgery::recover`] builds journal files. Recovery either refuses the files, or
/// gives a store whose keys can all be used.
pub fn journal(input: &[u8]) {
    const USE_EVERY_KEY: &[u8] = b"
        for db = 0, 15 do
            redis.call('select', db)
            for _, key in ipairs(redis.call('keys', '*')) do
                redis.call('pexpiretime', key)
                redis.call('copy', key, key .. '+')
                local pop = ({list = 'lpop', set = 'spop', zset = 'zpopmin', hash = 'hrandfield'})[redis.call('type', key).ok]
                assert(not pop or redis.call(pop, key))
            end
        end";
    let mut harness = Harness::new();
    let Some(store) = forgery::recover(input, harness.now) else { return };
    *harness.engine.store_mut() = store;
    let reply = harness.call(0, &[b"EVAL", USE_EVERY_KEY, b"0"]);
    assert!(reply == b"$-1\r\n" || reply.starts_with(b"-ERR Script exceeded"), "{}", reply.escape_ascii());
    harness.advance(DECADES_MS);
}

fn split_line(input: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'\n', input).map_or((input, &[]), |at| (&input[..at], &input[at + 1..]))
}

#[test]
fn every_saved_input_passes_its_target() {
    let targets = [
        ("commands", commands as fn(&[u8])),
        ("globs", globs),
        ("history", history),
        ("hyperloglogs", hyperloglogs),
        ("journal", journal),
        ("libraries", libraries),
        ("requests", requests),
        ("scripts", scripts),
        #[cfg(feature = "client")]
        ("urls", urls),
    ];
    for (name, target) in targets {
        let folder = format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}

#[test]
fn forged_files_get_past_the_checksums() {
    let store = forgery::recover(include_bytes!("seeds/journal/every-type"), Harness::new().now).unwrap();
    assert_eq!(store.database(0).entries.len(), 5);
}

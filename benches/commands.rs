//! Times each group of commands on small and large collections, directly and through Lua.
//!
//! In the tables, `;` separates commands, `#` stands for the number of a random member, and `~` for a space
//! inside an argument. [`add_member`] and [`OPTIONAL_KEYS`] fill the keys. A *lap* is one pipeline that holds
//! a row's commands one or more times.

use std::sync::Arc;
use std::time::Duration;

use crate::report::{Report, Unit, Workload, contender};
use crate::servers::{self, Server};
use crate::wire::{self, Exchange, Laps, Wire, block_on};

const CONNECTIONS: usize = 4;
const LARGE: usize = 100_000;
const TIME: Duration = Duration::from_millis(150);

/// Each row's name and commands. The commands leave the data as they found it, so they can be repeated.
const FAMILIES: &[(&str, &str)] = &[
    ("Strings", "SET s:# value-#; GET s:#; SETRANGE s:# 2 x; STRLEN s:#; MGET s:# s:0; SET s:# value-#"),
    (
        "Keys and TTLs",
        "PEXPIRE s:# 600000; EXISTS s:#; TYPE s:#; PERSIST s:#; TTL s:#; RENAME s:# moved; RENAME moved s:#",
    ),
    ("Hashes", "HSET h extra 1; HGET h m#; HINCRBY h extra 5; HEXISTS h m#; HLEN h; HDEL h extra"),
    ("Lists", "RPUSH l x; LINDEX l #; LSET l # m#; LRANGE l 0 9; LLEN l; RPOP l"),
    ("Sets", "SADD t extra; SISMEMBER t m#; SCARD t; SREM t extra"),
    (
        "Sorted sets",
        "ZADD z #.5 extra; ZSCORE z m#; ZRANK z m#; ZRANGEBYSCORE z # +inf LIMIT 0 5; ZCOUNT z 0 #; ZREM z extra",
    ),
    (
        "Lexical ranges",
        "ZADD words 0 extra; ZRANGEBYLEX words [m# + LIMIT 0 5; ZLEXCOUNT words - (m#; ZREMRANGEBYLEX words [extra [extra",
    ),
    (
        "Streams",
        "XADD new 1-1 field value; XRANGE stream # + COUNT 5; XREVRANGE stream + - COUNT 1; XLEN stream; \
         XREAD COUNT 2 STREAMS stream #-0; DEL new",
    ),
    (
        "Consumer groups",
        "XGROUP SETID stream group #-0; XREADGROUP GROUP group ann COUNT 1 STREAMS stream >; \
         XCLAIM stream group bob 0 #-1; XPENDING stream group; XACK stream group #-1",
    ),
    (
        "Bitmaps",
        "SETBIT bits # 0; GETBIT bits #; BITFIELD bits GET u8 # SET u1 # 1; BITCOUNT bits 0 0; BITPOS bits 1 # -1 BIT",
    ),
    ("HyperLogLog", "PFADD visitors m#; PFCOUNT visitors; PFADD new m#; PFCOUNT new; DEL new"),
];

/// Rows whose commands work through whole collections.
const WHOLE_COLLECTIONS: &[(&str, &str)] = &[
    ("SUNION, SINTER and SDIFF", "SUNION t half; SINTER t half; SDIFF t half"),
    ("Storing combined sets", "SUNIONSTORE out t half; SINTERSTORE out t half; SDIFFSTORE out t half"),
    ("ZUNION, ZINTER and ZDIFF", "ZUNION 2 z half WITHSCORES; ZINTER 2 z words; ZDIFF 2 z half"),
    (
        "Storing combined sorted sets",
        "ZUNIONSTORE out 2 z half; ZINTERSTORE out 2 z words; ZDIFFSTORE out 2 z half",
    ),
    ("SORT", "SORT numbers DESC; SORT l ALPHA LIMIT 0 10; SORT numbers BY s:* ALPHA GET s:*"),
    ("XRANGE of a whole stream", "XRANGE stream - +"),
    ("BITCOUNT and BITPOS", "BITCOUNT bits; BITPOS bits 0"),
    ("BITOP", "BITOP AND out bits bits; BITOP XOR out bits bits bits; BITOP NOT out bits"),
    ("PFCOUNT of several and PFMERGE", "PFCOUNT visitors visitors; PFMERGE out visitors visitors"),
];

/// Keys that only some rows use, each with the script that adds member number `i` to it.
const OPTIONAL_KEYS: &[(&str, &str)] = &[
    ("words", "redis.call('ZADD', KEYS[1], 0, 'm' .. i)"),
    ("half", "redis.call('SADD', KEYS[1], 'm' .. 2 * i)"),
    ("numbers", "redis.call('RPUSH', KEYS[1], i * 7919 % ARGV[1])"),
    (
        "stream",
        "redis.call('XADD', KEYS[1], i .. '-1', 'field', i) redis.pcall('XGROUP', 'CREATE', KEYS[1], 'group', 0)",
    ),
    ("bits", "redis.call('SETRANGE', KEYS[1], i * 10, ('\\255'):rep(10))"),
    ("visitors", "redis.call('PFADD', KEYS[1], 'm' .. i)"),
];

/// Rows that are timed at one size only, which follows the name, and are not repeated through Lua.
const OTHERS: &[(&str, usize, &str)] = &[
    ("Counters", 1, "SET n 0; INCR n; INCRBY n 7; DECR n; INCRBYFLOAT n 0.5; DEL n"),
    ("Transactions", 1, "WATCH s:0; MULTI; SET s:0 value-0; GET s:0; EXEC"),
    ("Publishing and connection commands", 1, "PUBLISH news text; PING; ECHO text"),
    ("HGETALL of 100,000", LARGE, "HGETALL h"),
    ("LRANGE of 100,000", LARGE, "LRANGE l 0 -1"),
    ("SMEMBERS of 100,000", LARGE, "SMEMBERS t"),
    ("ZRANGE WITHSCORES of 100,000", LARGE, "ZRANGE z 0 -1 WITHSCORES"),
    ("KEYS among 100,000", LARGE, "KEYS s:*77*"),
    ("LREM and LINSERT among 100,000", LARGE, "LINSERT l BEFORE m# extra; LREM l 1 extra"),
    ("COPY and DEL of 100,000", LARGE, "COPY h copy; DEL copy; COPY z copy; DEL copy"),
    (
        "XADD to a capped stream of 100,000",
        LARGE,
        "EVAL for~i=1,100~do~redis.call('xadd',KEYS[1],'maxlen',100000,'*','field',i)~end 1 stream",
    ),
    ("MOVE and SWAPDB among 100,000", LARGE, "MOVE z 9; SWAPDB 0 9; MOVE z 9; SWAPDB 0 9"),
    ("Lua: arithmetic", 1, "EVAL local~n=0~for~i=1,2000~do~n=n+i%7~end~return~n 0"),
    (
        "Lua: strings",
        1,
        "EVAL return~{('id:42:x'):match('(%a+):(%d+)'),(('a-b-c'):gsub('-','+')),('%05d'):format(7)} 0",
    ),
    ("Lua: cjson", 1, "EVAL return~cjson.decode(cjson.encode({id=7,tags={'a','b'},at=1.5})).id 0"),
    (
        "Lua: cmsgpack and struct",
        1,
        "EVAL return~{cmsgpack.unpack(cmsgpack.pack({7,'a'})),struct.pack('dLc0',1,1,'a')} 0",
    ),
    ("Lua: a reply of 100,000", LARGE, "EVAL return~redis.call('lrange','l',0,-1) 0"),
];

/// A script that runs its arguments as a command.
const CALL: &str = "return redis.call(unpack(ARGV))";

pub fn run(report: &mut Report) {
    for &(family, commands) in FAMILIES {
        for (size, label) in [(1, "1"), (LARGE, "100,000")] {
            compare(report, format!("{family}, size {label}"), size, commands, &[]);
        }
        compare(report, format!("{family}, size 100, through Lua"), 100, commands, &["EVAL", CALL, "0"]);
    }
    for &(name, commands) in WHOLE_COLLECTIONS {
        for (size, label) in [(1, "1"), (100, "100"), (LARGE, "100,000")] {
            // A large union's order changes from call to call, so its replies cannot be checked against a
            // recording. The row that stores it times the same work.
            if size == LARGE && commands.starts_with("SUNION ") {
                continue;
            }
            compare(report, format!("{name}, size {label}"), size, commands, &[]);
        }
    }
    for &(name, size, commands) in OTHERS {
        compare(report, name.into(), size, commands, &[]);
    }
}

/// Measures one row, on collections of `size` members. `prefix` is sent in front of each command.
fn compare(report: &mut Report, name: String, size: usize, commands: &str, prefix: &[&str]) {
    // Work on a whole large collection is not worth pipelining.
    let is_family = FAMILIES.iter().any(|&(_, family_commands)| family_commands == commands);
    let repeats = if size == LARGE && !is_family { 1 } else { 8 };
    let per_lap = repeats * commands.split(';').count();
    report.compare(Workload::new(name, Unit::PerSecond).rounds(3), servers::all, |servers| {
        let seed = fastrand::u64(..);
        let laps = servers
            .each_ref()
            .map(|server| block_on(rehearse(server, size, commands, prefix, repeats, seed)));
        let reply_bytes = |laps: &Vec<Laps>| laps[0].iter().map(|lap| lap[0].reply.len()).sum::<usize>();
        assert_eq!(
            reply_bytes(&laps[0]),
            reply_bytes(&laps[1]),
            "leasehold and Redis disagree on {commands}"
        );
        servers
            .iter()
            .zip(laps)
            .map(|(server, laps)| contender(server.name, move || wire::drive(server, &laps, per_lap, TIME)))
            .collect()
    });
}

/// Fills a database for each connection, and records the replies that its laps must get when timed.
async fn rehearse(
    server: &Server,
    size: usize,
    commands: &str,
    prefix: &[&str],
    repeats: usize,
    seed: u64,
) -> Vec<Laps> {
    let (mut random, mut connections) = (fastrand::Rng::with_seed(seed), Vec::new());
    let (connection_count, lap_count) = if repeats == 1 { (1, 4) } else { (CONNECTIONS, 200) };
    for db in 0..connection_count {
        let (mut wire, db) = (Wire::connect(server).await, db.to_string());
        wire.call(&["SELECT", &db]).await;
        wire.fill(size, add_member).await;
        for (key, add) in
            OPTIONAL_KEYS.iter().filter(|(key, _)| commands.split([' ', ';']).any(|word| word == *key))
        {
            let script = format!("for i = 0, ARGV[1] - 1 do {add} end");
            wire.call(&["EVAL", &script, "1", key, &size.to_string()]).await;
        }
        let mut laps = Vec::new();
        for _ in 0..lap_count {
            let mut lap = Exchange::default();
            lap.add(&["SELECT", &db], "");
            let texts: Vec<_> =
                (0..repeats).map(|_| commands.replace('#', &random.usize(..size).to_string())).collect();
            let commands: Vec<_> = texts.iter().flat_map(|text| text.split("; ")).collect();
            for command in &commands {
                let words: Vec<_> = command.split(' ').map(|word| word.replace('~', " ")).collect();
                lap.add(&[prefix, &words.iter().map(String::as_str).collect::<Vec<_>>()].concat(), "");
            }
            wire.send(&lap.request).await;
            for _ in 0..=commands.len() {
                lap.reply.extend(wire.receive().await.1);
            }
            laps.push(vec![lap]);
        }
        connections.push(Arc::new(laps));
    }
    connections
}

/// Adds a string, and one member each to the hash `h`, the list `l`, the set `t` and the sorted set `z`.
fn add_member(exchange: &mut Exchange, number: usize) {
    let member = format!("m{number}");
    exchange.add(&["SET", &format!("s:{number}"), &format!("value-{number}")], "+OK\r\n");
    exchange.add(&["HSET", "h", &member, "value"], ":1\r\n");
    exchange.add(&["RPUSH", "l", &member], &format!(":{}\r\n", number + 1));
    exchange.add(&["SADD", "t", &member], ":1\r\n");
    exchange.add(&["ZADD", "z", &number.to_string(), &member], ":1\r\n");
}

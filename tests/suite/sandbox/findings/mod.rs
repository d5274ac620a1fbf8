//! Each kind of finding, with the correct traffic that is most like it.
//!
//! A scenario is a list of steps separated by semicolons, such as `take job A; wait 1000; bob: give job B`.
//! A step is a Redis command, or one of the shorthands below. It is sent on a connection called `pool`,
//! unless it starts with another connection's name and a colon. A connection's name is also its client name,
//! except that connections whose names begin with `pool` have no client name.
//!
//! | Word | Stands for |
//! |---|---|
//! | `A`, `B`, `C` | Random tokens |
//! | `T1`, `T2`, `T3`, `U1` | Redisson's owners: threads of one process, and one of another |
//! | `T1:write` | The same thread, as the writer of a read-write lock |
//! | `wait ms`, `close` | An advance of the clock, and the end of the connection |
//! | `take`, `give`, `extend` | A string lock's scripts, each with a key and a token |
//! | `lock`, `read`, `write`, `fair`, `unlock`, `force` | Scripts that do what Redisson's do |

mod expiry;
mod foreign;
mod leaks;
mod remedies;
mod reports;
mod ruby;
mod threads;

use std::collections::HashMap;

use leasehold::{EventKind, Finding};

use super::*;

const HASH_ACQUIRE: &str = r#"if redis.call("exists", KEYS[1]) > redis.call("hexists", KEYS[1], ARGV[1]) then
    return redis.call("pttl", KEYS[1]) end
    redis.call("hincrby", KEYS[1], ARGV[1], 1) redis.call("pexpire", KEYS[1], ARGV[2] or 30000)"#;

const SHARED_ACQUIRE: &str = r#"local mode = redis.call("hget", KEYS[1], "mode")
    if mode and (mode ~= "read" or MODE ~= "read") then return redis.call("pttl", KEYS[1]) end
    redis.call("hset", KEYS[1], "mode", MODE) redis.call("hincrby", KEYS[1], ARGV[1], 1)
    redis.call("pexpire", KEYS[1], 30000)"#;

/// The unused HEXISTS stands for Redisson's check of whether the owner already holds the lock.
const FAIR_ACQUIRE: &str = r#"local head = redis.call("lindex", KEYS[2], 0)
    if redis.call("exists", KEYS[1]) == 0 and (not head or head == ARGV[1]) then redis.call("lpop", KEYS[2])
    redis.call("hset", KEYS[1], ARGV[1], 1) redis.call("pexpire", KEYS[1], 30000) return end
    redis.call("hexists", KEYS[1], ARGV[1])
    if not redis.call("lpos", KEYS[2], ARGV[1]) then redis.call("rpush", KEYS[2], ARGV[1]) end"#;

/// If one field is left, it is a read-write lock's `mode`, so the lock is free.
const HASH_RELEASE: &str = r#"if redis.call("hexists", KEYS[1], ARGV[1]) == 0 then return end
    if redis.call("hincrby", KEYS[1], ARGV[1], -1) > 0 then return 0 end
    redis.call("hdel", KEYS[1], ARGV[1])
    if redis.call("hlen", KEYS[1]) == 1 then redis.call("del", KEYS[1]) end
    redis.call("publish", KEYS[2], 0) return 1"#;

/// Expands a shorthand for an owner. Any other word is returned as it is.
fn owner(word: &str) -> String {
    match word.as_bytes() {
        [letter @ b'A'..=b'C'] => format!("9f3a{}7c1e5b2d48a6b0c4", *letter as char),
        [process @ (b'T' | b'U'), thread @ b'1'..=b'9', mode @ ..] => {
            // `T` is process 1, and `U` is process 2.
            redisson(process - b'S', thread - b'0') + str::from_utf8(mode).unwrap()
        }
        _ => word.into(),
    }
}

/// Expands a step's shorthands into a command.
fn command(step: &str) -> String {
    let words: Vec<_> = step.split(' ').map(owner).collect();
    let (key, rest) = (words.get(1).map_or("", |key| key), words.get(2..).unwrap_or_default().join(" "));
    let if_owner = |then| format!(r#"if redis.call("get", KEYS[1]) == ARGV[1] then return {then} end"#);
    let channel = format!("redisson_lock__channel:{{{key}}}");
    let (script, second_key) = match &*words[0] {
        "wait" => return format!("SANDBOX.CLOCK ADVANCE {}", words[1..].join(" ")),
        "take" => (
            r#"if not redis.call("get", KEYS[1]) then redis.call("set", KEYS[1], ARGV[1], "px", 60000) end"#
                .into(),
            None,
        ),
        "give" => (if_owner(r#"redis.call("del", KEYS[1])"#), None),
        "extend" => (if_owner(r#"redis.call("pexpire", KEYS[1], ARGV[2])"#), None),
        "lock" => (HASH_ACQUIRE.into(), None),
        mode @ ("read" | "write") => (SHARED_ACQUIRE.replace("MODE", &format!("{mode:?}")), None),
        "fair" => (FAIR_ACQUIRE.into(), Some(format!("redisson_lock_queue:{{{key}}}"))),
        "unlock" => (HASH_RELEASE.into(), Some(channel)),
        "force" => (r#"return redis.call("del", KEYS[1])"#.into(), Some(channel)),
        _ => return words.join(" "),
    };
    let keys = second_key.map_or(format!("1 {key}"), |second| format!("2 {key} {second}"));
    format!("EVAL '{}' {keys} {rest}", script.replace('\n', " "))
}

struct Scenario {
    peers: HashMap<String, Peer>,
    sandbox: Sandbox,
}

impl Scenario {
    fn run(steps: &str) -> Scenario {
        let mut scenario = Scenario { peers: HashMap::new(), sandbox: frozen() };
        scenario.then(steps);
        scenario
    }

    fn then(&mut self, steps: &str) {
        for step in steps.split(';').map(str::trim) {
            let (name, step) = step.split_once(": ").unwrap_or(("pool", step));
            let peer = self.peers.entry(name.into()).or_insert_with(|| match name.starts_with("pool") {
                true => Peer::in_process(&self.sandbox),
                false => Peer::named(&self.sandbox, name),
            });
            match step {
                "close" => drop(self.peers.remove(name)),
                // The command may block, so its reply is not read.
                _ if step.contains(" WAIT ") => peer.send(&command(step)),
                _ => {
                    let reply = peer.call(&command(step));
                    // Some scenarios inject `LOADING` as a fault.
                    assert!(!reply.starts_with('-') || reply == "-LOADING", "`{step}` got {reply}");
                }
            }
        }
    }

    /// The text of the scenario's only finding, with each owner turned back into its shorthand.
    #[track_caller]
    fn message(&self) -> String {
        let findings = self.sandbox.findings();
        assert_eq!(findings.len(), 1, "{findings:#?}");
        ["A", "B", "C", "T1", "T2", "U1"]
            .iter()
            .fold(findings[0].to_string(), |text, it| text.replace(&owner(it), it))
    }
}

fn kinds(findings: &[Finding]) -> String {
    let mut kinds: Vec<_> = findings.iter().map(|finding| finding.kind.name()).collect();
    kinds.sort_unstable();
    kinds.join(" ")
}

/// Asserts that each scenario gets exactly the `expected` kinds of finding, which are listed in alphabetical
/// order with spaces between them.
#[track_caller]
fn assert_found(expected: &str, scenarios: &[&str]) {
    for steps in scenarios {
        let Scenario { sandbox, .. } = &Scenario::run(steps);
        let findings = sandbox.findings();
        assert_eq!(kinds(&findings), expected, "{steps}\n{findings:#?}\n{}", sandbox.history());
    }
}

/// Asserts that each scenario gets no finding, but does get a hint of this `kind`.
#[track_caller]
fn assert_only_hinted(kind: &str, scenarios: &[&str]) {
    assert_found("", scenarios);
    for steps in scenarios {
        let hints = Scenario::run(steps).sandbox.hints();
        assert!(kinds(&hints).contains(kind), "{steps}\n{hints:#?}");
    }
}

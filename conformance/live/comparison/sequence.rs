//! Random sequences, and the search for the smallest part of one on which two servers differ.
//!
//! Besides the client that sends most commands, a sequence has bystanders: clients that block, one that
//! watches keys, one that tracks them and one that hears keyspace notifications. So a command is compared
//! in what it does to others as well as in what it answers.
//!
//! Steps are written `[connection:] [@action] arguments... [~relaxation]`, where a *relaxation* names what
//! may differ between the two replies. `conformance/cases/README.md` lists the actions and relaxations.

use std::fmt::{self, Display};

use super::grammar::{FILLERS, Grammar};
use crate::runner::{Action, Protocol, Reply, Step, Target};

const COMMANDS_PER_SEQUENCE: usize = 200;

/// How far apart two servers' TTLs may be on a slow machine. TTLs that are meant to differ do so by 100 s or
/// more.
const DRIFT_SECONDS: i64 = 30;

/// Scripts that run their arguments as a command. The last one speaks RESP3.
const SCRIPTS: [&str; 3] = [
    "return redis.call(unpack(ARGV))",
    "return {redis.pcall(unpack(ARGV))}",
    "redis.setresp(3) return redis.pcall(unpack(ARGV))",
];

/// Reads back what a command may have written. A set is ordered by its members' digests. A stream's groups
/// come without their idle times, and as JSON so that the relaxation for TTLs leaves their counts exact.
const INSPECT: &str = "local reads = {string = {'GET'}, hash = {'HGETALL'}, list = {'LRANGE', 0, -1}, \
    set = {'SMEMBERS'}, zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XRANGE', '-', '+', 'COUNT', 30}, \
    none = {'EXISTS'}} local seen = {} \
    for i, key in ipairs(ARGV) do local read = reads[redis.call('TYPE', key).ok] \
    local value = redis.call(read[1], key, unpack(read, 2)) \
    if read == reads.set then table.sort(value, function(a, b) return redis.sha1hex(a) < redis.sha1hex(b) end) end \
    if read == reads.stream then for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do \
    local pending = redis.call('XPENDING', key, group[2], '-', '+', 30) \
    for _, entry in ipairs(pending) do entry[3] = 0 end \
    table.insert(value, cjson.encode({group, pending})) end end \
    seen[i] = {value, redis.call('TTL', key)} end return seen";

/// An episode is a few steps that make sense only together. Any selection of episodes can run, so shrinking
/// may drop any episode.
type Episode = Vec<Step>;

pub struct Sequence {
    protocol: Protocol,
    episodes: Vec<Episode>,
    /// How many random commands it was made with.
    pub commands: usize,
}

/// The first step of a sequence that two servers answered differently.
pub struct Difference {
    protocol: Protocol,
    /// The sequence's steps, up to and including the one that was answered differently.
    pub steps: Vec<Step>,
    /// Redis's reply, and then the other server's.
    replies: [Reply; 2],
}

fn steps(lines: &[&str]) -> Episode {
    lines.iter().map(|line| Step::parse(line).unwrap().0).collect()
}

/// The step that reads all that a connection has been sent.
fn drained(connection: &str) -> Step {
    Step::parse(&format!("{connection}: @drain")).unwrap().0
}

/// Like [`drained`], for a connection that blocks. Its reply may have the idle times of claimed stream
/// entries, which differ between servers.
fn drained_waiter(connection: &str) -> Step {
    Step::parse(&format!("{connection}: @drain ~stream-times")).unwrap().0
}

/// The step that `prefix` begins and `command` completes.
fn prefixed(prefix: &str, command: Step) -> Step {
    let mut step = Step::parse(prefix).unwrap().0;
    step.args.extend(command.args);
    step.relaxation = step.relaxation.or(command.relaxation);
    step
}

/// Whether a read has a malformed count of keys, or streams and IDs that do not pair up. Both servers refuse
/// it, but they differ on purpose in which keys they then track, so the tracking client does not send it.
fn is_read_with_malformed_keys(name: &str, command: &Step) -> bool {
    let args = &command.args;
    match name {
        // No template has more than nine keys.
        "SINTERCARD" | "ZDIFF" | "ZINTER" | "ZINTERCARD" | "ZUNION" => {
            args.get(1).is_some_and(|count| !matches!(count[..], [b'0'..=b'9']))
        }
        "XREAD" => args
            .iter()
            .position(|word| word.eq_ignore_ascii_case(b"STREAMS"))
            .is_some_and(|at| !args[at + 1..].len().is_multiple_of(2)),
        _ => false,
    }
}

impl Sequence {
    pub fn generate(seed: u64) -> Sequence {
        let mut grammar = Grammar::new(seed);
        let protocol = if grammar.rng.bool() { Protocol::Resp2 } else { Protocol::Resp3 };
        let broadcast = grammar.rng.bool();
        let tracking =
            if !broadcast { "tracker: CLIENT TRACKING ON" } else { "tracker: CLIENT TRACKING ON BCAST" };
        let mut sequence = Sequence { protocol, episodes: Vec::new(), commands: 0 };
        if grammar.rng.bool() {
            let listen = ["CONFIG SET notify-keyspace-events EAnmoc", "listener: PSUBSCRIBE __key*"];
            sequence.episodes.push(steps(&listen));
        }
        sequence.episodes.push(steps(&["tracker: HELLO 3 ~fields=proto", tracking]));
        sequence.episodes.extend([FILLERS; 2].concat().iter().map(|template| vec![grammar.fill(template)]));
        while sequence.commands < COMMANDS_PER_SEQUENCE {
            // Redis broadcasts once per batch of requests that it reads, so pipelining would blur the result.
            if !broadcast && grammar.rng.u8(..25) == 0 {
                sequence.add_session(&mut grammar);
            } else {
                sequence.add_episode(&mut grammar);
            }
        }
        sequence.episodes.extend(["listener", "tracker"].map(|bystander| vec![drained(bystander)]));
        sequence
            .episodes
            .extend(["waiter1", "waiter2", "waiter3"].map(|waiter| vec![drained_waiter(waiter)]));
        sequence
    }

    /// Adds a client that subscribes, opens transactions and changes modes in any order, and then resets.
    fn add_session(&mut self, grammar: &mut Grammar) {
        let mut commands: Vec<_> =
            (0..12).map(|_| prefixed("session: @send", grammar.session_command())).collect();
        // `CLIENT REPLY` in a transaction cuts the array of `EXEC` short, so the runner could not find its
        // end. A session therefore has only one of `MULTI` and `CLIENT REPLY`.
        let left_out = if grammar.rng.u8(..4) == 0 { "MULTI" } else { "REPLY" };
        commands.retain(|step| !step.args.iter().any(|word| word.eq_ignore_ascii_case(left_out.as_bytes())));
        self.commands += commands.len();
        let hello = format!("session: HELLO {} ~fields=proto", grammar.rng.u8(2..=3));
        self.episodes
            .push([steps(&[&hello]), commands, steps(&["session: @send RESET", "session: @drain"])].concat());
    }

    /// Adds a random command: sent directly, in a transaction, from a script or by one of the bystanders.
    fn add_episode(&mut self, grammar: &mut Grammar) {
        let command = grammar.command();
        let mut inspection = Step::parse(&format!("EVAL \"{INSPECT}\" 0 ~drift")).unwrap().0;
        inspection.args.extend(command.args.iter().skip(1).take(2).cloned());
        let name = String::from_utf8_lossy(&command.args[0]).to_uppercase();
        // These commands also write to keys that are not among their first two arguments.
        match &*name {
            "SORT" => inspection.args.push("STORED".into()),
            "XREADGROUP" => inspection.args.extend(["x1".into(), "x2".into()]),
            _ => {}
        }
        let may_block = ["BL", "BR", "BZ"].iter().any(|prefix| name.starts_with(prefix))
            || command.args.iter().any(|word| word.eq_ignore_ascii_case(b"BLOCK"));
        self.commands += 1;
        let episode = match grammar.rng.u8(..20) {
            0 | 1 => {
                let more = grammar.rng.usize(..3);
                self.commands += more;
                let queued = [command].into_iter().chain((0..more).map(|_| grammar.command())).collect();
                let end = if grammar.rng.u8(..10) == 0 { "DISCARD" } else { "EXEC" };
                [steps(&["MULTI"]), queued, steps(&[end])].concat()
            }
            2..=5 => {
                // The RESP3 script reorders maps, so it needs `~any-order`. A step has only one
                // relaxation, so a command that may need its own is not given that script.
                let keeps_order = name == "XINFO" || (name == "XREADGROUP" && command.relaxation.is_some());
                let script = grammar.rng.choice(&SCRIPTS[..if keeps_order { 2 } else { 3 }]).unwrap();
                // A map that passes through a Lua table loses its order.
                let is_map = name == "HGETALL" || name.starts_with("XREAD");
                let unordered = if is_map && script.contains("setresp") { "~any-order" } else { "" };
                let eval = if grammar.rng.u8(..10) == 0 { "EVAL_RO" } else { "EVAL" };
                vec![prefixed(&format!("{eval} \"{script}\" 0 {unordered}"), command)]
            }
            _ if may_block => {
                let waiter = format!("waiter{}", grammar.rng.u8(1..=3));
                vec![drained_waiter(&waiter), prefixed(&format!("{waiter}: @block"), command)]
            }
            // Redis finishes a flush in the background, so its reply and its invalidation swap places.
            6 | 7 if !name.starts_with("FLUSH") && !is_read_with_malformed_keys(&name, &command) => {
                vec![drained("tracker"), prefixed("tracker:", command), drained("tracker")]
            }
            8 | 9 => {
                let mut watch = steps(&["watcher: WATCH"]);
                watch[0].args.extend([grammar.key(), grammar.key()]);
                [watch, vec![command], steps(&["watcher: MULTI", "watcher: EXEC"])].concat()
            }
            _ => vec![command],
        };
        // After `SWAPDB`, each server serves the waiters in its own order, so only one is left waiting.
        let swaps =
            episode.iter().flat_map(|step| &step.args).any(|word| word.eq_ignore_ascii_case(b"SWAPDB"));
        let released =
            if swaps { vec![drained_waiter("waiter2"), drained_waiter("waiter3")] } else { Vec::new() };
        self.episodes.push([released, episode].concat());
        if grammar.rng.bool() {
            self.episodes.push(vec![inspection]);
        }
        if grammar.rng.u8(..6) == 0 {
            let template = grammar.rng.choice(FILLERS).unwrap();
            self.episodes.push(vec![grammar.fill(template)]);
        }
    }

    /// Runs the sequence on both servers, each emptied first.
    pub fn compare(&self, servers: &mut [Target; 2]) -> Option<Difference> {
        let steps = || self.episodes.iter().flatten();
        let [expected, received] = servers.each_mut().map(|server| {
            for command in [
                &["CLIENT", "KILL", "SKIPME", "yes"][..],
                &["CONFIG", "SET", "notify-keyspace-events", ""],
                &["FLUSHALL"],
            ] {
                assert!(matches!(server.call(command), Reply::Line(b'+' | b':', _)), "{command:?} failed");
            }
            server.run(steps(), self.protocol)
        });
        expected.into_iter().zip(received).enumerate().find_map(|(index, (expected, received))| {
            let replies = [expected?, received?];
            (!agree(&replies[0], &replies[1])).then(|| Difference {
                protocol: self.protocol,
                steps: steps().take(index + 1).cloned().collect(),
                replies,
            })
        })
    }

    /// Drops ever smaller runs of episodes for as long as the servers still differ.
    pub fn shrink(mut self, mut difference: Difference, servers: &mut [Target; 2]) -> Difference {
        let mut run = self.episodes.len();
        loop {
            run = run.div_ceil(2);
            let before = self.episodes.len();
            for start in (0..before).step_by(run).rev() {
                let dropped: Vec<_> =
                    self.episodes.drain(start..self.episodes.len().min(start + run)).collect();
                match self.compare(servers) {
                    Some(smaller) => difference = smaller,
                    None => drop(self.episodes.splice(start..start, dropped)),
                }
            }
            if run == 1 && self.episodes.len() == before {
                return self.shrink_episodes(difference, servers);
            }
        }
    }

    /// Drops single commands from the episodes that are left.
    fn shrink_episodes(mut self, mut difference: Difference, servers: &mut [Target; 2]) -> Difference {
        for episode in 0..self.episodes.len() {
            for index in (0..self.episodes[episode].len()).rev() {
                let step = self.episodes[episode].remove(index);
                let is = |name: &str| step.args[0] == name.as_bytes();
                // Without a needed step, a later step could wait for ever or read the wrong reply.
                let needed = match step.action {
                    Action::Call => is("MULTI") || is("EXEC") || is("DISCARD"),
                    Action::Send => is("RESET") && index + 1 == self.episodes[episode].len(),
                    _ => true,
                };
                match (!needed).then(|| self.compare(servers)).flatten() {
                    Some(smaller) => difference = smaller,
                    None => self.episodes[episode].insert(index, step),
                }
            }
        }
        difference
    }
}

/// Whether two replies are equal, apart from a small difference in their times.
fn agree(expected: &Reply, received: &Reply) -> bool {
    match (expected, received) {
        (Reply::Drifting { value, per_second }, Reply::Drifting { value: other, .. }) => {
            (value - other).abs() <= DRIFT_SECONDS * per_second
        }
        (Reply::Aggregate(kind, items), Reply::Aggregate(other_kind, others)) => {
            (kind, items.len()) == (other_kind, others.len())
                && items.iter().zip(others).all(|(a, b)| agree(a, b))
        }
        _ => expected == received,
    }
}

/// Prints steps that can be pasted into a file of cases.
impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "== in {:?}", self.protocol)?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))?;
        writeln!(f, "# expected: {}\n# received: {}", self.replies[0], self.replies[1])
    }
}

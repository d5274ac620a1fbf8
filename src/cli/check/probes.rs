//! What locks depend on, each tried in the way that lock libraries use it.

use std::thread;
use std::time::{Duration, Instant};

use redis::{Cmd, Connection, ErrorKind, RedisError, ServerErrorKind, cmd};

use super::endpoint::{Endpoint, PATIENCE};
use crate::address;

/// The TTL of every key, in case the check is interrupted before it removes them.
const TTL_MS: u64 = 60_000;
const SHORT_LEASE: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Exclusion,
    Expiry,
    Scripts,
    ScriptCache,
    UndeclaredKeys,
    TimeInScripts,
    StructInScripts,
    PublishInScripts,
    BlockingPop,
}

/// What went wrong, in words for the report.
pub struct Failure(pub String);

type Outcome = Result<(), Failure>;

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Failure {
        Failure(match (error.code(), error.detail()) {
            (Some(code), detail) => format!("the server answered {code} {}", detail.unwrap_or_default()),
            _ if error.is_timeout() => format!("no reply came within {} s", PATIENCE.as_secs()),
            _ => address::explain(&error),
        })
    }
}

fn ensure(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(Failure(otherwise.to_owned())) }
}

impl Probe {
    /// Each comes after the one that it [builds on](Self::builds_on).
    pub const ALL: [Probe; 9] = [
        Probe::Exclusion,
        Probe::Expiry,
        Probe::Scripts,
        Probe::ScriptCache,
        Probe::UndeclaredKeys,
        Probe::TimeInScripts,
        Probe::StructInScripts,
        Probe::PublishInScripts,
        Probe::BlockingPop,
    ];

    /// Its name in JSON, and what it shows.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Probe::Exclusion => ("exclusion", "SET NX admits one client"),
            Probe::Expiry => ("expiry", "keys expire on time"),
            Probe::Scripts => ("scripts", "scripts run"),
            Probe::ScriptCache => ("script-cache", "the script cache serves every connection"),
            Probe::UndeclaredKeys => ("undeclared-keys", "scripts can use keys that they did not declare"),
            Probe::TimeInScripts => ("time-in-scripts", "scripts can write after TIME"),
            Probe::StructInScripts => ("struct-in-scripts", "scripts have the struct library"),
            Probe::PublishInScripts => ("publish-in-scripts", "PUBLISH inside scripts is delivered"),
            Probe::BlockingPop => ("blocking-pop", "a push wakes a blocked BLPOP"),
        }
    }

    /// The probe whose failure would make this one pointless.
    pub fn builds_on(self) -> Option<Probe> {
        match self {
            Probe::Exclusion => None,
            Probe::Expiry | Probe::Scripts | Probe::BlockingPop => Some(Probe::Exclusion),
            _ => Some(Probe::Scripts),
        }
    }

    pub fn run(self, endpoint: &Endpoint) -> Outcome {
        let key = endpoint.name(self.describe().0);
        let connection = &mut endpoint.connect()?;
        match self {
            Probe::Exclusion => exclusion(connection, &mut endpoint.connect()?, &key),
            Probe::Expiry => expiry(connection, &key),
            Probe::Scripts => scripts(connection, &key),
            Probe::ScriptCache => script_cache(connection, &mut endpoint.connect()?, &key),
            Probe::UndeclaredKeys => {
                undeclared_keys(connection, &key, &endpoint.name("undeclared-keys:hold"))
            }
            Probe::TimeInScripts => time_in_scripts(connection, &key),
            Probe::StructInScripts => struct_in_scripts(connection, &key),
            Probe::PublishInScripts => publish_in_scripts(connection, &mut endpoint.connect()?, &key),
            Probe::BlockingPop => blocking_pop(connection, &mut endpoint.connect()?, &key),
        }
    }
}

/// Proxies route a script by its first key, so every script here has one.
fn eval(script: &str, key: &str) -> Cmd {
    let mut command = cmd("EVAL");
    command.arg(script).arg(1).arg(key).arg(TTL_MS);
    command
}

fn claim(connection: &mut Connection, key: &str, owner: &str) -> Result<bool, Failure> {
    Ok(cmd("SET").arg(key).arg(owner).arg("NX").arg("PX").arg(TTL_MS).query(connection)?)
}

fn exclusion(first: &mut Connection, second: &mut Connection, key: &str) -> Outcome {
    ensure(claim(first, key, "first")?, "a free key was refused")?;
    ensure(!claim(second, key, "second")?, "two connections both took the key")?;
    let holder: Option<String> = cmd("GET").arg(key).query(second)?;
    ensure(holder.as_deref() == Some("first"), "another connection did not see the write")
}

fn expiry(connection: &mut Connection, key: &str) -> Outcome {
    let sent = Instant::now();
    // Without NX, so that monitoring does not count it as a lock that ran out.
    cmd("SET").arg(key).arg(1).arg("PX").arg(SHORT_LEASE.as_millis() as u64).exec(connection)?;
    let answered = Instant::now();
    loop {
        let late = answered.elapsed() > SHORT_LEASE + Duration::from_secs(1);
        if !cmd("EXISTS").arg(key).query::<bool>(connection)? {
            // The margin is for a server that rounds to milliseconds, on a clock of its own.
            return ensure(sent.elapsed() + POLL_INTERVAL >= SHORT_LEASE, "a key vanished before its time");
        }
        ensure(!late, "a key was still there a second after its time")?;
        thread::sleep(POLL_INTERVAL);
    }
}

fn scripts(connection: &mut Connection, key: &str) -> Outcome {
    let script = "local absent = redis.call('HGET', KEYS[1], 'owner') == false
        redis.call('HINCRBY', KEYS[1], 'owner', 1)
        redis.call('PEXPIRE', KEYS[1], ARGV[1])
        return absent and redis.call('PTTL', KEYS[1]) > 0 and redis.call('DEL', KEYS[1]) == 1";
    ensure(
        eval(script, key).query(connection)?,
        "a script that takes and releases a lock gave the wrong result",
    )
}

fn script_cache(first: &mut Connection, second: &mut Connection, key: &str) -> Outcome {
    let digest: String = cmd("SCRIPT").arg("LOAD").arg("return 'leasehold check'").query(first)?;
    cmd("EVALSHA").arg(digest).arg(1).arg(key).exec(second)?;
    match cmd("EVALSHA").arg("0".repeat(40)).arg(1).arg(key).exec(second) {
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => Ok(()),
        _ => Err(Failure(
            "an unknown script was not answered with NOSCRIPT, so clients will not load it".into(),
        )),
    }
}

fn undeclared_keys(connection: &mut Connection, key: &str, derived: &str) -> Outcome {
    eval("return redis.call('SET', KEYS[1] .. ':hold', 1, 'PX', ARGV[1])", key).exec(connection)?;
    ensure(cmd("EXISTS").arg(derived).query(connection)?, "the key was written where clients cannot see it")
}

fn time_in_scripts(connection: &mut Connection, key: &str) -> Outcome {
    let script = "if redis.replicate_commands then redis.replicate_commands() end
        return redis.call('SET', KEYS[1], redis.call('TIME')[1], 'PX', ARGV[1])";
    Ok(eval(script, key).exec(connection)?)
}

fn struct_in_scripts(connection: &mut Connection, key: &str) -> Outcome {
    let script = "return select(2, struct.unpack('Bc0I', struct.pack('Bc0I', 2, 'id', 7))) == 7";
    ensure(eval(script, key).query(connection)?, "a packed number did not come back")
}

fn publish_in_scripts(publisher: &mut Connection, subscriber: &mut Connection, channel: &str) -> Outcome {
    let mut subscription = subscriber.as_pubsub();
    subscription.subscribe(channel)?;
    eval("return redis.call('PUBLISH', KEYS[1], 0)", channel).exec(publisher)?;
    match subscription.get_message() {
        Err(error) if error.is_timeout() => Err(Failure("the subscriber heard nothing".into())),
        heard => Ok(heard.map(drop)?),
    }
}

fn blocking_pop(pusher: &mut Connection, waiter: &mut Connection, key: &str) -> Outcome {
    waiter.send_packed_command(&cmd("BLPOP").arg(key).arg(PATIENCE.as_secs() - 1).get_packed_command())?;
    // A proxy cannot be asked whether the pop has begun to wait.
    thread::sleep(Duration::from_millis(100));
    redis::pipe().cmd("LPUSH").arg(key).arg(1).cmd("PEXPIRE").arg(key).arg(TTL_MS).exec(pusher)?;
    let popped = waiter.recv_response()?.extract_error()?;
    ensure(popped != redis::Value::Nil, "the pop returned without what was pushed")
}

//! The probes. Each tests one server feature that locks depend on, in the way that lock libraries use it.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use redis::aio::{MultiplexedConnection as Connection, PubSub};
use redis::{Cmd, ErrorKind, ServerErrorKind, cmd};
use tokio::time::{sleep, timeout};

use super::endpoint::{Endpoint, Failure};

/// The TTL of every key, in case the check is interrupted before it removes them.
const TTL_MS: u64 = 60_000;
const SHORT_LEASE: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const SHA1_HEX_DIGITS: usize = 40;

/// A test of one server feature. [`Probe::describe`] says what each probe checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Exclusion,
    Expiry,
    Scripts,
    ScriptCache,
    UndeclaredKeys,
    DerivedNames,
    TimeInScripts,
    StructInScripts,
    PublishInScripts,
    BlockingPop,
    /// This probe runs only on a server that has replicas.
    Replication,
}

type Outcome = Result<(), Failure>;

/// Fails the probe with this message unless the condition is true.
fn ensure(condition: bool, message: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Failure(message.to_owned())) }
}

impl Probe {
    /// Each probe comes after the probe that it [builds on](Self::builds_on).
    pub const ALL: [Probe; 11] = [
        Probe::Exclusion,
        Probe::Expiry,
        Probe::Scripts,
        Probe::ScriptCache,
        Probe::UndeclaredKeys,
        Probe::DerivedNames,
        Probe::TimeInScripts,
        Probe::StructInScripts,
        Probe::PublishInScripts,
        Probe::BlockingPop,
        Probe::Replication,
    ];

    /// The probe's name in JSON, and its title in the report.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Probe::Exclusion => ("exclusion", "SET NX admits one client"),
            Probe::Expiry => ("expiry", "keys expire on time"),
            Probe::Scripts => ("scripts", "scripts run"),
            Probe::ScriptCache => ("script-cache", "the script cache serves every connection"),
            Probe::UndeclaredKeys => ("undeclared-keys", "scripts can use keys that they did not declare"),
            Probe::DerivedNames => ("derived-names", "the user may use the names that Redisson derives"),
            Probe::TimeInScripts => ("time-in-scripts", "scripts can write after TIME"),
            Probe::StructInScripts => ("struct-in-scripts", "scripts have the struct library"),
            Probe::PublishInScripts => ("publish-in-scripts", "PUBLISH inside scripts is delivered"),
            Probe::BlockingPop => ("blocking-pop", "a push wakes a blocked BLPOP"),
            Probe::Replication => ("replication", "WAIT confirms a write on a replica"),
        }
    }

    /// The probe that must pass before this probe is worth running.
    pub fn builds_on(self) -> Option<Probe> {
        match self {
            Probe::Exclusion => None,
            Probe::Expiry
            | Probe::Scripts
            | Probe::DerivedNames
            | Probe::BlockingPop
            | Probe::Replication => Some(Probe::Exclusion),
            _ => Some(Probe::Scripts),
        }
    }

    pub async fn run(self, endpoint: &Endpoint) -> Outcome {
        let (probe_name, _title) = self.describe();
        // `Endpoint::unique_name` returns a unique key name, and records it for the clean-up.
        let key = endpoint.unique_name(probe_name);
        let connection = &mut endpoint.connect().await?;
        match self {
            Probe::Exclusion => exclusion(connection, &mut endpoint.connect().await?, &key).await,
            Probe::Expiry => expiry(connection, &key).await,
            Probe::Scripts => scripts(connection, &key).await,
            Probe::ScriptCache => script_cache(connection, &mut endpoint.connect().await?, &key).await,
            Probe::UndeclaredKeys => {
                undeclared_keys(connection, &key, &endpoint.unique_name("undeclared-keys:hold")).await
            }
            Probe::DerivedNames => derived_names(connection, &endpoint.key_prefix).await,
            Probe::TimeInScripts => time_in_scripts(connection, &key).await,
            Probe::StructInScripts => struct_in_scripts(connection, &key).await,
            Probe::PublishInScripts => {
                let delivery = publish_in_scripts(connection, endpoint.subscriber().await?, &key);
                timeout(endpoint.timeout, delivery)
                    .await
                    .unwrap_or_else(|_| ensure(false, "the subscriber heard nothing"))
            }
            Probe::BlockingPop => blocking_pop(connection, &mut endpoint.connect().await?, &key).await,
            Probe::Replication => replication(connection, &key).await,
        }
    }
}

/// Builds an `EVAL` with `key` as `KEYS[1]` and [`TTL_MS`] as `ARGV[1]`. Proxies route a script by its first
/// key, so every script here has one.
fn eval(script: &str, key: &str) -> Cmd {
    let mut command = cmd("EVAL");
    command.arg(script).arg(1).arg(key).arg(TTL_MS);
    command
}

async fn set_nx(connection: &mut Connection, key: &str, owner: &str) -> Result<bool, Failure> {
    Ok(cmd("SET").arg(key).arg(owner).arg("NX").arg("PX").arg(TTL_MS).query_async(connection).await?)
}

async fn exclusion(first: &mut Connection, second: &mut Connection, key: &str) -> Outcome {
    ensure(set_nx(first, key, "first").await?, "a free key was refused")?;
    ensure(!set_nx(second, key, "second").await?, "two connections both took the key")?;
    let holder: Option<String> = cmd("GET").arg(key).query_async(second).await?;
    ensure(holder.as_deref() == Some("first"), "another connection did not see the write")
}

async fn expiry(connection: &mut Connection, key: &str) -> Outcome {
    let sent_at = Instant::now();
    // `NX` is not used. A leasehold server would treat the key as a possible lock, and could report its
    // expiry as an incident.
    cmd("SET").arg(key).arg(1).arg("PX").arg(SHORT_LEASE.as_millis() as u64).exec_async(connection).await?;
    let answered_at = Instant::now();
    loop {
        let is_overdue = answered_at.elapsed() > SHORT_LEASE + Duration::from_secs(1);
        if !cmd("EXISTS").arg(key).query_async::<bool>(connection).await? {
            // The margin allows for the server's separate clock, and for its rounding to milliseconds.
            return ensure(
                sent_at.elapsed() + POLL_INTERVAL >= SHORT_LEASE,
                "a key vanished before its time",
            );
        }
        ensure(!is_overdue, "a key was still there a second after its time")?;
        sleep(POLL_INTERVAL).await;
    }
}

async fn scripts(connection: &mut Connection, key: &str) -> Outcome {
    let script = "local absent = redis.call('HGET', KEYS[1], 'owner') == false
        redis.call('HINCRBY', KEYS[1], 'owner', 1)
        redis.call('PEXPIRE', KEYS[1], ARGV[1])
        return absent and redis.call('PTTL', KEYS[1]) > 0 and redis.call('DEL', KEYS[1]) == 1";
    ensure(
        eval(script, key).query_async(connection).await?,
        "a script that takes and releases a lock gave the wrong result",
    )
}

async fn script_cache(first: &mut Connection, second: &mut Connection, key: &str) -> Outcome {
    let digest: String = cmd("SCRIPT").arg("LOAD").arg("return 'leasehold check'").query_async(first).await?;
    cmd("EVALSHA").arg(digest).arg(1).arg(key).exec_async(second).await?;
    let unknown_digest = "0".repeat(SHA1_HEX_DIGITS);
    match cmd("EVALSHA").arg(unknown_digest).arg(1).arg(key).exec_async(second).await {
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => Ok(()),
        _ => Err(Failure(
            "an unknown script was not answered with NOSCRIPT, so clients will not load it".into(),
        )),
    }
}

async fn undeclared_keys(connection: &mut Connection, key: &str, undeclared_key: &str) -> Outcome {
    eval("return redis.call('SET', KEYS[1] .. ':hold', 1, 'PX', ARGV[1])", key)
        .exec_async(connection)
        .await?;
    ensure(
        cmd("EXISTS").arg(undeclared_key).query_async(connection).await?,
        "the key was written where clients cannot see it",
    )
}

/// Redisson derives key and channel names by putting its own prefix before a lock's name. An ACL that allows
/// only the user's prefix denies those names. Only that denial fails this probe. Other errors are ignored,
/// since in a cluster the names may belong to another node.
async fn derived_names(connection: &mut Connection, key_prefix: &str) -> Outcome {
    let name = format!("{key_prefix}leasehold-check");
    let hash_tagged = if name.contains('{') { name } else { format!("{{{name}}}") };
    let (key, channel) =
        (format!("redisson_lock_token:{hash_tagged}"), format!("redisson_lock__channel:{hash_tagged}"));
    for (request, name) in [(cmd("EXISTS").arg(&key), &key), (cmd("PUBLISH").arg(&channel).arg(0), &channel)]
    {
        let is_denied =
            request.exec_async(connection).await.is_err_and(|error| error.code() == Some("NOPERM"));
        ensure(!is_denied, &format!("access to {name} is denied"))?;
    }
    Ok(())
}

async fn time_in_scripts(connection: &mut Connection, key: &str) -> Outcome {
    // Before Redis 5, a script must call `redis.replicate_commands` if it is to write after calling `TIME`.
    let script = "if redis.replicate_commands then redis.replicate_commands() end
        return redis.call('SET', KEYS[1], redis.call('TIME')[1], 'PX', ARGV[1])";
    Ok(eval(script, key).exec_async(connection).await?)
}

async fn struct_in_scripts(connection: &mut Connection, key: &str) -> Outcome {
    // The format `Bc0I` is a length byte, a string of that length, and an integer.
    let script = "return select(2, struct.unpack('Bc0I', struct.pack('Bc0I', 2, 'id', 7))) == 7";
    ensure(eval(script, key).query_async(connection).await?, "a packed number did not come back")
}

async fn publish_in_scripts(publisher: &mut Connection, mut subscriber: PubSub, channel: &str) -> Outcome {
    subscriber.subscribe(channel).await?;
    eval("return redis.call('PUBLISH', KEYS[1], 0)", channel).exec_async(publisher).await?;
    ensure(subscriber.on_message().next().await.is_some(), "the server closed the subscriber's connection")
}

async fn blocking_pop(pusher: &mut Connection, waiter: &mut Connection, key: &str) -> Outcome {
    let timeout_seconds = 2;
    let pop = async { cmd("BLPOP").arg(key).arg(timeout_seconds).query_async::<redis::Value>(waiter).await };
    let push = async {
        // Give the pop time to block. Through a proxy, there is no way to ask whether it has blocked.
        sleep(Duration::from_millis(100)).await;
        redis::pipe()
            .cmd("LPUSH")
            .arg(key)
            .arg(1)
            .cmd("PEXPIRE")
            .arg(key)
            .arg(TTL_MS)
            .exec_async(pusher)
            .await
    };
    let (popped, pushed) = tokio::join!(pop, push);
    ensure(pushed.and(popped)? != redis::Value::Nil, "the pop returned without what was pushed")
}

async fn replication(connection: &mut Connection, key: &str) -> Outcome {
    cmd("SET").arg(key).arg(1).arg("PX").arg(TTL_MS).exec_async(connection).await?;
    let (replicas, timeout_ms) = (1, 2000);
    let confirmed: usize = cmd("WAIT").arg(replicas).arg(timeout_ms).query_async(connection).await?;
    ensure(confirmed > 0, "no replica confirmed a write within 2 s")
}

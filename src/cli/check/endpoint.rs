//! The server being checked, and the key and channel names that the check's probes may use on it.

use std::cell::RefCell;
use std::time::Duration;

use leasehold::{Dialer, Error};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{RedisError, cmd};

/// How many random hash tags to try. On a cluster of fifty nodes, there is a 98% chance that at least one of
/// these tags belongs to the node being checked.
const TAG_ATTEMPTS: usize = 200;

/// What went wrong, in words for the report.
pub struct Failure(pub String);

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Failure {
        Failure(match (error.code(), error.detail()) {
            (Some(code), detail) => format!("the server answered {code} {}", detail.unwrap_or_default()),
            _ if error.is_timeout() => "no reply came in time".into(),
            _ if error.is_connection_dropped() => "the server closed the connection".into(),
            _ => Dialer::explain(&error),
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure(error.to_string())
    }
}

pub struct Endpoint {
    /// Opens connections to the server.
    dialer: Dialer,
    /// How long a subscriber waits for a message.
    pub timeout: Duration,
    /// `--key-prefix`, for a Redis user who may touch only the keys that begin with it.
    pub key_prefix: String,
    /// What the probes' keys begin with: `key_prefix`, and then a part that is unique to this check.
    unique_prefix: String,
    /// The names that [`Endpoint::unique_name`] has returned. [`Endpoint::clean_up`] deletes those keys.
    keys: RefCell<Vec<String>>,
}

impl Endpoint {
    /// Fails if the server does not answer on `connection`, or will not let us use keys under `key_prefix`.
    pub async fn open(
        dialer: Dialer,
        mut connection: MultiplexedConnection,
        key_prefix: &str,
        timeout: Duration,
    ) -> Result<Endpoint, Failure> {
        match cmd("PING").exec_async(&mut connection).await {
            // `NOPERM` is accepted, since an ACL may allow the lock commands and still deny `PING`.
            Err(error) if error.code() != Some("NOPERM") => return Err(error.into()),
            _ => {}
        }
        let mut unique_prefix = String::new();
        // Each node of a cluster serves only some hash tags. Find a tag that the node in the URL serves, so
        // that every probe runs on that node.
        for _ in 0..TAG_ATTEMPTS {
            unique_prefix = format!("{key_prefix}leasehold-check:{{{:016x}}}:", fastrand::u64(..));
            let Err(error) = cmd("EXISTS").arg(&unique_prefix).exec_async(&mut connection).await else {
                break;
            };
            match error.code() {
                Some("MOVED") => {}
                // An ACL has denied either the command or the key. The error's text contains "command" only
                // if the command was denied.
                Some("NOPERM") if !error.to_string().contains("command") => {
                    return Err(Failure(format!(
                        "this user may not use keys that begin with \"{key_prefix}leasehold-check:\"; \
                         give --key-prefix a prefix that it may use"
                    )));
                }
                _ => break,
            }
        }
        Ok(Endpoint {
            dialer,
            timeout,
            key_prefix: key_prefix.into(),
            unique_prefix,
            keys: RefCell::default(),
        })
    }

    /// Opens a new connection. Each probe has its own connections, since a proxy may close a connection that
    /// sends an unknown command.
    pub async fn connect(&self) -> Result<MultiplexedConnection, Failure> {
        Ok(self.dialer.open_for_commands().await?)
    }

    pub async fn subscriber(&self) -> Result<PubSub, Failure> {
        Ok(self.dialer.open_for_subscriptions().await?)
    }

    /// Runs a command on a new connection. Returns `None` if that fails for any reason.
    pub async fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> Option<T> {
        cmd(words[0]).arg(&words[1..]).query_async(&mut self.connect().await.ok()?).await.ok()
    }

    /// Returns a key or channel name that nobody else uses, and records it for [`Endpoint::clean_up`].
    pub fn unique_name(&self, suffix: &str) -> String {
        let name = format!("{}{suffix}", self.unique_prefix);
        self.keys.borrow_mut().push(name.clone());
        name
    }

    /// Removes the probes' keys. If that fails, their TTLs remove them.
    pub async fn clean_up(self) {
        let keys = self.keys.take();
        let words: Vec<_> = ["DEL"].into_iter().chain(keys.iter().map(String::as_str)).collect();
        self.ask::<()>(&words).await;
    }
}

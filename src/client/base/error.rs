//! The client's errors. A busy lock, a lost lock and an unreachable server are different variants, because
//! callers handle them differently.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use redis::RedisError;

use super::holder_or_waiter::{HolderOrWaiter, held_by};

/// Why a lock operation failed. No variant contains a password.
///
/// Variants may gain fields, so match them with `..`, as in `Error::Busy { name, .. }`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Someone else held the lock until the wait ran out. This is not a failure of any server.
    #[error("{name:?} was busy until the wait ran out{}", held_by(.holders))]
    #[non_exhaustive]
    Busy {
        /// The lock's name.
        name: String,
        /// The holders just after the wait ended. Only a leasehold server reports them, and the list is
        /// always empty for a Redlock.
        holders: Vec<HolderOrWaiter>,
    },

    /// The lock is no longer held, and someone else may have it. Stop the work that the lock protected.
    #[error("the lock {name:?} was lost: {cause}")]
    #[non_exhaustive]
    Lost {
        /// The lock's name.
        name: String,
        /// How it was lost.
        #[source]
        cause: Loss,
    },

    /// The server, or too many of a Redlock's servers, gave no answer in time.
    #[error("cannot reach {}", list_outages(.outages))]
    #[non_exhaustive]
    Unavailable {
        /// Each server that failed, and how.
        outages: Vec<Outage>,
        /// The first underlying error among the outages, such as an [`std::io::Error`].
        source: Option<Cause>,
    },

    /// The primary granted or renewed the lock, but too few replicas confirmed the write, so a failover could
    /// undo it. A lock that was granted in this way has been released again.
    #[error(
        "only {confirmed} of the {required} replicas of {server} confirmed the lease; \
         try again, or choose how many must with --replicas or ClientOptions::replicas"
    )]
    #[non_exhaustive]
    Unconfirmed {
        /// The primary's address.
        server: String,
        /// How many replicas had the write in time.
        confirmed: usize,
        /// How many replicas had to confirm the write.
        required: usize,
    },

    /// The server evicts keys when it is full, so it could drop a held lock and grant it again.
    #[error(
        "{server} has maxmemory set and maxmemory-policy {policy}, so it can evict a held lock; set the \
         policy to noeviction, or accept the risk with --allow-eviction or ClientOptions::allow_eviction"
    )]
    #[non_exhaustive]
    Evicting {
        /// The server's address.
        server: String,
        /// Its `maxmemory-policy`.
        policy: String,
    },

    /// The password is wrong or missing, or the user may not do this.
    #[error("{server} denied access; check the user and password, and what the user may do ({message})")]
    #[non_exhaustive]
    Denied {
        /// The server's address.
        server: String,
        /// The server's error message.
        message: String,
    },

    /// The key with this name holds something other than this kind of lock.
    #[error("{name:?} holds something other than this kind of lock; choose another name")]
    #[non_exhaustive]
    WrongType {
        /// The lock's name.
        name: String,
    },

    /// The server refused for another reason, such as being out of memory.
    #[error("{server} answered: {message}")]
    #[non_exhaustive]
    Server {
        /// The server's address.
        server: String,
        /// The server's error message.
        message: String,
    },

    /// The lease is too short to allow for clock drift, or so long that it must be a mistake.
    #[error("a lease must be from 10 ms to 366 days, not {0:?}")]
    InvalidLease(Duration),

    /// A lock was given no name.
    #[error("a lock's name must not be empty")]
    EmptyName,

    /// The URL could not be parsed.
    #[error("invalid URL ({reason}); expected one like redis://[:password@]host[:port][/database]")]
    #[non_exhaustive]
    InvalidUrl {
        /// What is wrong with it.
        reason: String,
    },

    /// The password file, or the client's certificate or key, could not be used.
    #[error("cannot use the {what} {path:?}: {source}")]
    #[non_exhaustive]
    InvalidFile {
        /// What the file is for.
        what: &'static str,
        /// Where it is.
        path: PathBuf,
        /// What is wrong with it.
        source: Cause,
    },

    /// Two of a Redlock's URLs lead to one server, which would get two votes.
    #[error("{first} and {second} are the same server; Redlock needs independent ones")]
    #[non_exhaustive]
    DuplicateServer {
        /// One address.
        first: String,
        /// The other address.
        second: String,
    },

    /// The call's arguments or settings are invalid. Nothing was sent to the server.
    #[error("{0}")]
    Misuse(&'static str),
}

/// How a lock was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// The local deadline passed: a fixed lease ran out, or no renewal was confirmed in time.
    #[error("its lease ran out")]
    Expired,
    /// The server no longer has the lock, which was released by force, deleted, or lost in a restart or
    /// failover.
    #[error("the server no longer has it")]
    Revoked,
    /// The lock was held for as long as [`Lock::hold_at_most`](crate::Lock::hold_at_most) allows.
    #[error("it was held for as long as it may be")]
    HeldTooLong,
}

/// An error from the system or another library, which [`source`](std::error::Error::source) returns.
///
/// Two causes are equal if their messages are equal.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    pub(in crate::client) fn new(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Cause {
        Cause(error.into().into())
    }
}

impl Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Cause) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Cause {}

/// One server's failure to answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outage {
    /// The server's address.
    pub server: String,
    /// What happened.
    pub cause: String,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.server, self.cause)
    }
}

fn list_outages(outages: &[Outage]) -> String {
    outages.iter().map(Outage::to_string).collect::<Vec<_>>().join(", ")
}

impl Error {
    pub(in crate::client) fn unavailable(server: &str, cause: impl ToString) -> Error {
        let outages = vec![Outage { server: server.into(), cause: cause.to_string() }];
        Error::Unavailable { outages, source: None }
    }

    /// Sets the `source` of an `Unavailable` error. Any other variant is returned unchanged.
    pub(in crate::client) fn caused_by(mut self, cause: Cause) -> Error {
        if let Error::Unavailable { source, .. } = &mut self {
            *source = Some(cause);
        }
        self
    }

    /// Whether this is an outage that may end, so that a retry is useful. Using TLS on a plain port, or the
    /// reverse, looks like an outage but is permanent.
    pub(in crate::client) fn is_temporary_outage(&self) -> bool {
        let Error::Unavailable { source, .. } = self else { return false };
        let Some(source) = source else { return true };
        let is_bad_tls =
            source.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::InvalidData);
        let is_not_redis_protocol =
            source.downcast_ref::<RedisError>().is_some_and(|it| it.kind() == redis::ErrorKind::Parse);
        !is_bad_tls && !is_not_redis_protocol
    }

    pub(in crate::client) fn no_reply(server: &str) -> Error {
        Error::unavailable(server, "no reply in time")
    }

    pub(in crate::client) fn invalid_file(what: &'static str, path: &Path, source: Cause) -> Error {
        Error::InvalidFile { what, path: path.into(), source }
    }

    /// Picks the variant for a server's error reply to a command on `key`.
    pub(in crate::client) fn refused(server: &str, key: &[u8], message: String) -> Error {
        let server = server.into();
        if message.contains("WRONGTYPE") {
            Error::WrongType { name: String::from_utf8_lossy(key).into() }
        } else if ["NOAUTH", "NOPERM", "WRONGPASS"].iter().any(|code| message.starts_with(code)) {
            Error::Denied { server, message }
        } else {
            Error::Server { server, message }
        }
    }

    pub(in crate::client) fn unexpected(server: &str, reply: &impl fmt::Debug) -> Error {
        Error::Server { server: server.into(), message: format!("an unexpected reply, {reply:?}") }
    }

    /// Combines the errors of several servers. The result is the first error that is not `Unavailable`, or
    /// else one `Unavailable` that lists all the outages.
    pub(in crate::client) fn merge(errors: impl IntoIterator<Item = Error>) -> Error {
        let (mut all, mut first_source) = (Vec::new(), None);
        for error in errors {
            match error {
                Error::Unavailable { outages, source } => {
                    all.extend(outages);
                    first_source = first_source.or(source);
                }
                other => return other,
            }
        }
        Error::Unavailable { outages: all, source: first_source }
    }
}

//! Why a lock operation failed. Busy, lost and failed are different variants.

use std::fmt;
use std::time::Duration;

/// Why a lock operation failed. No variant holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Someone else had the lock until the wait ran out. The servers are fine.
    #[error("{name:?} was busy until the wait ran out")]
    Busy {
        /// The lock's name.
        name: String,
    },

    /// The lock is no longer held, and someone else may have it. Stop what it protected.
    #[error("the lock {name:?} was lost: {cause}")]
    Lost {
        /// The lock's name.
        name: String,
        /// How it went.
        cause: Loss,
    },

    /// The server, or too many of a Redlock's servers, gave no answer in time.
    #[error("cannot reach {}", list(.outages))]
    Unavailable {
        /// Each server that failed, and how.
        outages: Vec<Outage>,
    },

    /// The primary agreed, but a failover could undo that. A grant has been released again.
    #[error(
        "only {confirmed} of the {required} replicas of {server} confirmed the lease; \
         try again, or choose how many must with ClientOptions::replicas"
    )]
    Unconfirmed {
        /// The primary's address.
        server: String,
        /// How many replicas had the write in time.
        confirmed: usize,
        /// How many had to.
        required: usize,
    },

    /// The password is wrong or missing, or the user may not do this.
    #[error("{server} denied access; check the user and password ({message})")]
    Denied {
        /// The server's address.
        server: String,
        /// What it said.
        message: String,
    },

    /// The name is taken by something that is not this kind of lock.
    #[error("{name:?} holds something other than this kind of lock; choose another name")]
    WrongType {
        /// The lock's name.
        name: String,
    },

    /// The server refused for another reason, such as being out of memory.
    #[error("{server} answered: {message}")]
    Server {
        /// The server's address.
        server: String,
        /// What it said.
        message: String,
    },

    /// A lease too short to outlast clock drift, or too long to be meant.
    #[error("a lease must be from 10 ms to 365 days, not {0:?}")]
    InvalidLease(Duration),

    /// A lock was given no name.
    #[error("a lock's name must not be empty")]
    EmptyName,

    /// The URL could not be read.
    #[error("invalid URL ({reason}); expected one like redis://[:password@]host[:port][/database]")]
    InvalidUrl {
        /// What is wrong with it.
        reason: String,
    },

    /// Two of a Redlock's URLs lead to one server, which would get two votes.
    #[error("{first} and {second} are the same server; Redlock needs independent ones")]
    DuplicateServer {
        /// One address.
        first: String,
        /// The other.
        second: String,
    },

    /// The call makes no sense as given. Nothing was sent.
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
    /// The server no longer has it: it was forced, deleted, or forgotten in a restart or failover.
    #[error("the server no longer has it")]
    Revoked,
}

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

fn list(outages: &[Outage]) -> String {
    outages.iter().map(Outage::to_string).collect::<Vec<_>>().join(", ")
}

impl Error {
    pub(super) fn unavailable(server: &str, cause: impl ToString) -> Error {
        Error::Unavailable { outages: vec![Outage { server: server.into(), cause: cause.to_string() }] }
    }

    /// Sorts an error reply to a command on `key`.
    pub(super) fn refused(server: &str, key: &[u8], message: String) -> Error {
        let server = server.into();
        if message.contains("WRONGTYPE") {
            Error::WrongType { name: String::from_utf8_lossy(key).into() }
        } else if ["NOAUTH", "NOPERM", "WRONGPASS"].iter().any(|code| message.starts_with(code)) {
            Error::Denied { server, message }
        } else {
            Error::Server { server, message }
        }
    }

    pub(super) fn unexpected(server: &str, reply: &impl fmt::Debug) -> Error {
        Error::Server { server: server.into(), message: format!("an unexpected reply, {reply:?}") }
    }

    /// One error for several servers: the first that is no outage, or else all the outages.
    pub(super) fn merge(errors: impl IntoIterator<Item = Error>) -> Error {
        let mut all = Vec::new();
        for error in errors {
            match error {
                Error::Unavailable { outages } => all.extend(outages),
                other => return other,
            }
        }
        Error::Unavailable { outages: all }
    }
}

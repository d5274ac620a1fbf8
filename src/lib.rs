//! A small Redis-protocol server with native locks, and the lock client that goes with it.
//!
//! A [`Client`] takes locks on leasehold, Redis or Valkey. Its locks are compatible with those of Redisson,
//! the Java client. A [`Server`] runs inside your process, for tests or for production. A [`Sandbox`] is a
//! server that also lets tests inject faults, and keeps a history of every lock.
//!
//! ```
//! use std::time::Duration;
//!
//! use leasehold::{Error, Server, Wait};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::builder().manual_clock().start()?;
//! let client = server.client(); // or Client::connect(url).await?
//!
//! // Creating a lock does not acquire it. By default its lease is 30 s, renewed while the guard lives.
//! let lock = client.lock("invoice:42").fenced();
//! let guard = lock.acquire(Wait::up_to(Duration::from_secs(5))).await?;
//! assert_eq!(guard.token(), 1); // the lock's first fencing token
//!
//! // An hour later the guard still holds the lock, because the lease has been renewed.
//! server.advance(Duration::from_secs(3600));
//! // Every acquisition is a new owner, so even the task that holds the lock finds it busy.
//! assert!(matches!(lock.acquire(Wait::NONE).await, Err(Error::Busy { .. })));
//!
//! guard.release().await?; // an error if the lock was lost meanwhile
//! # Ok(())
//! # }
//! ```
//!
//! | Feature | Gives |
//! |---|---|
//! | `client` | [`Client`] and [`Redlock`]. It does not build the Lua interpreter |
//! | `server` | [`Server`] and [`Sandbox`] |
//! | `cli`, the default | Both, and the `leasehold` binary |

#[cfg(feature = "client")]
mod client;
#[cfg_attr(not(all(feature = "client", feature = "server")), allow(dead_code))]
mod clock;
#[cfg(feature = "server")]
mod engine;
#[cfg(all(feature = "server", any(test, fuzzing)))]
#[path = "../fuzz/checks.rs"]
pub mod fuzzing;
#[cfg(feature = "server")]
mod history;
#[cfg(feature = "server")]
mod journal;
mod layout;
#[cfg_attr(not(all(feature = "client", feature = "server")), allow(dead_code))]
mod local;
#[cfg(feature = "server")]
mod log_limit;
mod model;
#[cfg(feature = "client")]
mod password_file;
#[cfg(feature = "server")]
mod resp;
#[cfg(feature = "server")]
mod sandbox;
#[cfg(feature = "server")]
mod server;
#[cfg(all(test, feature = "client", feature = "server"))]
mod simulation;
#[cfg(feature = "server")]
mod tracker;
mod uptime;

/// A reply to an in-process command.
pub use redis_protocol::resp3::types::BytesFrame as Frame;

#[cfg(feature = "client")]
pub use self::client::{
    Cause, Client, ClientOptions, Dialer, Error, Fenced, Guard, HeldLock, HolderOrWaiter, Latch, Lease,
    LeasedSemaphore, Lock, LockInfo, LockKind, Loss, Outage, Permits, Plain, Redlock, Semaphore, Wait,
    Writer,
};
#[cfg(feature = "server")]
pub use self::journal::JournalError;
#[cfg(feature = "server")]
pub use self::sandbox::Fault;
#[cfg(feature = "server")]
pub use self::sandbox::explorer::{
    Exploration, ExploreError, ExploreOptions, FindingGroup, Trial, TrialFinding, TrialOutcome, TrialResult,
};
#[cfg(feature = "server")]
pub use self::server::{
    ActiveFault, Connection, Explorer, PendingReply, Sandbox, Sentinels, Server, ServerBuilder, StartError,
    TlsError,
};
#[cfg(feature = "server")]
pub use self::tracker::{EventKind, Finding, FindingKind, History, LockEvent, Severity};

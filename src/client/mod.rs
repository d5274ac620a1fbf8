//! The lock client, which works with leasehold, Redis and Valkey servers.
//!
//! A *kind* is a type of lock, such as the fair lock or the semaphore. A *deployment* is one keyspace: a
//! server, a Sentinel service or a Cluster. The client is built in layers, and a test checks that each layer
//! imports only the layers below it.
//!
//! | Layer | Job |
//! |---|---|
//! | `api` | [`Client`], [`Lock`], [`Guard`] and the other public types |
//! | `holding` | Waiting, renewal, loss and release, written once for all kinds |
//! | `backend` | Runs an operation on one deployment, or on a majority of a Redlock's deployments |
//! | `kinds` | Each kind's keys and script, and the requests that use them |
//! | `transport` | Connections, Sentinel, Cluster, resending and replicas |
//! | `base` | Errors, options, durations and the clock |

mod api;
mod backend;
mod base;
mod holding;
mod kinds;
mod transport;

pub use self::api::{
    Client, Fenced, Guard, HeldLock, Latch, LeasedSemaphore, Lock, LockInfo, LockKind, Permits, Plain,
    Redlock, Semaphore, Writer,
};
pub use self::base::{Cause, ClientOptions, Error, HolderOrWaiter, Lease, Loss, Outage, Wait};
pub use self::transport::Dialer;

/// Parses a URL without connecting, for the fuzzer.
#[cfg(all(feature = "server", any(test, fuzzing)))]
pub(crate) fn check_url(url: &str) -> Result<(), Error> {
    transport::parse_url(url).map(drop)
}

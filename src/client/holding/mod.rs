//! Waiting for a lock, renewing it, detecting its loss and releasing it, written once for all kinds of lock.
//!
//! Each file builds on those listed before it:
//!
//! | File | Job |
//! |---|---|
//! | `schedule` | Records when each lease is next due for renewal |
//! | `acquisition` | The state of one acquisition, with the deadline until which its lock can be relied on |
//! | `local_queues` | Queues the tasks that wait for one lock, when the server does not queue them |
//! | `push_router` | Passes each push from a server to `schedule`, `acquisition` or `local_queues` |
//! | `watchdog` | Renews leases |
//! | `state` | The state that the clones of a `Client` share. It owns everything listed above |
//! | `release` | Releases an acquisition, at the latest when it is dropped |
//! | `acquire` | Waits for one lock and takes it |
//! | `multi` | Takes several locks as one multi-lock |

mod acquire;
mod acquisition;
mod local_queues;
mod multi;
mod push_router;
mod release;
mod schedule;
mod state;
mod watchdog;

pub(super) use self::acquire::acquire_one;
pub(super) use self::acquisition::{Acquisition, HoldStart};
pub(super) use self::multi::{Holds, acquire_all, first_loss};
pub(super) use self::release::ReleaseOnDrop;
pub(super) use self::state::{ClientLock, ClientState};

//! The kinds of lock, such as the fair lock and the semaphore, and the requests that operate on them.
//!
//! Each kind is one entry in `definitions` and one Lua script, which runs on any server. This layer only
//! builds requests and reads replies. It does not wait, retry or read the clock.

mod definitions;
mod requests;
mod settings;

pub(super) use self::definitions::*;
pub(super) use self::requests::{
    Acquire, AcquireOutcome, HEARTBEAT_PERIOD, OwnedRelease, Release, Renew, ScriptCall,
};
pub(super) use self::settings::LockSettings;

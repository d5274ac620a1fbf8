//! Notices that the process which started this one has ended.

use std::time::Duration;

use rustix::process::{Pid, getpid, getppid};

/// How often to check for the parent. Polling is needed because only Linux can signal a parent's end. Even
/// there, the signal also comes when just the thread that started us ends, as happens in a JVM.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Completes once the process that started this one has ended.
pub fn ended() -> impl Future<Output = ()> {
    let (me, parent) = (getpid(), getppid());
    // A process starts in its parent's session, unless it is a session leader. So if our parent is in another
    // session, it has adopted us, and the original parent has already ended.
    let is_adopted =
        session_of(me) != me.as_raw_pid() && parent.is_some_and(|it| session_of(it) != session_of(me));
    async move {
        while !is_adopted && getppid() == parent {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// The process's session id. This calls libc, because in a container the id can be 0, on which rustix's
/// `getsid` panics.
#[allow(unsafe_code)]
fn session_of(process: Pid) -> i32 {
    // SAFETY: the call takes a number and touches no memory.
    unsafe { libc::getsid(process.as_raw_pid()) }
}

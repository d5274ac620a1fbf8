//! Notices that the process which started this one has ended.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use windows_sys::Win32::Foundation::WAIT_TIMEOUT;
use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Completes once the process that started this one has ended. Never completes if the parent is unknown, or
/// if this process has no permission to watch it, as when the parent is another user's service.
pub fn ended() -> impl Future<Output = ()> {
    let parent = parent_id().map(open);
    async move {
        match parent {
            Some(Ok(parent)) => {
                while is_running(&parent) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
            // No process has the parent's id any more, so the parent has already ended.
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => {}
            _ => std::future::pending().await,
        }
    }
}

fn parent_id() -> Option<u32> {
    let (me, mut system) = (Pid::from_u32(std::process::id()), System::new());
    let remove_dead_processes = false;
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[me]),
        remove_dead_processes,
        ProcessRefreshKind::nothing(),
    );
    Some(system.process(me)?.parent()?.as_u32())
}

/// Opens a handle to a process. While the handle is open, Windows does not give the id to another process.
#[allow(unsafe_code)]
fn open(id: u32) -> io::Result<OwnedHandle> {
    let inherit_handle = 0;
    // SAFETY: the call takes only numbers, and returns null or a handle that nothing else owns.
    let handle =
        unsafe { HandleOrNull::from_raw_handle(OpenProcess(PROCESS_SYNCHRONIZE, inherit_handle, id)) };
    handle.try_into().map_err(|_| io::Error::last_os_error())
}

#[allow(unsafe_code)]
fn is_running(process: &OwnedHandle) -> bool {
    let timeout_ms = 0;
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(process.as_raw_handle(), timeout_ms) == WAIT_TIMEOUT }
}

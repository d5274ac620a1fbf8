//! Chooses the server's memory limits, and returns freed memory to the operating system.

use std::time::Duration;

use bytesize::GIB;
use leasehold::{Server, ServerBuilder};

use crate::cli::system::limits;

/// How often memory that has been freed goes back to the system.
const RELEASE_PERIOD: Duration = Duration::from_secs(2);

/// Returns a builder whose memory limits fit within the memory that this process may use, even in a small
/// container. Refusing a request is better than being killed for lack of memory.
pub fn builder_for_this_machine() -> ServerBuilder {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // The size is 0 if it is unknown, as on Linux without /proc. Asking for the cgroup would then panic.
    let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0);
    let cgroup = installed.and_then(|_| system.cgroup_limits()).map(|cgroup| cgroup.total_memory);
    let known_limits = [installed, cgroup, limits::max_memory_bytes()];
    let usable_bytes = known_limits.into_iter().flatten().min().unwrap_or(u64::MAX);
    // The data may take half and the clients a quarter, which leaves a quarter for the rest of the process.
    Server::builder()
        .max_memory(GIB.min(usable_bytes / 2) as usize)
        .max_client_memory((2 * GIB).min(usable_bytes / 4) as usize)
}

/// Periodically returns freed memory to the system. The allocator itself does so only while it is allocating,
/// so a server that goes quiet after a burst would stay at its peak size.
#[allow(unsafe_code, reason = "the allocator's crate does not expose this call")]
pub async fn release_freed_pages() {
    // SAFETY: the signature matches mimalloc's, and any thread may call this function at any time.
    unsafe extern "C" {
        safe fn mi_collect(force: bool);
    }
    loop {
        tokio::time::sleep(RELEASE_PERIOD).await;
        let force = true;
        mi_collect(force);
    }
}

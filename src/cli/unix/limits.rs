//! The process's resource limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many file descriptors the server needs besides its clients' sockets, with some to spare.
const RESERVED_DESCRIPTORS: u64 = 64;

/// Raises the limit on open files, which is often only 1,024, as far as allowed. Returns the limit if it is
/// still too low for this many clients.
pub fn raise_open_files(clients: u32) -> Option<u64> {
    let (wanted, limit) = (u64::from(clients) + RESERVED_DESCRIPTORS, getrlimit(Resource::Nofile));
    if limit.current.is_some_and(|current| current < wanted) {
        // If the system refuses a soft limit as high as the hard limit, this asks for only what is needed.
        let _ignored_error = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
            .or_else(|_| setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }));
    }
    getrlimit(Resource::Nofile).current.filter(|&files| files < wanted)
}

/// The lower of `ulimit -v` and `ulimit -d`, if either is set.
pub fn max_memory_bytes() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

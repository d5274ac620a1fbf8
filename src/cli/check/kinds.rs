//! The kinds of lock, what each depends on, and what happens to it without that.

use super::probes::Probe::{self, *};

pub struct Kind {
    /// Its name in JSON.
    pub name: &'static str,
    pub title: &'static str,
    /// The probe that it needs beyond [`COMMON_NEEDS`], what follows if that fails, and what to use instead.
    pub needs: &'static [(Probe, &'static str)],
}

/// What no lock can do without.
pub const COMMON_NEEDS: &[(Probe, &str)] =
    &[(Exclusion, "SET NX cannot be relied on: no lock is safe here; use a writable primary")];

const LEASE: (Probe, &str) =
    (Expiry, "keys do not expire on time: leases will end early or late; use another server");
const SCRIPTS: (Probe, &str) = (
    Scripts,
    "scripts do not run: the lock cannot be taken or released; allow EVAL, or use a SETNX and GETSET deadline lock",
);
const CACHE: (Probe, &str) = (
    ScriptCache,
    "the script cache does not work: EVALSHA will fail; make the client send EVAL (Redisson: useScriptCache false)",
);
const WAKE_UP: (Probe, &str) = (
    PublishInScripts,
    "PUBLISH inside scripts is not delivered: Redisson waiters will sleep out the whole lease; use the spin lock",
);

pub const KINDS: &[Kind] = &[
    Kind { name: "deadline", title: "SETNX and GETSET deadline locks", needs: &[] },
    Kind {
        name: "set-nx",
        title: "SET NX locks (redis-py, redsync, Redlock, ShedLock)",
        needs: &[LEASE, SCRIPTS, CACHE],
    },
    Kind {
        name: "signal-list",
        title: "locks that wait on a list (python-redis-lock)",
        needs: &[
            LEASE,
            SCRIPTS,
            CACHE,
            (
                BlockingPop,
                "blocking pops do not work: waiters will fail or sleep on; use a SET NX lock that polls",
            ),
        ],
    },
    Kind {
        name: "server-clock",
        title: "locks timed by the server (Symfony Lock, DistributedLock's semaphore)",
        needs: &[
            LEASE,
            SCRIPTS,
            CACHE,
            (TimeInScripts, "scripts cannot write after TIME: acquiring will fail; use a SET NX lock"),
        ],
    },
    Kind { name: "spin", title: "Redisson spin lock", needs: &[LEASE, SCRIPTS, CACHE] },
    Kind {
        name: "lock",
        title: "Redisson lock, fair lock, fenced lock and multi-lock",
        needs: &[LEASE, SCRIPTS, CACHE, WAKE_UP],
    },
    Kind {
        name: "read-write",
        title: "Redisson read-write lock",
        needs: &[
            LEASE,
            SCRIPTS,
            CACHE,
            WAKE_UP,
            (
                UndeclaredKeys,
                "scripts cannot use undeclared keys: read locks will fail; use an exclusive lock",
            ),
        ],
    },
    Kind {
        name: "semaphore",
        title: "Redisson semaphores and latch",
        needs: &[
            SCRIPTS,
            CACHE,
            (
                PublishInScripts,
                "PUBLISH inside scripts is not delivered: waiters may never wake; poll without waiting",
            ),
        ],
    },
    Kind {
        name: "rate-limiter",
        title: "Redisson rate limiter",
        needs: &[
            SCRIPTS,
            CACHE,
            (
                StructInScripts,
                "scripts lack the struct library: acquiring will fail; count with INCR and EXPIRE",
            ),
        ],
    },
];

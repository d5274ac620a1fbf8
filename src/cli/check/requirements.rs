//! The kinds of lock, the probes (tests of a server's features) that must pass for each kind to work, and
//! what goes wrong if a probe fails.

use super::probes::Probe::{self, *};

/// What one kind of lock needs of a server.
pub struct Requirements {
    /// The kind's name in the JSON report.
    pub name: &'static str,
    /// The kind's description, for people to read.
    pub title: &'static str,
    /// Each probe that must pass besides [`COMMON_NEEDS`], with the report's text for its failure.
    pub needs: &'static [(Probe, &'static str)],
}

/// The probes that every kind of lock needs. `Exclusion` tests that only one client wins a `SET NX`.
pub const COMMON_NEEDS: &[(Probe, &str)] =
    &[(Exclusion, "SET NX cannot be relied on: no lock is safe here; use a writable primary")];

// Needs that several kinds share.
const KEY_EXPIRY: (Probe, &str) =
    (Expiry, "keys do not expire on time: leases will end early or late; use another server");
const SCRIPTS: (Probe, &str) = (
    Scripts,
    "scripts do not run: the lock cannot be taken or released; allow EVAL, or use a SETNX and GETSET deadline lock",
);
const SCRIPT_CACHE: (Probe, &str) = (
    ScriptCache,
    "the script cache does not work: EVALSHA will fail; make the client send EVAL (Redisson: useScriptCache false)",
);
const WAKE_UP: (Probe, &str) = (
    PublishInScripts,
    "PUBLISH inside scripts is not delivered: Redisson waiters will sleep out the whole lease; use the spin lock",
);
/// The user must be allowed to use the keys and channels that Redisson derives from a lock's name.
const REDISSON_NAMES: (Probe, &str) = (
    DerivedNames,
    "Redisson's own keys or channels are denied: fencing, releases or wake-ups will fail; allow ~redisson_* and &redisson_*",
);

pub const KINDS: &[Requirements] = &[
    Requirements { name: "deadline", title: "SETNX and GETSET deadline locks", needs: &[] },
    Requirements {
        name: "set-nx",
        title: "SET NX locks (redis-py, redsync, Redlock, ShedLock)",
        needs: &[KEY_EXPIRY, SCRIPTS, SCRIPT_CACHE],
    },
    Requirements {
        name: "signal-list",
        title: "locks that wait on a list (python-redis-lock)",
        needs: &[
            KEY_EXPIRY,
            SCRIPTS,
            SCRIPT_CACHE,
            (
                BlockingPop,
                "blocking pops do not work: waiters will fail or sleep on; use a SET NX lock that polls",
            ),
        ],
    },
    Requirements {
        name: "server-clock",
        title: "locks timed by the server (Symfony Lock, DistributedLock's semaphore)",
        needs: &[
            KEY_EXPIRY,
            SCRIPTS,
            SCRIPT_CACHE,
            (TimeInScripts, "scripts cannot write after TIME: acquiring will fail; use a SET NX lock"),
        ],
    },
    Requirements { name: "spin", title: "Redisson spin lock", needs: &[KEY_EXPIRY, SCRIPTS, SCRIPT_CACHE] },
    Requirements {
        name: "lock",
        title: "Redisson lock, fair lock, fenced lock and multi-lock",
        needs: &[KEY_EXPIRY, SCRIPTS, SCRIPT_CACHE, REDISSON_NAMES, WAKE_UP],
    },
    Requirements {
        name: "read-write",
        title: "Redisson read-write lock",
        needs: &[
            KEY_EXPIRY,
            SCRIPTS,
            SCRIPT_CACHE,
            REDISSON_NAMES,
            WAKE_UP,
            (
                UndeclaredKeys,
                "scripts cannot use undeclared keys: read locks will fail; use an exclusive lock",
            ),
        ],
    },
    Requirements {
        name: "semaphore",
        title: "Redisson semaphores and latch",
        needs: &[
            SCRIPTS,
            SCRIPT_CACHE,
            REDISSON_NAMES,
            (
                PublishInScripts,
                "PUBLISH inside scripts is not delivered: waiters may never wake; poll without waiting",
            ),
        ],
    },
    Requirements {
        name: "rate-limiter",
        title: "Redisson rate limiter",
        needs: &[
            SCRIPTS,
            SCRIPT_CACHE,
            (
                StructInScripts,
                "scripts lack the struct library: acquiring will fail; count with INCR and EXPIRE",
            ),
        ],
    },
    Requirements {
        name: "replicated",
        title: "locks that wait for replicas (leasehold's client, Redisson on Sentinel or Cluster)",
        needs: &[(
            Replication,
            "WAIT does not work: every grant will fail; allow WAIT, or use --replicas 0 and accept that a failover can lose a lock",
        )],
    },
];

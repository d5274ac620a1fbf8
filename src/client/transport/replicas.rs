//! Decides how many of a primary's replicas must confirm a write before the client relies on it.
//!
//! Normally all of them must, since a failover may promote any replica. When fewer confirm, either a replica
//! has failed, or the primary is cut off and about to be replaced. The primary cannot tell which. So the
//! write is then accepted only if others *vouch* for the primary: most of its sentinels, or most of its
//! cluster's primaries, say that it is still the primary. Without sentinels or a cluster, the write is
//! accepted only if the primary and the replicas that confirmed outnumber the missing replicas.

use std::time::Duration;

use super::quorum::majority_of;
use super::reply::info_field;
use crate::clock::Moment;

/// How often the server's status is read again, to learn of a new replica or a changed eviction policy.
const STATUS_LIFETIME: Duration = Duration::from_secs(1);

/// How long a replica is skipped after it has failed to confirm a write that other replicas confirmed. During
/// that time, writes do not wait for it.
const SKIP_HUNG_REPLICA_FOR: Duration = Duration::from_secs(10);

/// How the replicas of a server can be counted.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ReplicaCounting {
    /// The replicas cannot be counted, or the server never has any.
    #[default]
    Never,
    /// `INFO` lists the replicas, and also gives the eviction policy.
    ByInfo,
    /// `WAIT` counts the replicas. It runs on a connection that has written nothing, so every online replica
    /// counts as having confirmed. Before Redis 7.2, a replica counts only once it has acknowledged other
    /// clients' writes. For those versions `blocking` is true, and `WAIT` blocks briefly for the replicas.
    ByWait { blocking: bool },
}

impl ReplicaCounting {
    /// The `WAIT` whose reply is the number of replicas.
    pub fn wait_command(self) -> &'static [&'static [u8]] {
        match self {
            // No server has 1000 replicas, so this waits the full 100 ms.
            ReplicaCounting::ByWait { blocking: true } => &[b"WAIT", b"1000", b"100"],
            _ => &[b"WAIT", b"0", b"0"],
        }
    }
}

pub(super) type HostAndPort = (String, u16);

/// The facts about a server that matter to locks and can change while it runs.
#[derive(Default)]
pub(super) struct ServerStatus {
    /// How many replicas are online.
    pub replicas: usize,
    /// The addresses of those replicas, if the server reports them.
    pub replica_addresses: Vec<HostAndPort>,
    /// The `maxmemory-policy`, if it can evict keys.
    pub eviction_policy: Option<String>,
}

impl ServerStatus {
    pub fn from_info(info: &str) -> ServerStatus {
        let online = info.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
        let has_limit = info_field(info, "maxmemory").is_some_and(|bytes| bytes != "0");
        let policy =
            info_field(info, "maxmemory_policy").filter(|policy| has_limit && *policy != "noeviction");
        ServerStatus {
            replicas: online.clone().count(),
            replica_addresses: online.filter_map(replica_address).collect(),
            eviction_policy: policy.map(String::from),
        }
    }
}

/// Reads a line such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
fn replica_address(line: &str) -> Option<HostAndPort> {
    let (_, fields) = line.split_once(':')?;
    let field = |prefix| fields.split(',').find_map(|field| field.strip_prefix(prefix));
    Some((field("ip=")?.into(), field("port=")?.parse().ok()?))
}

/// What the client knows about one primary. The record outlives connections, so that reconnecting cannot
/// lower the number of replicas required.
#[derive(Default)]
pub(super) struct PrimaryRecord {
    /// What the primary last said about itself.
    pub status: ServerStatus,
    /// How many replicas the primary should have: the most that have been online at once, or the number that
    /// its sentinels know of.
    pub expected_replicas: usize,
    /// How many replicas a write waits for: those that are online, minus any that have just failed to confirm
    /// a write.
    pub awaited: usize,
    /// Until this time, the sentinels or the cluster need not be asked again whether this server is the
    /// primary.
    pub vouched_until: Moment,
    /// The addresses of expected replicas that are no longer online, in the order in which they went offline.
    pub missing: Vec<HostAndPort>,
    /// When the status should be read again.
    refresh_at: Moment,
}

/// How far a write has been replicated.
#[derive(Debug, PartialEq)]
pub(super) enum Confirmation {
    /// Every replica that should have the write has it.
    Complete,
    /// Some replica lacks the write. The write is accepted only if the server is shown to be still the
    /// primary, as the module's documentation describes.
    Partial,
    /// Replicas are online, and none of them has the write.
    Failed,
}

impl PrimaryRecord {
    /// Records a status that has just been read from the server.
    pub fn update(&mut self, status: ServerStatus, now: Moment) {
        (self.awaited, self.expected_replicas) =
            (status.replicas, self.expected_replicas.max(status.replicas));
        // Replicas that were online in the previous status, and are not online now, become missing.
        self.missing.append(&mut self.status.replica_addresses);
        self.missing.retain(|address| !status.replica_addresses.contains(address));
        // No more replicas can be missing than the expected number minus the number online. Any excess means
        // that new replicas have joined, and they are taken to replace those that have been missing longest.
        self.missing.drain(..self.missing.len().saturating_sub(self.expected_replicas - status.replicas));
        (self.status, self.refresh_at) = (status, now + STATUS_LIFETIME);
    }

    /// Whether the caller should read the status again. If several callers ask at once, only the first gets
    /// true.
    pub fn claim_refresh(&mut self, now: Moment) -> bool {
        let is_due = now >= self.refresh_at;
        if is_due {
            self.refresh_at = now + STATUS_LIFETIME;
        }
        is_due
    }

    /// Classifies a write by how many replicas confirmed it. If only some did, later writes wait for only
    /// that many replicas.
    pub fn classify_write(&mut self, confirmed: usize, now: Moment) -> Confirmation {
        if confirmed >= self.expected_replicas {
            Confirmation::Complete
        } else if confirmed == 0 && self.status.replicas > 0 {
            self.refresh_at = now;
            Confirmation::Failed
        } else {
            if confirmed < self.awaited {
                // Reading the status resets `awaited`, so the next read is postponed.
                (self.awaited, self.refresh_at) = (confirmed, now + SKIP_HUNG_REPLICA_FOR);
            }
            Confirmation::Partial
        }
    }

    /// Stops expecting the missing replicas if the primary and the replicas that confirmed are a majority of
    /// all the expected servers. Returns whether they are a majority.
    pub fn accept_majority(&mut self, confirmed: usize) -> bool {
        let (servers_with_write, servers) = (confirmed + 1, self.expected_replicas + 1);
        let has_majority = servers_with_write >= majority_of(servers);
        if has_majority {
            self.expected_replicas = self.status.replicas;
            self.missing.clear();
        }
        has_majority
    }

    /// Stops expecting a missing replica whose process has ended, and so cannot have been promoted.
    pub fn forget_replica(&mut self, address: &HostAndPort) {
        if let Some(index) = self.missing.iter().position(|missing| missing == address) {
            self.missing.remove(index);
            self.expected_replicas = self.status.replicas.max(self.expected_replicas.saturating_sub(1));
        }
    }
}

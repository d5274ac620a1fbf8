//! The requests that acquire, renew and release a lock, and how their replies are read.
//!
//! A request is encoded as a *native* command (leasehold's `LOCK.*`) if both the kind of lock and the server
//! support such commands. Otherwise it is a call of the kind's Lua script, whose arguments `common.lua`
//! describes. An *owner* is the id under which one acquisition holds a lock, and a *term* is the length of a
//! lease.

use std::sync::Arc;
use std::time::Duration;

use itoa::Buffer;
use smallvec::SmallVec;

use super::definitions::{ExtraKeys, Grant, Keys};
use super::settings::LockSettings;
use crate::client::base::{Error, millis_rounded_up, time_to_live};
use crate::client::transport::{Answer, ConnectionState, Reply, Request, RequestWriter, SentCommand};
use crate::clock::Moment;
use crate::layout::{self, Name};

/// How often a waiter in a leasehold server's queue repeats its request. The repeat shows the server that the
/// waiter is alive, and the reply shows the waiter that its connection works.
pub(in crate::client) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(3);

/// The server skips a waiter that has not repeated its request for this many milliseconds.
const HEARTBEAT_TIMEOUT_MS: &[u8] = b"9000";

type Args<'a> = SmallVec<[&'a [u8]; 12]>;

fn is_native(lock: &LockSettings, writer: RequestWriter) -> bool {
    lock.kind.has_native_commands && writer.capabilities().native_locks
}

/// A script's `KEYS`: the lock's own key, followed by the extra keys.
fn keys(lock: &LockSettings, extra_keys: ExtraKeys, owner: &[u8]) -> Keys {
    let mut keys = extra_keys(lock.key(), owner);
    keys.insert(0, Name::from_slice(lock.key()));
    keys
}

/// Asks for a lock.
#[derive(Clone, Copy)]
pub(in crate::client) struct Acquire<'a> {
    pub lock: &'a LockSettings,
    pub owner: &'a [u8],
    /// How much longer the caller will wait. If this is zero, a refusal leaves nothing on the server.
    pub wait: Duration,
    /// When the caller's wait ends.
    pub until: Moment,
    /// Whether to send `NOTIFY`. That option makes a leasehold server reply `QUEUED` instead of blocking. The
    /// server later sends push messages for the outcome, and for any loss of the lock.
    pub notify: bool,
    /// How long the server must remember that it granted a plain semaphore's permits, so that a resent
    /// request does not take them twice. A *plain* semaphore has no leases, and this is its only record of
    /// who has its permits.
    pub resend_window: Duration,
}

/// The outcome of [`Acquire`].
pub(in crate::client) enum AcquireOutcome {
    /// The caller has the lock. `token` is the fencing token, or 0 if the lock has no fencing tokens.
    Granted { token: u64 },
    /// The request is in the server's queue, and its outcome will be pushed on this connection.
    Queued(Arc<ConnectionState>),
    /// Someone else has the lock.
    Refused {
        /// How soon a retry may succeed, such as when the holder's lease ends, if the server knows.
        retry_after: Option<Duration>,
        /// Whether the request was resent, so that another copy may still reach the server and be granted.
        resent: bool,
    },
    /// Too few of a Redlock's servers granted the lock, although some may have. The error is present if too
    /// few servers answered at all.
    NoMajority(Option<Error>),
}

impl Request for Acquire<'_> {
    fn key(&self) -> &[u8] {
        self.lock.key()
    }

    fn write(&self, writer: RequestWriter) -> SentCommand {
        // For a kind of lock that has no lease, the resend window is sent in place of the lease's length.
        let term =
            if self.lock.kind.grant == Grant::Lease { self.lock.initial_term() } else { self.resend_window };
        let mut digits = Buffer::new();
        let term = digits.format(millis_rounded_up(term)).as_bytes();
        if is_native(self.lock, writer) {
            self.write_native(term, writer)
        } else {
            self.write_script(term, writer)
        }
    }

    fn must_be_replicated(&self, reply: &Reply) -> bool {
        let is_granted = matches!(reply, Reply::Ok | Reply::Integer(_));
        is_granted && self.takes_lock()
    }

    fn takes_lock(&self) -> bool {
        // A caller that waits for a latch holds nothing afterwards.
        self.lock.kind.grant != Grant::NoHold
    }

    fn useful_until(&self) -> Moment {
        self.until
    }
}

impl Acquire<'_> {
    fn write_native(&self, term: &[u8], writer: RequestWriter) -> SentCommand {
        let mut digits = Buffer::new();
        let mut args = Args::from_slice(&[b"LOCK.ACQUIRE", self.lock.key(), self.owner, b"LEASE", term]);
        if !self.wait.is_zero() {
            let wait = if self.wait > layout::MAX_LEASE {
                "FOREVER"
            } else {
                digits.format(millis_rounded_up(self.wait))
            };
            args.extend_from_slice(&[b"WAIT", wait.as_bytes()]);
            if writer.capabilities().needs_heartbeats {
                args.extend_from_slice(&[b"HEARTBEAT", HEARTBEAT_TIMEOUT_MS]);
            }
        }
        if self.lock.fenced {
            args.push(b"FENCED");
        }
        if self.notify {
            args.push(b"NOTIFY");
        }
        writer.command(&args)
    }

    fn write_script(&self, term: &[u8], writer: RequestWriter) -> SentCommand {
        let (lock, mut digits) = (self.lock, Buffer::new());
        // This argument tells a semaphore how many permits to take, or a fair lock to queue the caller.
        let permits_or_waiting = match lock.permits {
            Some(permits) => digits.format(permits),
            None if lock.kind.has_fair_queue && !self.wait.is_zero() => "waiting",
            None => "",
        };
        let mut keys = keys(lock, lock.kind.extra_keys, self.owner);
        let mut args = Args::from_slice(&[b"acquire", self.owner, term, permits_or_waiting.as_bytes()]);
        if lock.fenced {
            keys.push(layout::token_key(lock.key()));
            args.push(b"fenced");
        }
        writer.script(lock.kind.script, &keys, &args)
    }
}

impl AcquireOutcome {
    pub fn from_answer(answer: &Answer) -> Result<AcquireOutcome, Error> {
        let resent = answer.resent;
        Ok(match (&answer.reply, answer.reply.items()) {
            (Reply::Ok, _) => AcquireOutcome::Granted { token: 0 },
            (&Reply::Integer(token @ 0..), _) => AcquireOutcome::Granted { token: token as u64 },
            (Reply::Bytes(status), _) if status == b"QUEUED" => {
                AcquireOutcome::Queued(answer.connection.state.clone())
            }
            (Reply::Nil, _) => AcquireOutcome::Refused { retry_after: None, resent },
            // A script refuses with a list of one number: the milliseconds until a retry may succeed.
            (_, &[Reply::Integer(ms)]) => AcquireOutcome::Refused { retry_after: time_to_live(ms), resent },
            _ => return Err(answer.unexpected()),
        })
    }
}

/// Releases a lock, or withdraws an acquire whose outcome is unknown.
#[derive(Clone, Copy)]
pub(in crate::client) struct Release<'a> {
    pub lock: &'a Arc<LockSettings>,
    pub owner: &'a [u8],
    /// Whether the caller saw a grant. A plain semaphore's script needs this, because the server's record of
    /// the grant may have expired.
    pub was_granted: bool,
    /// How much longer the lock must stay taken, because of its `hold_at_least` setting. Unless this is zero,
    /// the request does not free the lock, and instead sets its lease to end after this long.
    pub keep_for: Duration,
    /// How long the server must remember that a plain semaphore's permits were returned, so that a resent
    /// request does not return them twice.
    pub resend_window: Duration,
}

/// A copy of a [`Release`] that a background task can keep.
pub(in crate::client) struct OwnedRelease {
    lock: Arc<LockSettings>,
    owner: Box<[u8]>,
    was_granted: bool,
    keep_for: Duration,
    resend_window: Duration,
}

impl From<Release<'_>> for OwnedRelease {
    fn from(Release { lock, owner, was_granted, keep_for, resend_window }: Release) -> OwnedRelease {
        OwnedRelease { lock: lock.clone(), owner: owner.into(), was_granted, keep_for, resend_window }
    }
}

impl OwnedRelease {
    pub fn as_request(&self) -> Release<'_> {
        let OwnedRelease { ref lock, ref owner, was_granted, keep_for, resend_window } = *self;
        Release { lock, owner, was_granted, keep_for, resend_window }
    }
}

impl Request for Release<'_> {
    fn key(&self) -> &[u8] {
        self.lock.key()
    }

    fn write(&self, writer: RequestWriter) -> SentCommand {
        let (lock, owner) = (&**self.lock, self.owner);
        let release_call = ScriptCall { lock, op: "release", owner, args: &[], must_be_replicated: false };
        let (mut ms_digits, mut permit_digits) = (Buffer::new(), Buffer::new());
        if !self.keep_for.is_zero() {
            let delay = ms_digits.format(millis_rounded_up(self.keep_for)).as_bytes();
            if is_native(lock, writer) {
                writer.command(&[b"LOCK.RELEASE", lock.key(), owner, b"AFTER", delay])
            } else {
                writer.script(
                    lock.kind.script,
                    &keys(lock, lock.kind.renewal_keys, owner),
                    &[b"shorten", delay, owner],
                )
            }
        } else if is_native(lock, writer) {
            writer.command(&[b"LOCK.RELEASE", lock.key(), owner])
        } else if lock.kind.grant == Grant::Lease {
            release_call.write(writer)
        } else {
            let semaphore_args = [
                ms_digits.format(millis_rounded_up(self.resend_window)),
                permit_digits.format(lock.permits.unwrap_or(0)),
                if self.was_granted { "granted" } else { "" },
            ];
            ScriptCall { args: &semaphore_args.map(str::as_bytes), ..release_call }.write(writer)
        }
    }
}

impl Release<'_> {
    /// Whether the owner still held the lock when it was released. This is assumed to be true if the request
    /// was resent, because an earlier copy may have freed the lock.
    pub fn was_held(answer: &Answer) -> bool {
        // The reply is a list if the release ran the script's operation `shorten`, because of `keep_for`.
        answer.reply == Reply::Integer(1) || answer.reply.items() == [Reply::Integer(1)] || answer.resent
    }
}

/// Renews locks of one kind that are on one server. It never shortens a lease, and never revives a lease
/// that has expired.
#[derive(Clone, Copy)]
pub(in crate::client) struct Renew<'a> {
    /// Each lock and its owner.
    pub holds: &'a [(&'a LockSettings, &'a [u8])],
    /// The new length of each lease. If this is zero, the request only checks that the locks are still held.
    pub term: Duration,
    /// The time by which all of these locks will have been lost, unless this request succeeds.
    pub until: Moment,
    /// Whether a leasehold server should push any later loss of these locks to the connection that carries
    /// this request.
    pub notify: bool,
}

impl Request for Renew<'_> {
    fn key(&self) -> &[u8] {
        let (first_lock, _) = self.holds[0];
        first_lock.key()
    }

    fn write(&self, writer: RequestWriter) -> SentCommand {
        let ((first_lock, _), mut digits) = (self.holds[0], Buffer::new());
        if is_native(first_lock, writer) {
            // `LOCK.RENEW` refuses a term of zero, so 1 ms is sent instead. That has the same effect of only
            // checking the lock, because a renewal never shortens a lease.
            let mut args = Args::from_slice(&[
                b"LOCK.RENEW",
                digits.format(millis_rounded_up(self.term).max(1)).as_bytes(),
            ]);
            args.extend(self.holds.iter().flat_map(|&(lock, owner)| [lock.key(), owner]));
            if self.notify {
                args.push(b"NOTIFY");
            }
            return writer.command(&args);
        }
        let keys: Vec<_> =
            self.holds.iter().flat_map(|(lock, owner)| keys(lock, lock.kind.renewal_keys, owner)).collect();
        let mut args = Args::from_slice(&[b"renew", digits.format(millis_rounded_up(self.term)).as_bytes()]);
        args.extend(self.holds.iter().map(|&(_, owner)| owner));
        writer.script(first_lock.kind.script, &keys, &args)
    }

    fn must_be_replicated(&self, reply: &Reply) -> bool {
        // The reply has a 1 for each lock that is still held.
        !self.term.is_zero() && reply.items().contains(&Reply::Integer(1))
    }

    fn useful_until(&self) -> Moment {
        self.until
    }
}

impl Renew<'_> {
    /// Reads the reply, which says for each lock whether its owner still holds it.
    pub fn still_held(&self, answer: &Answer) -> Result<Vec<bool>, Error> {
        match answer.reply.items() {
            items if items.len() != self.holds.len() => Err(answer.unexpected()),
            items => Ok(items.iter().map(|item| *item == Reply::Integer(1)).collect()),
        }
    }
}

/// Calls an operation of a kind's script, such as `inspect` or `force`. The script's arguments are `op`,
/// `owner`, the name of the command that publishes, the lock's channel, and then `args`.
pub(in crate::client) struct ScriptCall<'a> {
    pub lock: &'a LockSettings,
    pub op: &'static str,
    pub owner: &'a [u8],
    pub args: &'a [&'a [u8]],
    /// Whether the operation grants a lock, so that replicas must confirm it unless the reply is nil.
    pub must_be_replicated: bool,
}

impl Request for ScriptCall<'_> {
    fn key(&self) -> &[u8] {
        self.lock.key()
    }

    fn write(&self, writer: RequestWriter) -> SentCommand {
        let channel = self.lock.channel().unwrap_or_default();
        let publish: &[u8] = if writer.capabilities().has_shard_channels { b"spublish" } else { b"publish" };
        let mut args = Args::from_slice(&[self.op.as_bytes(), self.owner, publish, &channel]);
        args.extend_from_slice(self.args);
        writer.script(self.lock.kind.script, &keys(self.lock, self.lock.kind.extra_keys, self.owner), &args)
    }

    fn must_be_replicated(&self, reply: &Reply) -> bool {
        self.must_be_replicated && *reply != Reply::Nil
    }
}

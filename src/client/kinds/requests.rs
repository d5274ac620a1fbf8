//! The operations on a lock as they go over the wire: a native command where the kind and the server
//! have one, and otherwise a call of the kind's script.

use std::sync::Arc;
use std::time::Duration;

use itoa::Buffer;
use smallvec::SmallVec;

use super::definitions::{Grant, Keys, MoreKeys};
use super::settings::LockSettings;
use crate::client::base::{Error, YEAR, millis, time_to_live};
use crate::client::transport::{Answer, ConnectionState, Reply, Request, RequestWriter, Sent};
use crate::clock::Moment;
use crate::layout::{self, Name};

/// How often a waiter in a leasehold server's queue repeats its request. That shows the server that the
/// waiter is alive, and shows the waiter that its connection is.
pub(in crate::client) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(3);

/// After this many milliseconds without a repeat, the server passes the waiter over.
const LONGEST_SILENCE_MS: &[u8] = b"9000";

type Args<'a> = SmallVec<[&'a [u8]; 12]>;

fn is_native(lock: &LockSettings, writer: RequestWriter) -> bool {
    lock.kind.native && writer.capabilities().native_locks
}

/// The lock's own key, and then `more`.
fn keys(lock: &LockSettings, more: MoreKeys, owner: &[u8]) -> Keys {
    let mut keys = more(lock.key(), owner);
    keys.insert(0, Name::from_slice(lock.key()));
    keys
}

#[derive(Clone, Copy)]
pub(in crate::client) struct Acquire<'a> {
    pub lock: &'a LockSettings,
    pub owner: &'a [u8],
    /// How much longer the caller will wait. If this is zero, a refusal leaves nothing on the server.
    pub wait: Duration,
    /// When the caller's wait ends.
    pub until: Moment,
    /// Whether a native server may queue the request, and push its outcome and any later loss.
    pub notify: bool,
    /// How long the server must remember a plain semaphore's grant, which has no owner, to recognise a resent
    /// request.
    pub resend_window: Duration,
}

/// The outcome of [`Acquire`].
pub(in crate::client) enum Verdict {
    /// The token is 0 unless the lock is fenced.
    Granted { token: u64 },
    /// The request is in the server's queue, and its outcome will be pushed on this connection.
    Queued(Arc<ConnectionState>),
    Refused {
        /// When the lock is worth asking for again, if the server knows.
        free_in: Option<Duration>,
        /// Whether another copy of the request may still arrive, and win.
        resent: bool,
    },
    /// Too few of a Redlock's servers granted it, although some may have. If too few answered, this says why.
    NoMajority(Option<Error>),
}

impl Request for Acquire<'_> {
    fn key(&self) -> &[u8] {
        self.lock.key()
    }

    fn write(&self, writer: RequestWriter) -> Sent {
        let term =
            if self.lock.kind.grant == Grant::Lease { self.lock.first_term() } else { self.resend_window };
        let mut digits = Buffer::new();
        let term = digits.format(millis(term)).as_bytes();
        if is_native(self.lock, writer) {
            self.write_native(term, writer)
        } else {
            self.write_script(term, writer)
        }
    }

    fn must_be_replicated(&self, reply: &Reply) -> bool {
        matches!(reply, Reply::Ok | Reply::Integer(_)) && self.takes_lock()
    }

    fn takes_lock(&self) -> bool {
        self.lock.kind.grant != Grant::Nothing
    }

    fn useful_until(&self) -> Moment {
        self.until
    }
}

impl Acquire<'_> {
    fn write_native(&self, term: &[u8], writer: RequestWriter) -> Sent {
        let mut digits = Buffer::new();
        let mut args = Args::from_slice(&[b"LOCK.ACQUIRE", self.lock.key(), self.owner, b"LEASE", term]);
        if !self.wait.is_zero() {
            let wait = if self.wait > YEAR { "FOREVER" } else { digits.format(millis(self.wait)) };
            args.extend_from_slice(&[b"WAIT", wait.as_bytes()]);
            if writer.capabilities().needs_heartbeats {
                args.extend_from_slice(&[b"HEARTBEAT", LONGEST_SILENCE_MS]);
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

    fn write_script(&self, term: &[u8], writer: RequestWriter) -> Sent {
        let (lock, mut digits) = (self.lock, Buffer::new());
        let detail = match lock.permits {
            Some(permits) => digits.format(permits),
            None if lock.kind.queued && !self.wait.is_zero() => "waiting",
            None => "",
        };
        let mut keys = keys(lock, lock.kind.more_keys, self.owner);
        let mut args = Args::from_slice(&[b"acquire", self.owner, term, detail.as_bytes()]);
        if lock.fenced {
            keys.push(layout::token_key(lock.key()));
            args.push(b"fenced");
        }
        writer.script(lock.kind.script, &keys, &args)
    }
}

impl Verdict {
    pub fn of(answer: &Answer) -> Result<Verdict, Error> {
        let resent = answer.resent;
        Ok(match (&answer.reply, answer.reply.items()) {
            (Reply::Ok, _) => Verdict::Granted { token: 0 },
            (&Reply::Integer(token @ 0..), _) => Verdict::Granted { token: token as u64 },
            (Reply::Bytes(status), _) if status == b"QUEUED" => {
                Verdict::Queued(answer.connection.state.clone())
            }
            (Reply::Nil, _) => Verdict::Refused { free_in: None, resent },
            (_, &[Reply::Integer(ms)]) => Verdict::Refused { free_in: time_to_live(ms), resent },
            _ => return Err(answer.unexpected()),
        })
    }
}

/// Releases a hold, or withdraws a request whose outcome is unknown. It owns its parts, because it may
/// outlive the guard.
#[derive(Clone)]
pub(in crate::client) struct Release {
    pub lock: Arc<LockSettings>,
    pub owner: SmallVec<[u8; 64]>,
    /// Whether the caller saw a grant. A semaphore's record of it may have expired since.
    pub was_granted: bool,
    /// Unless this is zero, the lock is not freed now: its lease is set to end after this long.
    pub keep_for: Duration,
    /// As in [`Acquire`].
    pub resend_window: Duration,
}

impl Request for Release {
    fn key(&self) -> &[u8] {
        self.lock.key()
    }

    fn write(&self, writer: RequestWriter) -> Sent {
        let (lock, owner) = (&*self.lock, &self.owner[..]);
        let (mut span, mut permits) = (Buffer::new(), Buffer::new());
        if !self.keep_for.is_zero() {
            let args = [b"shorten", span.format(millis(self.keep_for)).as_bytes(), owner];
            return writer.script(lock.kind.script, &keys(lock, lock.kind.renewal_keys, owner), &args);
        } else if is_native(lock, writer) {
            return writer.command(&[b"LOCK.RELEASE", lock.key(), owner]);
        } else if lock.kind.grant == Grant::Lease {
            return Call { lock, op: "release", owner, args: &[], replicated: false }.write(writer);
        }
        let args = [
            span.format(millis(self.resend_window)),
            permits.format(lock.permits.unwrap_or(0)),
            if self.was_granted { "granted" } else { "" },
        ];
        Call { lock, op: "release", owner, args: &args.map(str::as_bytes), replicated: false }.write(writer)
    }
}

impl Release {
    /// Whether the lock was held to the end. A resent release counts as true, since its earlier copy may have
    /// freed the lock.
    pub fn was_held(answer: &Answer) -> bool {
        answer.reply == Reply::Integer(1) || answer.reply.items() == [Reply::Integer(1)] || answer.resent
    }
}

/// Renews holds of one kind that lie on one server. It never shortens a lease, nor brings one back.
#[derive(Clone, Copy)]
pub(in crate::client) struct Renew<'a> {
    /// Each lock and its owner.
    pub holds: &'a [(&'a LockSettings, &'a [u8])],
    /// With a term of zero, the request only checks that the locks are still held.
    pub term: Duration,
    /// When the last of the holds will be lost, unless this request succeeds.
    pub until: Moment,
    /// Whether a native server should push any later loss to the connection that carries this request.
    pub notify: bool,
}

impl Request for Renew<'_> {
    fn key(&self) -> &[u8] {
        self.holds[0].0.key()
    }

    fn write(&self, writer: RequestWriter) -> Sent {
        let ((first, _), mut digits) = (self.holds[0], Buffer::new());
        if is_native(first, writer) {
            // The command's least term is a millisecond, which lengthens no lease either.
            let mut args =
                Args::from_slice(&[b"LOCK.RENEW", digits.format(millis(self.term).max(1)).as_bytes()]);
            args.extend(self.holds.iter().flat_map(|&(lock, owner)| [lock.key(), owner]));
            if self.notify {
                args.push(b"NOTIFY");
            }
            return writer.command(&args);
        }
        let keys: Vec<_> =
            self.holds.iter().flat_map(|(lock, owner)| keys(lock, lock.kind.renewal_keys, owner)).collect();
        let mut args = Args::from_slice(&[b"renew", digits.format(millis(self.term)).as_bytes()]);
        args.extend(self.holds.iter().map(|&(_, owner)| owner));
        writer.script(first.kind.script, &keys, &args)
    }

    fn must_be_replicated(&self, reply: &Reply) -> bool {
        !self.term.is_zero() && reply.items().contains(&Reply::Integer(1))
    }

    fn useful_until(&self) -> Moment {
        self.until
    }
}

impl Renew<'_> {
    /// For each hold, whether the server still has it.
    pub fn held(&self, answer: &Answer) -> Result<Vec<bool>, Error> {
        match answer.reply.items() {
            items if items.len() != self.holds.len() => Err(answer.unexpected()),
            items => Ok(items.iter().map(|item| *item == Reply::Integer(1)).collect()),
        }
    }
}

/// Any other operation of a kind's script.
pub(in crate::client) struct Call<'a> {
    pub lock: &'a LockSettings,
    pub op: &'static str,
    pub owner: &'a [u8],
    pub args: &'a [&'a [u8]],
    /// Whether a reply other than nil must survive a failover.
    pub replicated: bool,
}

impl Request for Call<'_> {
    fn key(&self) -> &[u8] {
        self.lock.key()
    }

    fn write(&self, writer: RequestWriter) -> Sent {
        let channel = self.lock.channel().unwrap_or_default();
        let publish: &[u8] = if writer.capabilities().has_shard_channels { b"spublish" } else { b"publish" };
        let mut args = Args::from_slice(&[self.op.as_bytes(), self.owner, publish, &channel]);
        args.extend_from_slice(self.args);
        writer.script(self.lock.kind.script, &keys(self.lock, self.lock.kind.more_keys, self.owner), &args)
    }

    fn must_be_replicated(&self, reply: &Reply) -> bool {
        self.replicated && *reply != Reply::Nil
    }
}

//! The operations on a lock as they go over the wire: a native command where the kind and the server
//! have one, and otherwise a call of the kind's script.

use std::sync::Arc;
use std::time::Duration;

use itoa::Buffer;
use smallvec::SmallVec;

use super::Error;
use super::claim::Claim;
use super::kinds::Tenure;
use super::spec::Spec;
use super::terms::{YEAR, millis};
use super::transport::{Answer, Line, Reply, Request, Sent, Wire};
use crate::layout::{self, Name};

type Args<'a> = SmallVec<[&'a [u8]; 10]>;

fn is_native(spec: &Spec, wire: Wire) -> bool {
    spec.kind.native && wire.connection.profile.native
}

fn keys(spec: &Spec, owner: &[u8]) -> SmallVec<[Name; 2]> {
    let mut keys = (spec.kind.more_keys)(spec.key(), owner);
    keys.insert(0, Name::from_slice(spec.key()));
    keys
}

pub(super) struct Acquire<'a> {
    pub claim: &'a Claim,
    /// How much longer the caller will wait. A refusal of zero leaves nothing on the server.
    pub wait: Duration,
    /// Whether a native server may queue the request and push its outcome.
    pub notify: bool,
}

/// The outcome of [`Acquire`].
pub(super) enum Verdict {
    Granted {
        token: u64,
    },
    /// The outcome will be pushed on this connection.
    Queued(Arc<Line>),
    Refused {
        free_in: Option<Duration>,
        resent: bool,
    },
}

impl Request for Acquire<'_> {
    fn key(&self) -> &[u8] {
        self.claim.spec.key()
    }

    fn send(&self, wire: Wire) -> Sent {
        let (spec, owner) = (&*self.claim.spec, &self.claim.owner[..]);
        let (mut term, mut number) = (Buffer::new(), Buffer::new());
        let leased = spec.kind.tenure == Tenure::Leased;
        let term = term.format(millis(if leased { spec.lease.term } else { spec.core.env.options.memory() }));
        if is_native(spec, wire) {
            let mut args = Args::from_slice(&[b"LOCK.ACQUIRE", spec.key(), owner, b"LEASE", term.as_bytes()]);
            if !self.wait.is_zero() {
                let wait = if self.wait > YEAR { "FOREVER" } else { number.format(millis(self.wait)) };
                args.extend_from_slice(&[b"WAIT", wait.as_bytes()]);
            }
            if spec.fenced {
                args.push(b"FENCED");
            }
            if self.notify {
                args.push(b"NOTIFY");
            }
            return wire.send(&args);
        }
        let detail = match spec.permits {
            Some(permits) => number.format(permits),
            None if spec.kind.queued && !self.wait.is_zero() => "waiting",
            None => "",
        };
        let mut keys = keys(spec, owner);
        let mut args = Args::from_slice(&[b"acquire", owner, term.as_bytes(), detail.as_bytes()]);
        if spec.fenced {
            keys.push(layout::token_key(spec.key()));
            args.push(b"fenced");
        }
        wire.eval(spec.kind.script, &keys, &args)
    }

    fn promises(&self, reply: &Reply) -> bool {
        matches!(reply, Reply::Ok | Reply::Integer(_)) && self.claim.spec.kind.tenure != Tenure::Nothing
    }
}

impl Verdict {
    pub fn of(answer: &Answer) -> Result<Verdict, Error> {
        Ok(match (&answer.reply, answer.reply.items()) {
            (Reply::Ok, _) => Verdict::Granted { token: 0 },
            (&Reply::Integer(token @ 0..), _) => Verdict::Granted { token: token as u64 },
            (Reply::Bytes(status), _) if status == b"QUEUED" => {
                Verdict::Queued(answer.connection.line.clone())
            }
            (Reply::Nil, _) => Verdict::Refused { free_in: None, resent: answer.resent },
            (_, &[Reply::Integer(ms)]) => Verdict::Refused { free_in: span(ms), resent: answer.resent },
            _ => return Err(answer.unexpected()),
        })
    }
}

/// Reads a time to live, in which a negative number means none.
pub(super) fn span(ms: i64) -> Option<Duration> {
    ms.try_into().ok().map(Duration::from_millis)
}

/// Releases a hold, or withdraws a request whose outcome is unknown.
pub(super) struct Release<'a>(pub &'a Claim);

impl Request for Release<'_> {
    fn key(&self) -> &[u8] {
        self.0.spec.key()
    }

    fn send(&self, wire: Wire) -> Sent {
        let (spec, owner) = (&*self.0.spec, &self.0.owner[..]);
        if is_native(spec, wire) {
            return wire.send(&[b"LOCK.RELEASE", spec.key(), owner]);
        }
        if spec.kind.tenure == Tenure::Leased {
            return Call { spec, op: "release", owner, args: &[], promise: false }.send(wire);
        }
        let (mut memory, mut permits) = (Buffer::new(), Buffer::new());
        let args = [
            memory.format(millis(spec.core.env.options.memory())),
            permits.format(spec.permits.unwrap_or(0)),
            if self.0.was_granted() { "granted" } else { "" },
        ];
        Call { spec, op: "release", owner, args: &args.map(str::as_bytes), promise: false }.send(wire)
    }

    fn promises(&self, _: &Reply) -> bool {
        false
    }
}

impl Release<'_> {
    /// Whether the lock was held to the end. An earlier copy of the request may be why it is gone.
    pub fn was_held(answer: &Answer) -> bool {
        answer.reply == Reply::Integer(1) || answer.resent
    }
}

/// Renews claims of one kind, and on a cluster of one slot. Never shortens or recreates a lease.
pub(super) struct Renew<'a> {
    pub claims: &'a [Arc<Claim>],
    pub term: Duration,
}

impl Request for Renew<'_> {
    fn key(&self) -> &[u8] {
        self.claims[0].spec.key()
    }

    fn send(&self, wire: Wire) -> Sent {
        let (spec, mut term) = (&self.claims[0].spec, Buffer::new());
        let term = term.format(millis(self.term)).as_bytes();
        if is_native(spec, wire) {
            let mut args = Args::from_slice(&[b"LOCK.RENEW", term]);
            args.extend(self.claims.iter().flat_map(|claim| [claim.spec.key(), &claim.owner]));
            return wire.send(&args);
        }
        let keys: Vec<_> = self.claims.iter().flat_map(|claim| keys(&claim.spec, &claim.owner)).collect();
        let mut args = Args::from_slice(&[b"renew", term]);
        args.extend(self.claims.iter().map(|claim| &claim.owner[..]));
        wire.eval(spec.kind.script, &keys, &args)
    }

    fn promises(&self, reply: &Reply) -> bool {
        reply.items().contains(&Reply::Integer(1))
    }
}

impl Renew<'_> {
    /// For each claim, whether the server still has it.
    pub fn held(&self, answer: &Answer) -> Result<Vec<bool>, Error> {
        match answer.reply.items() {
            items if items.len() != self.claims.len() => Err(answer.unexpected()),
            items => Ok(items.iter().map(|item| *item == Reply::Integer(1)).collect()),
        }
    }
}

/// Any other operation of a kind's script.
pub(super) struct Call<'a> {
    pub spec: &'a Spec,
    pub op: &'static str,
    pub owner: &'a [u8],
    pub args: &'a [&'a [u8]],
    /// Whether a reply other than nil must survive a failover.
    pub promise: bool,
}

impl Request for Call<'_> {
    fn key(&self) -> &[u8] {
        self.spec.key()
    }

    fn send(&self, wire: Wire) -> Sent {
        let channel = self.spec.channel().unwrap_or_default();
        let mut args = Args::from_slice(&[self.op.as_bytes(), self.owner, wire.publish_verb(), &channel]);
        args.extend_from_slice(self.args);
        wire.eval(self.spec.kind.script, &keys(self.spec, self.owner), &args)
    }

    fn promises(&self, reply: &Reply) -> bool {
        self.promise && *reply != Reply::Nil
    }
}
